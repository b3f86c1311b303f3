"""The pixels of the small regions that were read last. A click reads its region for many purposes."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence

import cachetools
import numpy as np
import torch
from torch import Tensor

MAX_REGION_BYTES = 48 * 2**20
_patches: cachetools.Cache = cachetools.LRUCache(2 * MAX_REGION_BYTES, lambda patch: patch.nbytes)
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # or a forked process could inherit the lock taken, and the cache half changed
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def remembered(keys: Sequence[Hashable], read: Callable[[np.ndarray], Tensor]) -> Tensor:
    """The patches of these keys. `read` is given the indices of the keys whose patches are not held."""
    with _lock:
        patches = [_patches.get(key) for key in keys]
    missing = [index for index, patch in enumerate(patches) if patch is None]
    if missing:
        fresh = [patch.clone() for patch in read(np.array(missing)).permute(0, 2, 3, 1)]
        with _lock:
            for index, patch in zip(missing, fresh, strict=True):
                patches[index] = patch
                _patches[keys[index]] = patch
    return torch.stack([patch for patch in patches if patch is not None]).permute(0, 3, 1, 2)
