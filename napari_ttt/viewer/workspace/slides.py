"""Opening, switching and forgetting slides, and correcting what counts as their tissue."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.region import Region, TissueEdit
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.state import Lane
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.models import ModelActions
from napari_ttt.viewer.workspace.saved_work import RecentSlide
from napari_ttt.viewer.workspace.switching import GridChoice, switch_analysis

_PROBLEMS_SHOWN = 3


class SlideActions:
    def __init__(self, core: Core, models: ModelActions) -> None:
        self._core = core
        self._models = models

    def open(self, *paths: str | Path) -> None:
        """The last is shown. One that fails says so, and does not stop the others."""
        with self._core.action():
            slides = []
            problems = []
            for path in paths:
                try:
                    slides.append(open_slide(path))
                except Error as error:
                    problems.append(str(error))
            if slides:
                self.show(slides[-1], also_listing=slides[:-1])
            if problems:
                raise Error("\n".join(problems[:_PROBLEMS_SHOWN]))

    def open_scene(self, path: Path, scene: int) -> None:
        with self._core.action():
            self.show(open_slide(path, scene=scene))

    def open_recent(self, recent: RecentSlide) -> None:
        with self._core.action():
            slide = open_slide(recent.path, scene=recent.scene)
            self.show(slide)
            if slide.fingerprint != recent.fingerprint:
                self._core.say("This file has changed since it was last open, so it counts as another slide.")

    def show(self, slide: Slide | None, also_listing: list[Slide] | None = None) -> None:
        core = self._core
        with core.action():
            for other in also_listing or []:
                list_slide(core, self._as_listed(other))
            core.change(slide=slide and list_slide(core, self._as_worked_on(self._as_listed(slide))))
            if slide:
                self._note_opened(slide)
                self._models.choose_last_if_none()
            if slide and slide.scene_count > 1:
                core.say(f"This is scene {slide.scene} of {slide.scene_count}. The Slide list has the others.")
            switch_analysis(core)

    def set_scale(self, mpp: float) -> None:
        """A µm/px that is typed for a slide that records none is part of the user's work on it."""
        core = self._core
        with core.action():
            if slide := core.state.slide:
                self.show(slide.reopened((mpp, mpp), icc=slide.icc))
                if slide.reopened(None, icc=False).mpp is None:
                    work = replace(core.saved_work.work_on(slide), mpp=mpp)
                    core.saved_work.save(slide, work)
                    core.change(analysis=core.state.analysis and core.state.analysis.with_work(work))

    def set_icc(self, icc: bool) -> None:
        with self._core.action():
            if slide := self._core.state.slide:
                self.show(slide.reopened(slide.mpp_xy, icc=icc))

    def allow_coarse(self) -> None:
        core = self._core
        with core.action():
            if slide := core.state.slide:
                core.change(slide=list_slide(core, slide.allowing_coarse()))
                switch_analysis(core)

    def set_grid(self, stride: int, tissue_only: bool) -> None:
        with self._core.action():
            switch_analysis(self._core, GridChoice(stride, tissue_only))

    def correct_tissue(self, region: Region, *, is_tissue: bool) -> None:
        with self._core.action():
            analysis = self._core.require_analysis()
            # Opened results bring corrections of their own, on which the user now builds.
            theirs = [edit for edit in analysis.slide.tissue_edits if edit not in analysis.work.tissue_edits]
            self._core.change_work(analysis.work.with_tissue_edits([*theirs, TissueEdit(region, is_tissue)]))
            self._follow_corrections()

    def undo_correction(self) -> None:
        with self._core.action():
            self._core.change_work(self._core.require_analysis().work.without_last_tissue_edit())
            self._follow_corrections()

    def recent(self) -> list[RecentSlide]:
        try:
            return self._core.saved_work.recent()
        except Error as error:
            with self._core.changing():
                self._core.fail(str(error))
            return []

    def forget(self, fingerprint: str) -> None:
        """Close the slide, and delete the work on it and its place among the recent ones."""
        core = self._core
        with core.action():
            core.jobs.cancel(Lane.ANNOTATIONS, Lane.RESULTS)
            if core.state.slide and core.state.slide.fingerprint == fingerprint:
                core.change(slide=None)
                switch_analysis(core)
            core.saved_work.forget(fingerprint)
            slides = tuple(slide for slide in core.state.slides if slide.fingerprint != fingerprint)
            put_away = {other: each for other, each in core.state.put_away.items() if other != fingerprint}
            core.change(slides=slides, put_away=put_away)
            core.say("The slide is forgotten. Its file and any exports are untouched.")

    def _follow_corrections(self) -> None:
        core = self._core
        analysis = core.require_analysis()
        core.change(slide=list_slide(core, analysis.slide.with_tissue_edits(analysis.work.tissue_edits)))
        switch_analysis(core, GridChoice(analysis.basis.stride, analysis.basis.tissue_only))

    def _as_listed(self, slide: Slide) -> Slide:
        """Opening a slide again brings back its typed µm/px, and its leave to be coarse."""
        copies = (
            old for old in reversed(self._core.state.slides) if _is_same_file(old, slide) and old.icc == slide.icc
        )
        return next((old for old in copies if slide.mpp_xy in (old.mpp_xy, None)), slide)

    def _as_worked_on(self, slide: Slide) -> Slide:
        core = self._core
        with core.changing():
            core.say(core.saved_work.bring_back(slide))
        work = core.saved_work.work_on(slide)
        if slide.mpp is None and work.mpp:
            slide = slide.reopened((work.mpp, work.mpp), icc=slide.icc)
        return slide if slide.tissue_edits == work.tissue_edits else slide.with_tissue_edits(work.tissue_edits)

    def _note_opened(self, slide: Slide) -> None:
        if slide.path not in SAMPLE_SLIDES.values() and os.path.exists(slide.path):  # noqa: PTH110  (never raises)
            with suppress(Error):  # the same cause is named as soon as there is work to lose
                self._core.saved_work.note_opened(slide)


def list_slide(core: Core, slide: Slide) -> Slide:
    """It takes the place of any listed one with its pixels, unless that has another scale."""
    slides = list(core.state.slides)
    for index, old in enumerate(slides):
        if _is_same_file(old, slide) and old.icc == slide.icc and old.mpp_xy in (slide.mpp_xy, None):
            slides[index] = slide
            break
    else:
        slides.append(slide)
    core.change(slides=tuple(slides))
    return slide


def _is_same_file(first: Slide, second: Slide) -> bool:
    return first.path == second.path and first.fingerprint == second.fingerprint
