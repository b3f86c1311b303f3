"""A training script's checkpoint, as one table of the tensors in it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.models.foreign.torch_files import StandIn, read_torch_file
from napari_ttt.models.weights import is_safetensors, read_safetensors, require_within_limit

# What DataParallel, AveragedModel, torch.compile, FSDP and activation checkpointing put into names, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_MAX_DEPTH = 8


@dataclass
class Checkpoint:
    """A tensor's name is the keys that lead to it, between dots, such as state_dict.model.fc.weight."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    dictionaries: dict[str, str] = field(default_factory=dict)  # the name of the one that each tensor is in
    whole_modules: list[str] = field(default_factory=list)  # which cannot be used without their code

    def collect(self, content: Any, name: str, seen: set[int], depth: int = 0) -> None:
        if not isinstance(content, dict | list | tuple) or id(content) in seen or depth > _MAX_DEPTH:
            return
        seen.add(id(content))
        if isinstance(content, StandIn) and content.is_module:
            self.whole_modules.append(name)
            return
        if isinstance(content, dict) and "param_groups" in content:  # an optimiser's state
            return
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            label = str(key) if isinstance(key, str | int) else "?"
            inner_name = f"{name}.{label}" if name else label
            if isinstance(value, Tensor):
                self._add(inner_name, value, name)
            else:
                self.collect(value, inner_name, seen, depth + 1)

    def _add(self, name: str, tensor: Tensor, dictionary: str) -> None:
        name = without_wrappers(name)
        if name in self.tensors:  # the second is kept under a name that fits nothing, so that it is pointed out
            name = f"{name} (again, as tensor {len(self.tensors) + 1})"
        self.tensors[name] = tensor
        self.dictionaries[name] = dictionary


def without_wrappers(name: str) -> str:
    return _WRAPPERS.sub("", name)


def read_checkpoint(path: Path) -> Checkpoint:
    require_within_limit(path)
    content = read_safetensors(path) if is_safetensors(path) else read_torch_file(path)
    checkpoint = Checkpoint()
    checkpoint.collect(content, "", set())
    if any(tensor.ndim > 1 for tensor in checkpoint.tensors.values()):
        return checkpoint
    if checkpoint.whole_modules:
        raise whole_model_refusal(str(path))
    raise Error(f"{path} holds no weights, and any code in it is never run: save model.state_dict() instead.")


def whole_model_refusal(name: str) -> Error:
    return Error(f"{name} holds a whole pickled model, whose code is never run: save model.state_dict() instead.")
