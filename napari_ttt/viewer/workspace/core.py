"""The one place where the state is replaced. After each change it saves the work, and starts what is now lacking."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from napari_ttt.errors import Error
from napari_ttt.viewer.state import Lane
from napari_ttt.viewer.workspace.jobs import Jobs
from napari_ttt.viewer.workspace.preferences import Memory
from napari_ttt.viewer.workspace.saved_work import SavedWork
from napari_ttt.viewer.workspace.scheduling import Scheduler

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.analysis.work import Work
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model


class Core:
    def __init__(self, on_change: Callable[[], None], on_progress: Callable[[], None]) -> None:
        self.memory = Memory()
        self.saved_work = SavedWork()
        self.state = self.memory.first_state()
        self.jobs = Jobs(self._apply, on_progress, self.fail)
        self.scheduler = Scheduler(self)
        self.device: str | None = None
        self.precision: str | None = None
        self._on_change = on_change
        self.no_analysis_cause = ""  # where the slide and the model do not go together
        self.is_closed = False
        self._depth = 0

    def change(self, **fields: Any) -> None:
        state = replace(self.state, **fields)
        earlier = self.state.analysis
        if state.analysis and not (earlier and earlier.work is state.analysis.work):
            self.saved_work.save(state.analysis.slide, state.analysis.work)
        self.state = replace(state, saving_problem=self.saved_work.problem)

    def change_display(self, **fields: Any) -> None:
        self.change(display=replace(self.state.display, **fields))

    def change_work(self, work: Work) -> None:
        self.change(analysis=self.require_analysis().with_work(work))

    def say(self, message: str) -> None:
        """After whatever this action has said already."""
        if message:
            self.change(message=f"{self.state.message} {message}".strip())

    def report(self, message: str) -> None:
        """How a job ended, in the place of the last message."""
        self.change(message=message, is_error=False)

    def fail(self, message: str) -> None:
        self.change(message=message, is_error=True)

    def resume(self, *lanes: Lane) -> None:
        self.change(stopped=self.state.stopped - set(lanes))

    def end_simulation(self) -> None:
        self.change(what_if=None, last_simulation=None)

    @contextmanager
    def action(self) -> Iterator[None]:
        """For something that the user did, which clears the last message."""
        if self._depth == 0:
            self.report("")
        with self.changing():
            yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """An error becomes the message. When the outermost block ends, everything follows the new state."""
        self._depth += 1
        try:
            yield
        except Error as error:
            self.fail(str(error))
        finally:
            self._depth -= 1
        if self._depth == 0 and not self.is_closed:
            self.scheduler.catch_up()
            self.memory.save(self.state)
            self._on_change()

    def _apply(self, updates: list[Callable[[], object]]) -> None:
        with self.changing():
            for update in updates:
                with self.changing():
                    update()

    def require_analysis(self) -> Analysis:
        state = self.state
        if Lane.MODEL in self.jobs.running:
            raise Error("The model is still loading: try again in a moment.")
        if state.analysis:
            return state.analysis
        if state.slide is None:
            raise Error("No slide is open: open one in the Slide dock.")
        state.slide.require_mpp()
        if state.model is None:
            raise Error("No model is loaded: choose one.")
        raise Error(self.no_analysis_cause)

    def require_model(self) -> tuple[Model, Runtime]:
        self.require_analysis()
        assert self.state.model is not None
        assert self.state.runtime is not None
        return self.state.model, self.state.runtime

    def require_result(self) -> RegionAnalysis:
        if self.state.region is None:
            raise Error("No region is selected: Shift-click the slide first.")
        if self.state.result is None:
            raise Error("The region is still being classified: try again in a moment.")
        return self.state.result
