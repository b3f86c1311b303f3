"""The safetensors files that go beside a model's weights: named tensors, with a few strings of metadata."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.models.weights import require_within_limit


def require_readable_version(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")


def write_sidecar(path: Path, contents: Mapping[str, Tensor | np.ndarray], metadata: dict[str, str]) -> None:
    tensors = {name: torch.tensor(each) if isinstance(each, np.ndarray) else each for name, each in contents.items()}
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.write_bytes(safetensors.torch.save(packed, metadata))


@contextmanager
def reading_sidecar(path: Path, way_out: str = "copy it again") -> Iterator[tuple[dict[str, Tensor], dict[str, str]]]:
    """Yields its tensors and metadata. A missing key or a wrong value inside the block is reported as damage."""
    require_within_limit(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            # They are copied, since they would otherwise change with the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        yield tensors, metadata
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{path} is damaged: {way_out}.") from error
