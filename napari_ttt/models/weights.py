"""Reading weights without running any code, and loading them strictly."""

import pickle
import struct
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from napari_ttt.errors import Error

MAX_BYTES = 8 * 10**9
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # of DataParallel, torch.compile and Lightning


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Error(f"{path} is over the limit of {MAX_BYTES // 10**9} GB: choose a smaller model.")
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"{path} is missing or damaged ({error}): copy it again.") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, struct.error) as error:
        raise Error(
            f"{path} is not plain weights. It is damaged, or holds code (a whole model, or TorchScript), "
            "which is never run: save model.state_dict() instead."
        ) from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _CHECKPOINT_KEYS if isinstance(content.get(key), Mapping)), content)
    if not (isinstance(content, Mapping) and content and all(isinstance(each, Tensor) for each in content.values())):
        raise Error(f"{path} holds no state dict: save model.state_dict() instead.")
    return {str(name): tensor for name, tensor in content.items()}


def without_wrappers(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    for prefix in _WRAPPERS:
        if weights and all(name.startswith(prefix) for name in weights):
            return without_wrappers({name.removeprefix(prefix): tensor for name, tensor in weights.items()})
    return weights


def mismatches(module: nn.Module, weights: Mapping[str, Tensor]) -> list[str]:
    expected = module.state_dict()
    # Old files lack this counter, which no prediction uses.
    missing = (name for name in expected if name not in weights and not name.endswith("num_batches_tracked"))
    reshaped = (name for name in expected if name in weights and weights[name].shape != expected[name].shape)
    return [
        *(f"{name} is {tuple(weights[name].shape)} and not {tuple(expected[name].shape)}" for name in reshaped),
        *(f"{name} is missing" for name in missing),
        *(f"{name} is extra" for name in weights if name not in expected),
    ]


def require_fit(module: nn.Module, weights: Mapping[str, Tensor], complaint: str) -> None:
    if wrong := mismatches(module, weights):
        more = f"; and {len(wrong) - 4} more" if len(wrong) > 4 else ""
        raise Error(f"{complaint}: {'; '.join(wrong[:4])}{more}. Check the architecture and the classes.")
