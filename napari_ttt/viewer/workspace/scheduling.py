"""From the state to the steps that it lacks, and from those to jobs. No action starts or cancels a step itself."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_ttt.analysis.choices import Part
from napari_ttt.viewer.state import Lane, State, Topic
from napari_ttt.viewer.workspace.jobs import Job, sentence_for

if TYPE_CHECKING:
    from napari_ttt.analysis.steps import Step
    from napari_ttt.data.slide_patches import SlidePatches
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model
    from napari_ttt.viewer.workspace.core import Core

_ADAPTING = (Part.ADAPTATION, Part.GALLERY)
_SWEEPING = (Part.SWEEP, Part.SWINGS)
_LAST = (Part.RECOLOURED_LIKELIHOOD, Part.FILMSTRIP, *_SWEEPING, Part.RIVAL_SWEEP)
# What the open tab shows goes first. On the Context tab the filmstrip has its own lane, and so never waits.
_ORDER = {
    Topic.ADAPT: (Part.SHIFT, *_ADAPTING, Part.LIKELIHOOD, *_LAST),
    Topic.SHIFT: (Part.SHIFT, Part.LIKELIHOOD, *_ADAPTING, *_LAST),
    Topic.CONTEXT: (*_SWEEPING, Part.SHIFT, *_ADAPTING, Part.RIVAL_SWEEP, Part.LIKELIHOOD, Part.RECOLOURED_LIKELIHOOD),
}
REGION_LANES = (Lane.REGION, Lane.FILMSTRIP, Lane.WHAT_IF)
SLIDE_LANES = (Lane.MAP, Lane.SCORE, Lane.TISSUE)
STEP_LANES = (*REGION_LANES, *SLIDE_LANES)


class View(NamedTuple):
    """The part of the slide that is on screen, as (x, y) pairs in level-0 pixels."""

    middle: np.ndarray
    size: np.ndarray


@dataclass(frozen=True, eq=False)
class Request:
    """All that a job is given. Nothing in it changes."""

    steps: tuple[Step, ...]
    known: Mapping[Step, Any]
    model: Model
    rival: Model | None
    runtime: Runtime


def lacking_steps(state: State) -> dict[Lane, list[Step]]:
    return {lane: [step for step in steps if state.lacks(step)] for lane, steps in _wanted_steps(state).items()}


def _wanted_steps(state: State) -> dict[Lane, list[Step]]:
    wanted: dict[Lane, list[Step]] = {lane: [] for lane in STEP_LANES}
    analysis = state.analysis
    if analysis is None:
        return wanted
    display = state.display
    wanted[Lane.MAP].append(analysis.class_map_step)
    choice = analysis.work.reference
    if analysis.reference_step and choice and choice.can_be_read:
        wanted[Lane.MAP].append(analysis.reference_step)
    if display.score:
        lane = Lane.MAP if analysis.available_scores[display.score].comes_with_class_map else Lane.SCORE
        wanted[lane].append(analysis.score_step(display.score))
    if display.shows_tissue:
        wanted[Lane.TISSUE].append(analysis.tissue_step)
    steps = state.region_steps
    if steps and not state.failure_of(Part.CLASSES):
        wanted[Lane.REGION] = [steps[part] for part in (Part.CLASSES, *_ORDER[display.topic]) if part in steps]
    if display.topic is Topic.CONTEXT and Part.FILMSTRIP in steps:
        wanted[Lane.FILMSTRIP].append(steps[Part.FILMSTRIP])
    if state.simulation_step:
        wanted[Lane.WHAT_IF].append(state.simulation_step)
    return wanted


class Scheduler:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._requested: dict[Lane, tuple[Step, ...]] = {}
        self.view = View(np.zeros(2), np.ones(2))  # it steers the order of a map's chunks, and nothing else

    def catch_up(self) -> None:
        self._take_in_results()
        state = self._core.state
        jobs = self._core.jobs
        for lane, lacking in lacking_steps(state).items():
            if not lacking or lane in state.stopped:
                jobs.cancel(lane)
            elif not (lane in jobs.running and self._is_on_course(lane, lacking)):
                self._start(lane, lacking)
        self._requested = {lane: steps for lane, steps in self._requested.items() if lane in jobs.running}

    def _is_on_course(self, lane: Lane, lacking: list[Step]) -> bool:
        """Whether the job's present step is still wanted, and nothing more urgent has come up."""
        unfinished = [step for step in self._requested[lane] if self._core.state.lacks(step)]
        return bool(unfinished) and unfinished[0] in lacking and lacking[0] in unfinished

    def _start(self, lane: Lane, steps: list[Step]) -> None:
        state = self._core.state
        assert state.analysis and state.model and state.runtime
        request = Request(tuple(steps), state.analysis.results, state.model, state.rival, state.runtime)
        self._requested[lane] = request.steps
        title = "Finding tissue" if lane in SLIDE_LANES else "Starting"
        self._core.jobs.start(lane, title, partial(self._answer, lane, request))

    def _answer(self, lane: Lane, request: Request, job: Job) -> None:
        """Off the UI thread."""
        from napari_ttt.analysis.steps import Run
        from napari_ttt.data.workers import in_background

        def deliver(step: Step, result: object) -> None:
            job.check()
            _prepare_for_drawing(lane, result)
            job.post(self._receive, step, result)

        should_wait = self._is_examining if lane in SLIDE_LANES else lambda: False
        order = partial(_nearest_first, job, lambda: self.view, should_wait)
        run = Run(
            request.model, request.runtime, request.known, deliver, job.progress, rival=request.rival, order=order
        )
        with in_background() if lane in SLIDE_LANES else nullcontext():
            for step in request.steps:
                try:
                    run.need(step)
                except Exception as error:
                    job.check()  # a failure after cancelling is of no interest
                    job.post(self._receive_failure, lane, step, sentence_for(error))
                    return

    def _is_examining(self) -> bool:
        return Lane.REGION in self._core.jobs.running or Lane.WHAT_IF in self._core.jobs.running

    def _receive(self, step: Step, result: object) -> None:
        analysis = self._core.state.analysis
        if analysis and analysis.basis == step.basis:
            self._core.change(analysis=analysis.with_result(step, result))

    def _receive_failure(self, lane: Lane, step: Step, sentence: str) -> None:
        """A part of a click says so in its own dock, and the other parts still run."""
        core = self._core
        state = core.state
        if state.analysis is None or state.analysis.basis != step.basis:
            return
        core.change(failures={**state.failures, step: sentence})
        if lane not in (Lane.REGION, Lane.FILMSTRIP) or step == state.region_steps.get(Part.CLASSES):
            core.fail(sentence)
        if lane is Lane.WHAT_IF:
            core.end_simulation()
        if state.display.score and step == state.analysis.score_step(state.display.score):
            core.change_display(score=None)

    def _take_in_results(self) -> None:
        """What the user asked for joins their work once it has come about."""
        core = self._core
        state = core.state
        if state.analysis is None:
            return
        if state.new_region and state.failure_of(Part.CLASSES):
            analysis = state.analysis.without_region(state.new_region.region)
            analysis = replace(analysis, selected=state.new_region.selected_before)
            core.change(analysis=analysis, new_region=None, recipe=state.new_region.recipe_before)
        if state.result is None:
            return
        if state.new_region:
            core.change(new_region=None)
            core.change_display(curtain=0.5, shows_tissue=False)
        if state.recipe and state.result.adaptation_by(state.recipe):
            trials = state.result.trials.showing(state.recipe)
            core.change(analysis=state.analysis.with_trials(state.result.region, trials), recipe=None)
        simulation = state.simulation_step and state.analysis.get(state.simulation_step)
        if simulation and simulation is not state.last_simulation:
            core.change(last_simulation=simulation)


def _prepare_for_drawing(lane: Lane, result: object) -> None:
    """These are cached, and the UI thread would otherwise work them out as it draws."""
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.inference.patch_map import PatchMap

    if isinstance(result, ContextSweep):
        _ = result.stability
    elif isinstance(result, PatchMap) and result.classes and lane is Lane.MAP:
        _ = result.label_picture, result.areas_mm2, result.constant_note


def _nearest_first(
    job: Job, view: Callable[[], View], should_wait: Callable[[], bool], patches: SlidePatches, chunks: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """Always going on from the middle of the current view."""
    x, y = np.array([patches.grid.centres(patches.cells[chunk]).mean(0) for chunk in chunks]).reshape(-1, 2).T
    for _ in chunks:
        while should_wait():
            job.check()
            time.sleep(0.05)
        middle, size = view()
        nearest = np.maximum(abs(x - middle[0]) / size[0], abs(y - middle[1]) / size[1]).argmin()
        x[nearest] = np.inf
        yield chunks[nearest]
