"""Work off the UI thread.

napari's generator workers swallow RuntimeError, which is what torch raises, so jobs are plain threads.
"""

import logging
import queue
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import ParamSpec

from qtpy.QtCore import QObject, QTimer

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.progress import ProgressUpdate
from napari_ttt.viewer.state import Lane

Arguments = ParamSpec("Arguments")
_POLL_MS = 50
# Progress and the slide's maps show only on every so many polls: without a GPU, redraws take cores from the work.
_POLLS_A_FRAME = 6
_WHOLE_SLIDE_LANES = (Lane.MAP, Lane.SCORE)


class Cancelled(BaseException):
    """Not an Exception, so that no library's handler catches it on the way up."""


class Job:
    def __init__(self, title: str) -> None:
        self.latest = ProgressUpdate(title, 0, 0)
        self.losses: list[float] = []
        self.is_cancelled = False
        self.finished = threading.Event()
        self.updates: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._is_committed = False
        self._deciding = threading.Lock()

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def progress(self, update: ProgressUpdate) -> None:
        self.check()
        self.latest = update
        if update.loss is not None:
            self.losses.append(update.loss)

    def post(
        self, update: Callable[Arguments, object], *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> None:
        """Have the UI thread call `update`, unless the job is cancelled first."""
        self.updates.put(partial(update, *arguments, **keywords))

    def commit(self, title: str) -> None:
        """Before it writes a file. From here on it cannot be cancelled, so the user always learns how it ended."""
        with self._deciding:
            self.progress(ProgressUpdate(title, 0, 0))
            self._is_committed = True

    def cancel(self) -> bool:
        with self._deciding:
            self.is_cancelled = not self._is_committed
        return self.is_cancelled


class Jobs(QObject):
    """At most one job in each lane: a new one replaces the running one. A job that writes a file has its own lane."""

    def __init__(
        self,
        apply: Callable[[list[Callable[[], object]]], None],
        on_progress: Callable[[], None],
        on_error: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.running: dict[Hashable, Job] = {}
        self._apply = apply
        self._on_progress = on_progress
        self._on_error = on_error
        self._waiting: dict[Lane, Callable[[], object]] = {}
        self._polls = 0
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._deliver)

    @property
    def foremost(self) -> Job | None:
        """The one that the user is most likely waiting for."""
        lanes = sorted(self.running, key=lambda lane: lane.value if isinstance(lane, Lane) else 0)
        return self.running[lanes[0]] if lanes else None

    def start(self, lane: Hashable, title: str, work: Callable[[Job], None]) -> None:
        self.cancel(lane)
        job = Job(title)
        self.running[lane] = job
        # Not a daemon: Python would kill it inside torch on exit, and abort.
        threading.Thread(target=self._run, args=(job, work), name=f"napari-ttt-{title}").start()
        self._timer.start()

    def after(self, lane: Lane, action: Callable[[], object]) -> None:
        """Call it once nothing runs in the lane."""
        if lane in self.running:
            self._waiting[lane] = action
        else:
            action()

    def cancel(self, *lanes: Hashable) -> None:
        for lane in lanes:
            if lane in self.running and self.running[lane].cancel():
                del self.running[lane]

    def cancel_all(self) -> None:
        self._waiting.clear()
        self.cancel(*self.running)

    def finish_writing(self) -> None:
        """Wait for the jobs that cannot be cancelled, and deliver how they ended."""
        self.cancel_all()
        for job in self.running.values():
            job.finished.wait()
        self._deliver()

    def _run(self, job: Job, work: Callable[[Job], None]) -> None:
        try:
            with explaining_out_of_memory():
                work(job)
        except Cancelled:
            pass
        except Exception as error:
            if not job.is_cancelled:
                job.post(self._on_error, sentence_for(error))
        finally:
            job.finished.set()

    def _deliver(self) -> None:
        self._polls += 1
        is_frame = self._polls % _POLLS_A_FRAME == 0
        updates: list[Callable[[], object]] = []
        has_any_ended = False
        for lane, job in list(self.running.items()):
            has_ended = job.finished.is_set()
            while (has_ended or is_frame or lane not in _WHOLE_SLIDE_LANES) and not job.updates.empty():
                updates.append(job.updates.get())
            if has_ended:
                del self.running[lane]
                has_any_ended = True
        updates += [self._waiting.pop(lane) for lane in list(self._waiting) if lane not in self.running]
        if updates or has_any_ended:
            self._apply(updates)
        elif is_frame:
            self._on_progress()
        if not self.running:
            self._timer.stop()


def sentence_for(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    logging.getLogger("napari_ttt").error("Unexpected failure", exc_info=error)
    return f"Something unexpected failed ({type(error).__name__}: {error}): please report it."
