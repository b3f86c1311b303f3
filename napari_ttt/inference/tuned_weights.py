"""Tensors that are made from a model's for speed: moved, folded, rounded or packed.

Each is made once, shared by every engine whose network holds the same source tensors, and freed with the last of them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from napari_ttt.models.sharing import Module, copy_sharing, in_role_of


@dataclass(frozen=True)
class _Origin:
    recipe: Hashable
    source_ids: tuple[int, ...]
    sources: Sequence[Tensor | None] = field(compare=False)  # held, so that no other tensor can get their ids


_in_use: WeakValueDictionary[_Origin, Tensor] = WeakValueDictionary()


def made_once(recipe: Hashable, sources: Sequence[Tensor | None], make: Callable[[], Tensor]) -> Tensor:
    """What `make` gives for these sources, or the very tensor that it gave before if that is still in use."""
    origin = _Origin(recipe, tuple(map(id, sources)), sources)
    tensor = _in_use.get(origin)
    if tensor is not None:
        return tensor
    with torch.no_grad():
        tensor = make()
    if any(tensor is source for source in sources):  # its own origin would keep it alive
        return tensor
    return _in_use.setdefault(origin, tensor)


def placed_on(device: torch.device, module: Module) -> Module:
    """A copy on the device, with its channels last. It shares the tensors that are like that already."""

    def place(tensor: Tensor) -> Tensor:
        layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        return made_once(device, [tensor], lambda: in_role_of(tensor, tensor.to(device, memory_format=layout)))

    return copy_sharing(module, place)
