"""Work off the UI thread.

napari's generator workers swallow RuntimeError, which is what torch raises, so jobs are plain threads.
"""

import logging
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.progress import ProgressUpdate

_POLL_MS = 50
# Progress and the slide's maps show only on every so many polls: without a GPU, redraws take cores from the work.
_POLLS_A_FRAME = 6
WHOLE_SLIDE_LANES = ("map", "likelihood")


class Cancelled(BaseException):
    """Not an Exception, so that no library's handler catches it on the way up."""


class Job:
    def __init__(self, title: str) -> None:
        self.step = ProgressUpdate(title, 0, 0)
        self.losses: list[float] = []
        self.cancelled = False
        self.finished = threading.Event()
        self.updates: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def progress(self, step: ProgressUpdate) -> None:
        self.check()
        self.step = step
        if step.loss is not None:
            self.losses.append(step.loss)

    def post(self, update: Callable[..., object], *arguments: Any) -> None:
        """Have the UI thread call `update`, unless the job is cancelled first."""
        self.updates.put(partial(update, *arguments))

    def wait_for_updates(self) -> None:
        """Until the state shows all that was posted."""
        self.post((delivered := threading.Event()).set)
        while not delivered.wait(0.05):
            self.check()


class Jobs(QObject):
    """At most one job in each named lane: a new one replaces the running one."""

    def __init__(
        self, on_update: Callable[[], None], on_progress: Callable[[], None], on_error: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.running: dict[str, Job] = {}
        self._on_update, self._on_progress, self._on_error = on_update, on_progress, on_error
        self._polls = 0
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._deliver)

    def start(self, lane: str, title: str, work: Callable[[Job], None]) -> None:
        self.cancel(lane)
        self.running[lane] = job = Job(title)
        # Not a daemon: Python would kill it inside torch on exit, and abort.
        threading.Thread(target=self._run, args=(job, work), name=f"napari-ttt-{lane}").start()
        self._timer.start()

    def cancel(self, *lanes: str) -> None:
        for lane in lanes:
            if job := self.running.pop(lane, None):
                job.cancelled = True

    def _run(self, job: Job, work: Callable[[Job], None]) -> None:
        try:
            with explaining_out_of_memory():
                work(job)
        except Cancelled:
            pass
        except Exception as error:
            if not job.cancelled:
                job.post(self._on_error, sentence_for(error))
        finally:
            job.finished.set()

    def _deliver(self) -> None:
        self._polls += 1
        updated, is_frame = False, self._polls % _POLLS_A_FRAME == 0
        for lane, job in list(self.running.items()):
            finished = job.finished.is_set()
            is_due = finished or is_frame or lane not in WHOLE_SLIDE_LANES
            while is_due and not job.cancelled and not job.updates.empty():
                job.updates.get()()
                updated = True
            if finished and not job.cancelled:
                self.cancel(lane)
                updated = True
        if not self.running:
            self._timer.stop()
        if updated:
            self._on_update()
        elif is_frame:
            self._on_progress()


def sentence_for(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    logging.getLogger("napari_ttt").error("Unexpected failure", exc_info=error)
    return f"Something unexpected failed ({type(error).__name__}: {error}): please report it."
