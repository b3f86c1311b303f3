"""profile.safetensors, which is refused where it is damaged or another model's."""

import zlib
from pathlib import Path

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.models.model import Model
from napari_ttt.models.reference import BLANK_LEVELS, Reference
from napari_ttt.models.sharing import fingerprint_of, sha256_of
from napari_ttt.models.sidecars import reading_sidecar, write_sidecar

PROFILE_FILE = "profile.safetensors"
_WAY_OUT = "copy it again, or delete it and make a new one with napari-ttt profile"


def write_profile(path: Path, profile: Reference, model: Model) -> None:
    arrays = {name: np.ascontiguousarray(values) for name, values in profile.to_arrays().items()}
    seals = {"checksum": _checksum(arrays), "owner": _head_seal(model)}
    if model.original_weights is not None:
        seals["encoder"] = _encoder_seal(model)
    write_sidecar(path, arrays, seals)


def read_profile(path: Path, model: Model) -> Reference:
    with reading_sidecar(path, _WAY_OUT) as (tensors, seals):
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        profile = Reference.from_arrays(arrays)
        if seals["checksum"] != _checksum(arrays):
            raise ValueError("its checksum differs")
        lengths = {len(values) for values in (profile.strata, profile.slides, *profile.features.values())}
        if len(lengths) > 1 or not all(np.isfinite(values).all() for values in arrays.values()):
            raise ValueError("its arrays differ in length, or are not finite")
    if not (_has_shapes_of(profile, model) and _is_sealed_for(seals, model)):
        raise Error(f"{path} is not this model's profile: restore its own, or delete it and run napari-ttt profile.")
    return profile


def _has_shapes_of(profile: Reference, model: Model) -> bool:
    network = model.network
    stratum_count = network.class_count * BLANK_LEVELS
    expected = {name: (stratum_count, norm.num_features) for name, norm in network.batch_norms().items()}
    return (
        expected == {name: means.shape for name, means in profile.means.items()}
        and len(profile.optical_densities) == stratum_count
        and profile.features.keys() >= set(network.layers)
    )


def _is_sealed_for(seals: dict[str, str], model: Model) -> bool:
    """A profile belongs to the unadapted encoder. Where the file or the model lacks that, the class head vouches."""
    if "encoder" in seals and model.original_weights is not None:
        return seals["encoder"] == _encoder_seal(model)
    return seals.get("owner") == _head_seal(model)


def _encoder_seal(model: Model) -> str:
    return fingerprint_of(model.unadapted().encoder.module)


def _head_seal(model: Model) -> str:
    return sha256_of(model.head.parameters())


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return f"{zlib.crc32(b''.join(arrays[name].tobytes() for name in sorted(arrays))):08x}"
