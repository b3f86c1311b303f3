"""Reading patches on all cores, around any damaged tiles."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.patches import Patches, require_one_size
from napari_ttt.data.workers import parallel_map
from napari_ttt.errors import Error
from napari_ttt.progress import Progress, ProgressUpdate, silent

Result = TypeVar("Result")
_CHUNK_PATCHES = 16


def map_chunks(
    work: Callable[[Tensor], Result], patches: Patches, chunks: Iterable[np.ndarray], device: torch.device
) -> Iterator[tuple[np.ndarray, Result]]:
    """Yield the indices of each chunk's intact patches, and what `work` makes of their pixels."""

    def read(chunk: np.ndarray) -> list[tuple[np.ndarray, Result]]:
        parts = backing_off(lambda indices: patches.read_intact(indices, device), chunk)
        return [(indices, work(pixels)) for _, (indices, pixels) in parts if pixels is not None]

    return (part for _, parts in parallel_map(read, chunks) for part in parts)


def load_pixels(patches: Patches, device: torch.device, progress: Progress = silent) -> Tensor:
    """Read all of a source's intact pixels at once, for a source that the caller has kept small."""
    chunks = []
    parts = []
    done = 0
    for indices, pixels in map_chunks(lambda pixels: pixels, patches, patches.chunks(_CHUNK_PATCHES), device):
        chunks.append(indices)
        parts.append(pixels)
        done += len(indices)
        progress(ProgressUpdate("Reading", done, len(patches)))
    require_intact(done)
    require_one_size(parts)
    return torch.cat(parts)[torch.from_numpy(np.argsort(np.concatenate(chunks)))]


def backing_off(work: Callable[[np.ndarray], Result], rows: np.ndarray) -> list[tuple[np.ndarray, Result]]:
    """Work on all the rows at once or, where a GPU runs out of memory, in halves."""
    try:
        return [(rows, work(rows))]
    except torch.OutOfMemoryError:
        if len(rows) == 1:
            raise
    # Outside the handler, whose traceback would hold on to the memory.
    return [part for half in np.array_split(rows, 2) for part in backing_off(work, half)]


def require_intact(count: int) -> None:
    if count == 0:
        raise Error("The slide is damaged under every one of these patches: copy or export it again.")


def missing_note(count: int) -> str:
    return f"{count:,} patches are missing, since the file is damaged there." if count else ""
