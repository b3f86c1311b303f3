"""profile.safetensors, which is refused where it is damaged or another model's."""

import hashlib
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from napari_ttt.errors import Error
from napari_ttt.models.network import Network
from napari_ttt.models.reference import BLANK_LEVELS, Reference


def write_profile(path: Path, profile: Reference, network: Network) -> None:
    arrays = {name: np.ascontiguousarray(values) for name, values in profile.to_arrays().items()}
    path.write_bytes(safetensors.numpy.save(arrays, {"checksum": _checksum(arrays), "owner": _owner(network)}))


def read_profile(path: Path, network: Network) -> Reference:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, seals = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        profile = Reference.from_arrays(arrays)
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise _damaged(path) from error
    if seals.get("checksum") != _checksum(arrays):
        raise _damaged(path)
    strata = network.class_count * BLANK_LEVELS
    shapes = {name: (strata, norm.num_features) for name, norm in network.batch_norms().items()}
    fits = (
        shapes == {name: means.shape for name, means in profile.means.items()}
        and len(profile.optical_densities) == strata
    )
    if not (fits and profile.features.keys() >= set(network.layers) and seals.get("owner") == _owner(network)):
        raise Error(f"{path} is not this model's profile: restore its own, or delete it and run napari-ttt profile.")
    lengths = {len(values) for values in (profile.strata, profile.slides, *profile.features.values())}
    if len(lengths) > 1 or not all(np.isfinite(values).all() for values in arrays.values()):
        raise _damaged(path)
    return profile


def _damaged(path: Path) -> Error:
    return Error(f"{path} is damaged: copy it again, or delete it and make a new one with napari-ttt profile.")


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return f"{zlib.crc32(b''.join(arrays[name].tobytes() for name in sorted(arrays))):08x}"


def _owner(network: Network) -> str:
    """No method changes the class head, so an adapted model keeps its original's profile."""
    weights = (tensor.detach().cpu().numpy().tobytes() for tensor in network.classifier.parameters())
    return hashlib.sha256(b"".join(weights)).hexdigest()
