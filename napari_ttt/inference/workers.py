"""One single-threaded worker a core, which beats sharing each small batch among the cores."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_AHEAD = 6  # items a worker
_starting = threading.Lock()


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Only a few run ahead, so memory is bounded and stopping is quick."""
    with _starting:
        pool, size = _pool()
    running: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            running.append((item, pool.submit(work, item)))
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
        for _, future in running:
            future.cancel()


@functools.cache
def _pool() -> tuple[ThreadPoolExecutor, int]:
    size = torch.get_num_threads()
    everyone = threading.Barrier(size)

    def become_single_threaded(_: int) -> None:
        torch.get_num_threads()  # torch applies its default on a thread's first use, which would undo ours
        torch.set_num_threads(1)
        everyone.wait()

    pool = ThreadPoolExecutor(size, thread_name_prefix="napari-ttt")
    list(pool.map(become_single_threaded, range(size)))
    torch.set_num_threads(size)  # the workers also changed the default for threads yet to start
    return pool, size
