"""Reading patches on all cores, around any damaged tiles."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.workers import parallel_map

Result = TypeVar("Result")


def map_chunks(
    work: Callable[[Tensor], Result], patches: Patches, chunks: Iterable[np.ndarray], device: torch.device
) -> Iterator[tuple[np.ndarray, Result]]:
    """The indices of each chunk's intact patches, and what `work` makes of their pixels."""

    def read(chunk: np.ndarray) -> list[tuple[np.ndarray, Result]]:
        indices, pixels = patches.read_intact(chunk, device)
        return [] if pixels is None else [(indices, work(pixels))]

    return (part for _, parts in parallel_map(read, chunks) for part in parts)


def require_intact(count: int) -> None:
    if count == 0:
        raise Error("The slide is damaged under every one of these patches: copy or export it again.")


def missing_note(count: int) -> str:
    return f"{count:,} patches are missing, since the file is damaged there." if count else ""
