"""Reading a model's files, and loading any weights strictly."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from napari_ttt.errors import Error

MAX_BYTES = 8 * 10**9
_MAX_JSON_BYTES = 10**7
_NAMES_SHOWN = 4


def require_within_limit(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise Error(f"{path} is over the limit of {MAX_BYTES // 10**9} GB: choose a smaller model.")


def is_safetensors(path: Path) -> bool:
    """By its name or its start, since scripts and the hub's cache give such files other names."""
    if path.suffix.lower() == ".safetensors":
        return True
    try:
        with path.open("rb") as file:
            start = file.read(10)
    except OSError as error:
        raise Error(f"Cannot read {path} ({error.strerror}): check its permissions.") from error
    return start[8:] == b'{"'  # the header's JSON, after its length


def read_safetensors(path: Path) -> dict[str, Tensor]:
    require_within_limit(path)
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"{path} is missing or damaged ({error}): copy it again.") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError("it is far too large")
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise Error(f"{path} is missing or damaged ({error}): copy it again.") from error


def mismatches(expected: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, str]:
    """A few words on each weight that is of the wrong shape, missing or extra, by its name."""
    reshaped = [name for name in expected if name in weights and weights[name].shape != expected[name].shape]
    # Old files lack this counter, which no prediction uses.
    missing = [name for name in expected if name not in weights and not name.endswith("num_batches_tracked")]
    return {
        **{name: f"{name} is {tuple(weights[name].shape)} and not {tuple(expected[name].shape)}" for name in reshaped},
        **{name: f"{name} is missing" for name in missing},
        **{name: f"{name} is extra" for name in weights if name not in expected},
    }


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    shown = list(items[:_NAMES_SHOWN])
    if len(items) > _NAMES_SHOWN:
        shown.append(f"and {len(items) - _NAMES_SHOWN} more")
    return separator.join(shown)


def require_fit(module: nn.Module, weights: Mapping[str, Tensor], complaint: str) -> None:
    wrong = mismatches(module.state_dict(), weights)
    if wrong:
        problems = first_few(list(wrong.values()), "; ")
        raise Error(f"{complaint}: {problems}. Check the architecture and the classes.")


def load_strictly(module: nn.Module, weights: Mapping[str, Tensor], complaint: str) -> None:
    require_fit(module, weights, complaint)
    state = module.state_dict()  # which has any counters that are missing, and the versions that MNASNet asks for
    state.update(weights)
    module.load_state_dict(state)
