"""Choosing what the canvas shows, and what the shift is measured from."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from napari_ttt.analysis.work import ReferenceChoice
from napari_ttt.viewer.state import Lane, Topic
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.jobs import Job
from napari_ttt.viewer.workspace.scheduling import SLIDE_LANES, STEP_LANES

if TYPE_CHECKING:
    from napari_ttt.data.collection import TissueSource


class MapActions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def show(self, **display: Any) -> None:
        """Change fields of the state's `Display`."""
        core = self._core
        with core.changing():
            if "score" in display:  # another map has been chosen
                display.setdefault("shows_tissue", False)
            core.change_display(**display)
            if core.state.display.topic is not Topic.SHIFT:
                core.end_simulation()

    def show_tissue(self) -> None:
        with self._core.action():
            self._core.require_analysis()
            self._show_whole_slide(shows_tissue=True, score=None)

    def show_score(self, column: str) -> None:
        core = self._core
        with core.action():
            analysis = core.require_analysis()
            step = analysis.score_step(column)
            is_reference_read = step.reference is None or analysis.chosen_reference is not None
            if is_reference_read and analysis.complete(step) is None:
                analysis.available_scores[column].require(core.require_model()[0], analysis.chosen_reference)
            core.change(failures={other: sentence for other, sentence in core.state.failures.items() if other != step})
            self._show_whole_slide(score=column)

    def choose_layer(self, layer: str) -> None:
        with self._core.changing():
            self._core.change(analysis=self._core.require_analysis().with_choices(layer=layer))

    def choose_reference(self, tissue: TissueSource | None, name: str | None = None) -> None:
        """None goes back to the model's profile."""
        core = self._core

        def read(job: Job, tissue: TissueSource) -> None:
            from napari_ttt.analysis.references import choose_reference

            job.post(self._use_reference, choose_reference(tissue, name, basis, model, runtime, job.progress))

        with core.action():
            basis = core.require_analysis().basis
            model, runtime = core.require_model()
            if tissue is None:
                core.jobs.cancel(Lane.REFERENCE)
                self._use_reference(None)
            else:
                core.jobs.start(Lane.REFERENCE, "Reading the reference", lambda job: read(job, tissue))

    def simulate(self, name: str, severity: float) -> None:
        core = self._core
        with core.action():
            step = core.require_result().simulation_step(name, severity)
            failures = {other: sentence for other, sentence in core.state.failures.items() if other != step}
            core.change(what_if=(name, severity), failures=failures)
            core.resume(Lane.WHAT_IF)
            self.show(topic=Topic.SHIFT, score=None)

    def end_simulation(self) -> None:
        with self._core.changing():
            self._core.end_simulation()

    def _show_whole_slide(self, **display: Any) -> None:
        self._core.end_simulation()
        self._core.resume(*SLIDE_LANES)
        self.show(probability_of=None, **display)

    def _use_reference(self, choice: ReferenceChoice | None) -> None:
        core = self._core
        if analysis := core.state.analysis:
            core.end_simulation()
            core.change(analysis=analysis.with_work(replace(analysis.work, reference=choice)), failures={})
            core.resume(*STEP_LANES)
