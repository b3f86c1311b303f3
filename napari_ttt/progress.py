"""How long work reports progress. To cancel it, raise from the callback."""

from collections.abc import Callable
from typing import NamedTuple


class ProgressUpdate(NamedTuple):
    stage: str
    done: int
    total: int
    loss: float | None = None


Progress = Callable[[ProgressUpdate], None]


def silent(step: ProgressUpdate) -> None:
    """The progress callback of callers that do not care."""
