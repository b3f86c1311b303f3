"""The pixels of the small regions that were read last. A click reads its region for many purposes."""

import threading
from collections.abc import Callable, Hashable, Sequence

import cachetools
import numpy as np
import torch
from torch import Tensor

MAX_REGION_BYTES = 48 * 2**20
_patches: cachetools.Cache = cachetools.LRUCache(2 * MAX_REGION_BYTES, lambda patch: patch.nbytes)
_lock = threading.Lock()


def remembered(keys: Sequence[Hashable], read: Callable[[np.ndarray], Tensor]) -> Tensor:
    """`read` is given the places of the keys whose patches are not held."""
    with _lock:
        patches = [_patches.get(key) for key in keys]
    if missing := [place for place, patch in enumerate(patches) if patch is None]:
        fresh = [patch.clone() for patch in read(np.array(missing)).permute(0, 2, 3, 1)]
        with _lock:
            for place, patch in zip(missing, fresh, strict=True):
                patches[place] = _patches[keys[place]] = patch
    return torch.stack([patch for patch in patches if patch is not None]).permute(0, 3, 1, 2)
