"""Class heads that fine-tuning scripts put in the place of an architecture's own."""

from typing import NamedTuple

from torch import Tensor, nn


class FoundHead(NamedTuple):
    weights: dict[str, Tensor]  # all of the network's, with the head's under the architecture's own names
    found_at: str | None = None  # where the file has the head, if elsewhere

    @property
    def follows_a_layer(self) -> bool:
        return self.found_at is not None and self.found_at.endswith(".1")

    @property
    def may_precede_a_layer(self) -> bool:
        return self.found_at is not None and self.found_at.endswith(".0")


def head_name(network: nn.Module) -> str | None:
    linear_names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    return linear_names[-1] if linear_names else None


def with_stock_head(network: nn.Module, weights: dict[str, Tensor]) -> FoundHead:
    """Accepts one linear layer, alone or as the first or second of a Sequential, as after dropout."""
    own = head_name(network)
    if own is None or f"{own}.weight" in weights:
        return FoundHead(weights)
    places = [f"{own}.1", f"{own}.0"]
    parent = own.rpartition(".")[0]
    if parent and _is_only_dropout_and_linear(network.get_submodule(parent)):
        places += [parent, f"{parent}.1", f"{parent}.0"]
    found = [place for place in places if f"{place}.weight" in weights]
    if len(found) != 1 or weights[f"{found[0]}.weight"].ndim != 2:
        return FoundHead(weights)
    renaming = {f"{found[0]}.{leaf}": f"{own}.{leaf}" for leaf in ("weight", "bias")}
    return FoundHead({renaming.get(name, name): tensor for name, tensor in weights.items()}, found[0])


def _is_only_dropout_and_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential) and all(isinstance(layer, nn.Dropout) for layer in list(module)[:-1])
