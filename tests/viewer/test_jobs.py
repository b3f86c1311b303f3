"""Jobs on their own, with no workspace."""

import logging
import threading

import pytest
import torch

from napari_ttt.errors import Error
from napari_ttt.progress import ProgressUpdate
from napari_ttt.viewer.state import Lane
from napari_ttt.viewer.workspace.jobs import Jobs


class Recorded(Jobs):
    """Keeps what reaches the UI thread. A held job goes on once `go` is set."""

    def __init__(self, qtbot):
        self.delivered = []
        self.errors = []
        self.go = threading.Event()
        self.qtbot = qtbot
        super().__init__(lambda updates: [update() for update in updates], lambda: None, self.errors.append)

    def start_held(self, lane, name, *, commits=False):
        has_begun = threading.Event()

        def work(job):
            if commits:
                job.commit("Writing")
            has_begun.set()
            self.go.wait()
            job.post(self.delivered.append, name)

        self.start(lane, name, work)
        assert has_begun.wait(60)
        return self.running[lane]

    def finish(self, *cancelled):
        self.go.set()
        assert all(job.finished.wait(60) for job in cancelled)
        self.qtbot.waitUntil(lambda: not self.running, timeout=60_000)


@pytest.fixture
def jobs(qtbot):
    jobs = Recorded(qtbot)
    yield jobs
    jobs.go.set()


def test_work_is_off_the_ui_thread_and_its_updates_arrive_on_it_in_order(jobs):
    def note(number, worker):
        jobs.delivered.append((number, worker is threading.main_thread(), threading.current_thread()))

    def work(job):
        for number in range(3):
            job.post(note, number, worker=threading.current_thread())

    jobs.start(Lane.MAP, "Mapping", work)
    jobs.finish()
    assert jobs.delivered == [(number, False, threading.main_thread()) for number in range(3)]


def test_a_job_replaces_the_one_in_its_lane_whose_updates_never_arrive(jobs):
    replaced = jobs.start_held(Lane.REGION, "old")
    replaced.post(jobs.delivered.append, "old, posted in time")
    jobs.start_held(Lane.MAP, "map")
    assert jobs.start_held(Lane.REGION, "new") is jobs.foremost
    jobs.finish(replaced)
    assert sorted(jobs.delivered) == ["map", "new"]


def test_cancel_stops_a_job_at_its_next_report_whatever_it_catches(jobs):
    reached = []

    def work(job):
        jobs.go.wait()
        try:
            job.progress(ProgressUpdate("Working", 1, 2))
        except Exception:
            reached.append("the handler")
        reached.append("the end")

    jobs.start(Lane.REGION, "Working", work)
    job = jobs.foremost
    jobs.cancel_all()
    assert not jobs.running
    jobs.finish(job)
    assert reached == jobs.errors == []


def test_a_job_that_is_writing_outlasts_cancel_and_is_waited_for(jobs):
    jobs.start_held("export", "written", commits=True)
    jobs.cancel_all()
    assert list(jobs.running) == ["export"]
    jobs.go.set()
    jobs.finish_writing()
    assert (jobs.delivered, jobs.running) == (["written"], {})


def test_an_action_waits_for_its_lane_unless_it_is_cancelled(jobs):
    jobs.after(Lane.MODEL, lambda: jobs.delivered.append("at once"))
    cancelled = jobs.start_held(Lane.MODEL, "first model")
    jobs.after(Lane.MODEL, lambda: jobs.delivered.append("never"))
    jobs.cancel_all()
    jobs.start_held(Lane.MAP, "map")
    jobs.finish(cancelled)
    jobs.go.clear()
    jobs.start_held(Lane.MODEL, "second model")
    jobs.after(Lane.MODEL, lambda: jobs.delivered.append("afterwards"))
    jobs.finish()
    assert jobs.delivered == ["at once", "map", "second model", "afterwards"]


def refuse(job):
    raise Error("There is no tissue.")


@pytest.mark.parametrize(
    ("work", "sentence", "is_logged"),
    [
        (refuse, "There is no tissue.", False),
        (lambda job: torch.empty(2**58), "Ran out of memory", False),
        (lambda job: torch.ones(2) @ torch.ones(3), "Something unexpected failed (RuntimeError: ", True),
    ],
)
def test_a_failure_becomes_a_sentence(jobs, caplog, work, sentence, is_logged):
    jobs.start(Lane.REGION, "Working", work)
    jobs.finish()
    (error,) = jobs.errors
    assert error.startswith(sentence)
    assert any(record.levelno == logging.ERROR for record in caplog.records) == is_logged
