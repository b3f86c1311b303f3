"""Finding a network's weights among a checkpoint's tensors, and accounting for the rest.

A *set* is the tensors under one name, such as state_dict_ema or state_dict.net, where most of the network's are.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_ttt.errors import Error
from napari_ttt.models.foreign.checkpoints import Checkpoint, without_wrappers
from napari_ttt.models.foreign.description import IncompleteDescription, ModelDescription
from napari_ttt.models.weights import first_few

_WHOLE_NETWORK_KEYS = {"state_dict", "model_state_dict", "model", "state_dict_ema", "model_ema"}
_LOSS_WORDS = {"loss", "losses", "criterion", "criteria"}
_LOSS_NICKNAMES = {"crit", "ce", "bce", "xent", "nll", "focal", "entropy", "objective"}
_METRIC_WORDS = {"metric", "metrics", "acc", "accuracy", "auc", "auroc", "f1", "precision", "recall", "kappa"}
_METRIC_WORDS |= {"confusion", "confmat", "specificity", "sensitivity"}
_TRAINING_BUFFERS = {"class_weight", "class_weights", "pos_weight", "n_averaged", "initted", "step", "steps"}
_TRAINING_BUFFERS |= {"num_updates", "decay", "epoch", "total_ops", "total_params"}


class WeightSet(NamedTuple):
    name: str
    weights: dict[str, Tensor]  # by the network's own names
    outside: list[str]  # the other tensors of the checkpoint that may be part of the network
    set_aside: list[str]
    is_average: bool
    starts_a_sequential: bool  # so a layer with no weights, such as a sigmoid, may follow it

    @property
    def note(self) -> str | None:
        """What to tell the user, unless the file held nothing else."""
        if not (self.set_aside or self.is_average):
            return None
        taken = f"Took the {'averaged ' if self.is_average else ''}weights{f' in {self.name}' if self.name else ''}"
        return f"{taken}, and set aside {first_few(self.set_aside)}." if self.set_aside else f"{taken}."


def find_sets(checkpoint: Checkpoint, network: nn.Module) -> list[str]:
    shapes = {without_wrappers(name): parameter.shape for name, parameter in network.named_parameters()}
    matches = Counter(
        prefix
        for name, tensor in checkpoint.tensors.items()
        for prefix, own_name in _splits(name)
        if shapes.get(own_name) == tensor.shape
    )
    return [prefix for prefix, count in matches.items() if count > len(shapes) / 2]


def nearest_set(checkpoint: Checkpoint, network: nn.Module) -> str:
    """Where no set fits, the one to compare with the network, so that the user sees how they differ."""
    own_names = {without_wrappers(name) for name in network.state_dict()}
    matches = Counter(
        prefix for name in checkpoint.tensors for prefix, own_name in _splits(name) if own_name in own_names
    )
    return (matches or Counter(checkpoint.dictionaries.values())).most_common(1)[0][0]


def choose_set(checkpoint: Checkpoint, sets: list[str], name: str, description: ModelDescription) -> str:
    """The one that the user names, or else the only one, or else the moving average of the only other one."""
    choices = ", ".join(sets)
    if description.weights is not None:
        if sets == [""]:
            raise Error(f"{name} has one set of weights, with no name: leave out weights.")
        named = [each for each in sets if each == description.weights]
        named = named or [each for each in sets if f".{description.weights}." in f".{each}."]
        if len(named) != 1:
            cause = f"{description.weights!r} names no one set of weights in {name}. Its sets are {choices}"
            raise IncompleteDescription(cause, description, ["weights"])
        return named[0]
    averages = _distinct(checkpoint, [each for each in sets if _is_average(checkpoint, each)])
    plain = [each for each in sets if not _is_average(checkpoint, each)]
    # A Lightning callback's copy, such as SWA's unfinished one, is not the model that Lightning would load.
    others = _distinct(checkpoint, [each for each in plain if not each.startswith("callbacks.")] or plain)
    if len(averages) > 1 or len(others) > 1:
        raise IncompleteDescription(f"{name} holds several sets of weights ({choices})", description, ["weights"])
    return (averages or others)[0]


def take_set(checkpoint: Checkpoint, chosen: str, sets: list[str], network: nn.Module) -> WeightSet:
    prefix = f"{chosen}." if chosen else ""
    own_names = {prefix + without_wrappers(name): name for name in network.state_dict()}
    state_dicts = {checkpoint.dictionaries[name] for name in own_names if name in checkpoint.tensors}
    other_sets = [each for each in sets if each != chosen]
    weights = {}
    outside = []
    unused = []
    for name, tensor in checkpoint.tensors.items():
        owner = _owner(name, sets)
        dictionary = checkpoint.dictionaries[name]
        if name in own_names:
            weights[own_names[name]] = tensor
        elif owner in other_sets and (owner or dictionary not in state_dicts):
            continue
        elif state_dicts and dictionary not in state_dicts:
            # Another entry of the file may be a part of the network if it holds layers, unless the network's own
            # entry says that it is the whole.
            is_layer = name.endswith(".weight") and tensor.ndim > 1 and not _serves_training(name, tensor)
            if is_layer and not state_dicts <= _WHOLE_NETWORK_KEYS:
                outside.append(name)
            else:
                unused.append(_entry(name, sets) if dictionary else name)
        elif _serves_training(name.removeprefix(prefix if owner == chosen else f"{dictionary}."), tensor):
            unused.append(name)
        elif owner == chosen:
            weights[name.removeprefix(prefix)] = tensor
        else:
            outside.append(name)
    set_aside = list(dict.fromkeys([*other_sets, *outside, *checkpoint.whole_modules, *unused]))
    starts_a_sequential = chosen.rpartition(".")[2] == "0" and chosen not in state_dicts
    return WeightSet(chosen, weights, outside, set_aside, _is_average(checkpoint, chosen), starts_a_sequential)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for dot in re.finditer(r"\.", name):
        yield name[: dot.start()], name[dot.end() :]


def _owner(name: str, sets: list[str]) -> str | None:
    """The innermost set that the tensor is under."""
    return max((each for each in sets if not each or name.startswith(f"{each}.")), key=len, default=None)


def _entry(name: str, sets: list[str]) -> str:
    """The file's outermost key for the tensor, unless that would stand for a set too."""
    key = name.partition(".")[0]
    return name if any(each.partition(".")[0] == key for each in sets) else key


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _is_average(checkpoint: Checkpoint, name: str) -> bool:
    """MMEngine and Lightning save the average as state_dict. MMEngine's ema_state_dict is the last step's weights."""
    if "ema_state_dict.steps" in checkpoint.tensors or "averaging_state.n_averaged" in checkpoint.tensors:
        return name.partition(".")[0] == "state_dict"
    words = _words(name)
    return "ema" in words and "online" not in words


def _distinct(checkpoint: Checkpoint, sets: list[str]) -> list[str]:
    """A module that is saved under two names is no choice."""
    kept: dict[str, dict[str, Tensor]] = {}
    for each in sets:
        weights = {
            name.removeprefix(f"{each}."): tensor
            for name, tensor in checkpoint.tensors.items()
            if _owner(name, sets) == each
        }
        if not any(_are_equal(weights, other) for other in kept.values()):
            kept[each] = weights
        if len(kept) > 1:
            break
    return list(kept)


def _are_equal(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def _serves_training(name: str, tensor: Tensor) -> bool:
    """Whether it is a loss's, a metric's or a counter, and so has no part in a prediction."""
    owner, _, leaf = name.rpartition(".")
    if leaf in _TRAINING_BUFFERS or _words(name) & _LOSS_WORDS:
        return True
    if _words(owner) & _LOSS_NICKNAMES and tensor.ndim <= 1:
        return True
    return bool(_words(owner) & _METRIC_WORDS) and leaf not in ("weight", "bias")  # metric_fc.weight is a layer's
