"""Moving random draws to the device that uses them."""

import numpy as np
import torch
from torch import Tensor


def to_device_of(other: Tensor, values: np.ndarray) -> Tensor:
    """The values as a tensor on the device of `other`. Floats become fp32 first, since MPS has no fp64."""
    tensor = torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
    # CUDA has taken its copy when this returns. MPS would read the memory later, once it had been freed.
    return tensor.to(other.device, non_blocking=other.device.type == "cuda")
