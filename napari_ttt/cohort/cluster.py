"""Running a cohort's slides on dask workers, a slide a task."""

import functools
import getpass
import itertools
import logging
import pickle
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import filelock
import torch

import napari_ttt
from napari_ttt.errors import Error, on_command_line, option_name

Item = TypeVar("Item")
Result = TypeVar("Result")
_LOOPBACK = "127.0.0.1"
_MAX_WORKERS = 256
_MAX_ATTEMPTS = 3
_POLL_S = 0.1
_FETCH_S = 30
_RESOURCE_OF_NO_WORKER = {"napari-ttt-waiting": 1}
_THIS_PROCESS = uuid.uuid4().hex
_log = logging.getLogger("napari_ttt")
_one_slide_at_a_time = threading.Lock()
_held_claims: list[filelock.BaseFileLock] = []


@dataclass(frozen=True)
class Cluster:
    """Either a number of workers to start on this machine, or the address of a running scheduler."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        workers = option_name("workers")
        scheduler = option_name("scheduler")
        if self.scheduler is None:
            if not (isinstance(self.workers, Integral) and 1 <= self.workers <= _MAX_WORKERS):
                raise Error(f"{workers} must be 1 to {_MAX_WORKERS}.")
        elif self.workers is not None:
            raise Error(f"A scheduler has workers of its own: leave out either {workers} or {scheduler}.")
        elif not (isinstance(self.scheduler, str) and self.scheduler):
            raise Error(f"{scheduler} is no address: give one as text, such as a cluster's scheduler_address.")


def spread(
    prepare: Callable[[int | None], Callable[[Item], Result]],
    items: Sequence[Item],
    cluster: Cluster,
    on_count: Callable[[int], None] = lambda done: None,
) -> Generator[tuple[Item, Result | Error], None, None]:
    """Yield each item with its result, as they finish. While it waits, `on_count` is told how many have.

    Each worker calls `prepare` once with its GPU's number, and then what that returns on each of its items.
    """
    with connected(cluster) as client:
        threads = max(1, torch.get_num_threads() // cluster.workers) if cluster.workers else None
        task = _Task(
            run=uuid.uuid4().hex,
            sender=_THIS_PROCESS,
            version=napari_ttt.__version__,
            threads=threads,
            is_command_line=on_command_line.get(),
            prepare=pickle.dumps(prepare),
        )
        queue = _Queue(client, task, items)
        done = 0
        try:
            while done < len(items):
                on_count(done)
                for finished in queue.advance():
                    done += 1
                    yield finished
        except Exception as error:
            if not (isinstance(error, OSError) or _has_lost_scheduler(client)):
                raise
            raise Error(
                "The dask scheduler was lost: once it is back, run the same command, which keeps the finished slides."
            ) from error
        on_count(done)


class _Attempt(NamedTuple):
    item: Any
    number: int


class _Queue:
    """It gives a worker one item at a time. dask would queue several there, and blame them all for its death."""

    def __init__(self, client: Any, task: "_Task", items: Sequence[Any]) -> None:
        self._client = client
        self._task = task
        self._waiting = deque(_Attempt(item, 1) for item in items)
        self._running: dict[str, tuple[_Attempt, Any]] = {}  # with its future, by the worker's address
        self._stand_ins: list[Any] = []
        self._had_workers = True

    def advance(self) -> Iterator[tuple[Any, Any]]:
        """Give each idle worker an item, wait a moment, and yield the items that have ended with their results."""
        if _has_lost_scheduler(self._client):
            raise ConnectionError("The client has no scheduler.")
        alive = self._client.nthreads()
        if self._had_workers and not alive:
            _log.warning("Waiting for a worker.")
        self._had_workers = bool(alive)
        for worker in alive:
            if self._waiting and worker not in self._running:
                attempt = self._waiting.popleft()
                future = self._client.submit(self._task, attempt.item, key=_new_key(), workers=worker)
                self._running[worker] = (attempt, future)
        self._show_demand()
        time.sleep(_POLL_S)
        for worker, (attempt, future) in list(self._running.items()):
            if future.done() or worker not in alive:
                del self._running[worker]
                yield from self._collect(attempt, future, _FETCH_S if worker in alive else _POLL_S)

    def _collect(self, attempt: _Attempt, future: Any, timeout_s: float) -> Iterator[tuple[Any, Any]]:
        """Yield nothing where the worker died and the item gets another attempt."""
        try:
            result, notes = future.result(timeout=timeout_s)
        except TimeoutError:
            future.cancel()
            if attempt.number < _MAX_ATTEMPTS:
                self._waiting.appendleft(_Attempt(attempt.item, attempt.number + 1))
            else:
                yield attempt.item, Error("Its worker died each time: check the slide, and the workers' memory.")
        except Exception as error:
            if _has_lost_scheduler(self._client):
                raise
            yield attempt.item, Error(f"Its worker failed: {error}")
        else:
            for level, text in notes:
                _log.log(level, "%s", text)
            yield attempt.item, result

    def _show_demand(self) -> None:
        """Keep a task that never runs for each waiting item, since an adaptive cluster grows only for those it sees."""
        count = min(len(self._waiting), _MAX_WORKERS)
        while len(self._stand_ins) > count:
            self._stand_ins.pop().release()
        while len(self._stand_ins) < count:
            self._stand_ins.append(self._client.submit(int, key=_new_key(), resources=_RESOURCE_OF_NO_WORKER))


def _new_key() -> str:
    """dask expects tasks of one prefix to take as long as each other, so a stand-in weighs as much as a slide."""
    return f"napari-ttt-{uuid.uuid4().hex}"


def _has_lost_scheduler(client: Any) -> bool:
    return client.status != "running"


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yield a dask client, after starting the workers where they are this machine's."""
    try:
        import distributed
    except ImportError as error:
        options = f"{option_name('workers')} and {option_name('scheduler')}"
        raise Error(f"{options} need dask: install napari-ttt's cluster extra.") from error
    with ExitStack() as stack:
        address = cluster.scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=cluster.workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                security=True,  # without keys made for the run, any user of the machine could have the workers run code
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(address))
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise Error(f"No dask scheduler answers at {cluster.scheduler} ({error}): check the address.") from error
        yield client


