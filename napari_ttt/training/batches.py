"""Batches stratified by class. Each is a function of its step, so a resumed run gets the same ones."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import require_intact
from napari_ttt.data.workers import parallel_map
from napari_ttt.inference.runtime import reading_device


class StratifiedBatches:
    """The classes take turns, and each goes through its patches shuffled."""

    def __init__(self, labels: np.ndarray, size: int, seed: int) -> None:
        self._members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self._size = size
        self._seed = seed
        self._shuffled = lru_cache(4 * len(self._members))(self._shuffle)

    def __getitem__(self, step: int) -> np.ndarray:
        indices = []
        for draw in range(step * self._size, (step + 1) * self._size):
            turn, label = divmod(draw, len(self._members))
            epoch, position = divmod(turn, len(self._members[label]))
            indices.append(self._shuffled(label, epoch)[position])
        return np.array(indices)

    def read(
        self, patches: Patches, steps: Iterable[int], device: torch.device
    ) -> Iterator[tuple[int, np.ndarray, Tensor]]:
        """Yield each step with its patches' indices and pixels, read a few steps ahead."""
        planned = ((step, self[step]) for step in steps)
        read = parallel_map(lambda each: patches.read_intact(each[1], reading_device(device)), planned)
        for (step, _), (indices, pixels) in read:
            require_intact(len(indices))
            assert pixels is not None
            yield step, indices, pixels.to(device)

    def _shuffle(self, label: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, label, epoch]).permutation(self._members[label])


def augment_alike(
    augment: Callable[[Tensor, Generator], Tensor], pixels: Tensor, field_count: int, random: Generator
) -> Tensor:
    """A patch's fields all get the same draw, which would otherwise tell them apart."""
    seed = random.integers(2**63)
    fields = [augment(field.float(), np.random.default_rng(seed)) for field in pixels.chunk(field_count, 1)]
    return fields[0] if field_count == 1 else torch.cat(fields, 1)
