"""Copies of modules that share their tensors, and digests of those tensors.

A tensor that two modules hold is never changed in place: whoever needs another value puts a new tensor in its stead.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def copy_sharing(module: Module, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Module:
    """A copy with layers of its own, which hold the original's tensors or whatever `convert` makes of them."""
    tensors = [*module.parameters(), *module.buffers()]
    return copy.deepcopy(module, {id(tensor): in_role_of(tensor, convert(tensor)) for tensor in tensors})


def in_role_of(old: Tensor, new: Tensor) -> Tensor:
    """`new`, made a parameter where `old` is one."""
    if isinstance(old, nn.Parameter) and not isinstance(new, nn.Parameter):
        return nn.Parameter(new, requires_grad=False)
    return new


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers that are saved, as the very objects that the module holds."""
    return module.state_dict(keep_vars=True)


def sharing_equal_tensors(module: Module, source: Module) -> Module:
    """The module with the source's tensor wherever the two are equal, or the source itself where all of them are."""
    ours = named_tensors(module)
    theirs = named_tensors(source)
    equal = [name for name in ours if name in theirs and _are_equal(ours[name], theirs[name])]
    if len(equal) == len(ours) == len(theirs):
        return source
    replacements = {id(ours[name]): theirs[name] for name in equal}
    return copy_sharing(module, lambda tensor: replacements.get(id(tensor), tensor))


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first is second or torch.equal(first, second)


def sha256_of(tensors: Iterable[Tensor], prefix: str = "") -> str:
    """The digest of the prefix and then of each tensor's values."""
    digest = hashlib.sha256(prefix.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def fingerprint_of(module: nn.Module, recipe: str = "") -> str:
    """The SHA-256 of a module's tensors with their names and shapes, and of the `recipe` that says how it runs."""
    tensors = named_tensors(module)
    layout = ";".join(f"{name}{list(tensor.shape)}" for name, tensor in tensors.items())
    return sha256_of(tensors.values(), recipe + layout)
