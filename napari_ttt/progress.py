"""How long work reports progress. To cancel it, raise from the callback."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import NamedTuple, TypeVar

Chunk = TypeVar("Chunk", bound=tuple[Sized, object])
_SHORTEST_PAUSE_S = 0.25
_PAUSE_OVER_COST = 40


class ProgressUpdate(NamedTuple):
    stage: str
    done: int
    total: int
    loss: float | None = None


Progress = Callable[[ProgressUpdate], None]


def silent(step: ProgressUpdate) -> None:
    """The progress callback of callers that do not care."""


def counted(chunks: Iterable[Chunk], progress: Progress, stage: str, total: int, done: int = 0) -> Iterator[Chunk]:
    """Pass on each chunk of patches, as their indices and a result, and report once the caller has used it."""
    for chunk in chunks:
        yield chunk
        done += len(chunk[0])
        progress(ProgressUpdate(stage, done, total))


class Occasionally:
    """Calls an action at first and then now and again, so that it takes little of the work's time."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._due = 0.0

    def __call__(self) -> None:
        start = time.monotonic()
        if start >= self._due:
            self._action()
            cost = time.monotonic() - start
            self._due = start + max(_SHORTEST_PAUSE_S, _PAUSE_OVER_COST * cost)
