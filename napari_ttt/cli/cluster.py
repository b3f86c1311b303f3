"""Running a cohort's slides on dask workers, a slide a task."""

import functools
import getpass
import logging
import pickle
import sys
import tempfile
import threading
import time
import uuid
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import filelock
import torch

import napari_ttt
from napari_ttt.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")
_LOOPBACK = "127.0.0.1"
_MAX_WORKERS = 256
_MAX_ATTEMPTS = 3
_POLL_S, _FETCH_S = 0.1, 30
_RESOURCE_OF_NO_WORKER = {"napari-ttt-waiting": 1}
_one_slide_at_a_time = threading.Lock()
_claims: list[filelock.BaseFileLock] = []


def add_cluster_options(parser: ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="share the slides among N processes on this machine")
    where.add_argument("--scheduler", metavar="ADDRESS", help="share them among a dask scheduler's workers")


def spread(
    prepare: Callable[[int | None], Callable[[Item], Result]], items: Sequence[Item], options: Namespace
) -> Iterator[tuple[Item, Result | Error]]:
    """As they finish. Each worker calls `prepare` once with its GPU's number, and what that returns on its items."""
    with connected(options.workers, options.scheduler) as client:
        threads = options.workers and max(1, torch.get_num_threads() // options.workers)
        # The id keeps a worker that outlives this run from using its model for the next.
        task = _Task(uuid.uuid4().hex, napari_ttt.__version__, threads, pickle.dumps(prepare))
        try:
            yield from _one_a_worker(client, task, items)
        except Exception as error:
            if not (isinstance(error, OSError) or _has_lost_scheduler(client)):
                raise
            raise Error(
                "The dask scheduler was lost: once it is back, run the same command, which keeps the finished slides."
            ) from error


def _one_a_worker(client: Any, task: "_Task", items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """dask would queue several on a worker, let none of them move, and blame them all for its death."""
    waiting, busy, had_workers = deque((item, 1) for item in items), dict[str, Any](), True
    stand_ins: list[Any] = []
    while waiting or busy:
        if _has_lost_scheduler(client):
            raise ConnectionError("The client has no scheduler.")
        if not (alive := client.nthreads()) and had_workers:
            print("Waiting for a worker.", file=sys.stderr)
        had_workers = bool(alive)
        for worker in (worker for worker in alive if worker not in busy and waiting):
            item, attempt = waiting.popleft()
            busy[worker] = item, attempt, client.submit(task, item, key=_new_key(), workers=worker)
        _show_demand(client, stand_ins, min(len(waiting), _MAX_WORKERS))
        time.sleep(_POLL_S)
        for worker, (item, attempt, future) in list(busy.items()):
            if worker in alive and not future.done():
                continue
            del busy[worker]
            try:
                result = future.result(timeout=_FETCH_S if worker in alive else _POLL_S)
            except TimeoutError:
                future.cancel()
                if attempt < _MAX_ATTEMPTS:
                    waiting.appendleft((item, attempt + 1))
                    continue
                result = Error("Its worker died each time: check the slide, and the workers' memory.")
            except Exception as error:
                if _has_lost_scheduler(client):
                    raise
                result = Error(f"Its worker failed: {error}")
            yield item, result


def _show_demand(client: Any, stand_ins: list[Any], count: int) -> None:
    """Keep a task that never runs for each waiting item, since an adaptive cluster grows only for tasks it can see."""
    while len(stand_ins) > count:
        stand_ins.pop().release()
    while len(stand_ins) < count:
        stand_ins.append(client.submit(int, key=_new_key(), resources=_RESOURCE_OF_NO_WORKER))


def _new_key() -> str:
    """dask expects tasks of one prefix to take as long as each other, so a stand-in weighs as much as a slide."""
    return f"napari-ttt-{uuid.uuid4().hex}"


def _has_lost_scheduler(client: Any) -> bool:
    return client.status != "running"


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    try:
        import distributed
    except ImportError as error:
        raise Error("--workers and --scheduler need dask: install napari-ttt's cluster extra.") from error
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(workers or 0))
        try:
            client = stack.enter_context(distributed.Client(address))
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise Error(f"No dask scheduler answers at {scheduler} ({error}): check the address.") from error
        yield client


def _local_cluster(workers: int) -> Any:
    """With keys made for the run, since any user of the machine could otherwise have the workers run code."""
    from distributed import LocalCluster

    if not 1 <= workers <= _MAX_WORKERS:
        raise Error(f"--workers must be 1 to {_MAX_WORKERS}.")
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


@dataclass(frozen=True)
class _Task:
    run: str
    version: str
    threads: int | None
    prepare: bytes

    def __call__(self, item: object) -> object:
        if self.version != napari_ttt.__version__:
            raise Error(f"It has napari-ttt {napari_ttt.__version__} and not {self.version}: install the same on both.")
        with _one_slide_at_a_time:
            return _prepared(self)(item)


@functools.lru_cache(1)
def _prepared(task: _Task) -> Callable[[object], object]:
    from distributed import get_worker

    # dask sets OMP_NUM_THREADS to 1, however many cores a worker was given.
    torch.set_num_threads(task.threads or get_worker().state.nthreads)
    return pickle.loads(task.prepare)(_own_gpu())


@functools.cache
def _own_gpu() -> int | None:
    names = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
    return claim_one(names, Path(tempfile.gettempdir())) if names else None


def claim_one(names: Sequence[str], folder: Path) -> int:
    """The index of a name that as few living processes as possible have claimed."""
    for turn in range(_MAX_WORKERS * len(names)):
        lock = filelock.FileLock(
            folder / f"napari-ttt-{getpass.getuser()}-{names[turn % len(names)]}-{turn // len(names)}.lock",
            thread_local=False,
        )
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        _claims.append(lock)
        break
    return turn % len(names)
