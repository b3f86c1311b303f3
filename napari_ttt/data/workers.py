"""One single-threaded worker a core, which beats sharing each small batch among the cores."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_AHEAD = 6  # items a worker
_starting = threading.Lock()
_is_background: ContextVar[bool] = ContextVar("is_background", default=False)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_urgent: set[Future] = set()


@contextmanager
def in_background() -> Iterator[None]:
    """Work started in here goes to workers of its own, which pause while there is other work."""
    token = _is_background.set(True)
    try:
        yield
    finally:
        _is_background.reset(token)


def pause_for_urgent_work() -> None:
    """Between the steps of an item: pause for more urgent work, and stop if nobody waits for the result."""
    while _is_background.get() and _urgent:
        wait(_urgent.copy())
    abandoned = _abandoned.get()
    if abandoned and abandoned.is_set():
        raise CancelledError


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Only a few run ahead, so memory is bounded and stopping is quick."""
    is_background = _is_background.get()
    with _starting:
        pool, size = _pool(is_background)
    running: deque[tuple[Item, Future[Result]]] = deque()
    abandoned = threading.Event()

    def attempt(item: Item) -> Result:
        _abandoned.set(abandoned)
        return work(item)

    try:
        for item in items:
            future = pool.submit(attempt, item)
            running.append((item, future))
            if not is_background:
                _urgent.add(future)
                future.add_done_callback(_urgent.discard)
            while len(running) >= 2 * size:
                unfinished = [future for _, future in running if not future.done()]
                if running[0][1].done() or len(running) >= _MAX_AHEAD * size:
                    first, future = running.popleft()
                    yield first, future.result()
                elif len(unfinished) >= 2 * size:
                    wait(unfinished, return_when=FIRST_COMPLETED)
                else:  # small items have finished behind a large one, and their workers must not idle
                    break
        while running:
            first, future = running.popleft()
            yield first, future.result()
    finally:
        abandoned.set()
        for _, future in running:
            future.cancel()


@functools.cache
def _pool(is_background: bool) -> tuple[ThreadPoolExecutor, int]:
    size = torch.get_num_threads()
    everyone = threading.Barrier(size)

    def become_single_threaded(_: int) -> None:
        torch.get_num_threads()  # torch applies its default on a thread's first use, which would undo ours
        torch.set_num_threads(1)
        _is_background.set(is_background)
        everyone.wait()

    pool = ThreadPoolExecutor(size, thread_name_prefix="napari-ttt")
    list(pool.map(become_single_threaded, range(size)))
    torch.set_num_threads(size)  # the workers also changed the default for threads yet to start
    return pool, size


def _forget_the_parents_workers() -> None:
    """A forked process has none of its parent's threads, and would wait for ever for their work or their lock."""
    global _starting
    _starting = threading.Lock()
    _urgent.clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_workers)