@dataclass(frozen=True)
class _Task:
    """What a worker runs on each item. It returns the result, and the notes that were logged meanwhile."""

    run: str  # which keeps a worker that outlives this run from using its model for the next
    sender: str
    version: str
    threads: int | None
    is_command_line: bool
    prepare: bytes

    def __call__(self, item: object) -> tuple[object, list[tuple[int, str]]]:
        if self.version != napari_ttt.__version__:
            raise Error(f"It has napari-ttt {napari_ttt.__version__} and not {self.version}: install the same on both.")
        collector = _NoteCollector()
        with _one_slide_at_a_time, ExitStack() as stack:
            stack.callback(on_command_line.reset, on_command_line.set(self.is_command_line))
            if self.sender != _THIS_PROCESS:  # a worker in the sender's own process logs to its handlers already
                stack.callback(_log.setLevel, _log.level)
                stack.callback(_log.removeHandler, collector)
                _log.setLevel(logging.INFO)
                _log.addHandler(collector)
            process = _prepared(self)
            collector.notes.clear()  # the sender has logged those on the model and the settings itself
            return process(item), collector.notes


class _NoteCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.notes.append((record.levelno, self.format(record)))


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
    """Claim the name that the fewest living processes have claimed, and return its index."""
    for share, (index, name) in itertools.product(range(_MAX_WORKERS), enumerate(names)):
        lock = filelock.FileLock(folder / f"napari-ttt-{getpass.getuser()}-{name}-{share}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        _held_claims.append(lock)
        return index
    return 0
