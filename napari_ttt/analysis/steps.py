"""A step names a result by all that it depends on, and can compute it.

A step is thus also its result's key. When a setting changes, other steps are asked for, and no result goes stale.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from napari_ttt.analysis.basis import Basis
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent

Result = TypeVar("Result")
# The order in which to take chunks of a whole slide's patches. It never changes a result.
ChunkOrder = Callable[[SlidePatches, list[np.ndarray]], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Step(ABC, Generic[Result]):
    basis: Basis

    # Of a result that is large and soon made again: how many of the latest are held. None of them is saved.
    most_held: ClassVar[int | None] = None

    @abstractmethod
    def run(self, run: "Run") -> Result: ...


def is_complete(result: object) -> bool:
    """A map or a sweep can be held while it is still being filled in."""
    return result is not None and getattr(result, "is_complete", True)


class Run:
    """Runs steps, and the steps that they need, each at most once. It changes nothing that it is given."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        known: Mapping[Step, Any],
        deliver: Callable[[Step, Any], None],
        progress: Progress = silent,
        *,
        rival: Model | None = None,
        order: ChunkOrder = lambda patches, chunks: iter(chunks),
    ) -> None:
        self.model = model
        self.rival = rival  # a second model, for a sweep
        self.runtime = runtime
        self.progress = progress
        self.order = order
        self._known = dict(known)
        self._deliver = deliver

    def need(self, step: Step[Result]) -> Result:
        if not self.has(step):
            with explaining_out_of_memory():
                self.keep(step, step.run(self))
        return self._known[step]

    def has(self, step: Step) -> bool:
        return is_complete(self._known.get(step))

    def begun(self, step: Step[Result]) -> Result | None:
        """An unfinished result to go on from."""
        return self._known.get(step)

    def keep(self, step: Step[Result], result: Result) -> None:
        """Also for an unfinished result, or for another step's that came from the same pass."""
        self._known[step] = result
        self._deliver(step, result)
