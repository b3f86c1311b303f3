"""What a user can do, for one viewer. Only this package replaces the state: docks and the mouse call it, and redraw."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from qtpy.QtCore import QObject, Signal

from napari_ttt.viewer.state import State
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.files import FileActions, export_name
from napari_ttt.viewer.workspace.jobs import Jobs
from napari_ttt.viewer.workspace.maps import MapActions
from napari_ttt.viewer.workspace.models import ModelActions
from napari_ttt.viewer.workspace.regions import RegionActions
from napari_ttt.viewer.workspace.scheduling import STEP_LANES, View, lacking_steps
from napari_ttt.viewer.workspace.slides import SlideActions

__all__ = ["View", "Workspace", "export_name"]


class _Signals(QObject):
    changed = Signal()
    progressed = Signal()
    region_recalled = Signal(object)
    digit_pressed = Signal(int)  # on the canvas


class Workspace:
    """It needs Qt's event loop, and no window."""

    def __init__(self) -> None:
        signals = _Signals()
        self.changed = signals.changed
        self.progressed = signals.progressed
        self.region_recalled = signals.region_recalled
        self.digit_pressed = signals.digit_pressed
        # A job can outlive the workspace. A bare `emit` would not keep its object alive, and would crash.
        self._core = Core(lambda: signals.changed.emit(), lambda: signals.progressed.emit())
        self.models = ModelActions(self._core)
        self.slides = SlideActions(self._core, self.models)
        self.regions = RegionActions(self._core, self.region_recalled.emit)
        self.maps = MapActions(self._core)
        self.files = FileActions(self._core)

    @property
    def state(self) -> State:
        return self._core.state

    @property
    def jobs(self) -> Jobs:
        return self._core.jobs

    @property
    def is_unfinished(self) -> bool:
        """Whether Resume has anything to do."""
        state = self.state
        has_failed_map = state.analysis is not None and state.analysis.class_map_step in state.failures
        return has_failed_map or any(lacking_steps(state).values())

    def run_on(self, device: str | None, precision: str | None) -> None:
        """For the models that are loaded from now on."""
        self._core.device = device
        self._core.precision = precision

    def follow_view(self, view: View) -> None:
        """The map fills in from the middle of it."""
        self._core.scheduler.view = view

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """For a dock's own part of an action: an Error in the block becomes the message."""
        with self._core.action():
            yield

    def say(self, message: str) -> None:
        with self._core.action():
            self._core.say(message)

    def cancel(self) -> None:
        core = self._core
        with core.action():
            core.jobs.cancel_all()
            core.end_simulation()
            core.change(stopped=frozenset(STEP_LANES))
            is_writing = bool(core.jobs.running)
            core.say(
                "The file is already being written, and will be finished."
                if is_writing
                else "Cancelled. Finished results are kept."
            )

    def resume(self) -> None:
        """Finish whatever Cancel or a failure left undone."""
        with self._core.action():
            self._core.require_analysis()
            self._core.change(stopped=frozenset(), failures={})

    def cancel_or_resume(self) -> None:
        if self.jobs.running:
            self.cancel()
        else:
            self.resume()

    def save_again(self) -> str:
        """Returns why some work is still not saved, or nothing."""
        with self._core.changing():
            self._core.saved_work.retry()
            self._core.change()
        return self.state.saving_problem

    def close(self) -> None:
        core = self._core
        if core.is_closed:
            return
        core.is_closed = True
        was_working = bool(core.jobs.running)
        core.jobs.cancel_all()
        if core.jobs.running:
            core.jobs.finish_writing()
            print(f"napari-ttt: {core.state.message}", file=sys.stderr)
        elif was_working:
            print("napari-ttt: The window was closed, so the work in progress was cancelled.", file=sys.stderr)
        core.saved_work.retry()
        if core.saved_work.problem:
            print(f"napari-ttt: {core.saved_work.problem}", file=sys.stderr)
        core.change(analysis=None, put_away={}, model=None, rival=None, last_simulation=None)
