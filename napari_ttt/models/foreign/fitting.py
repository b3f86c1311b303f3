"""From a checkpoint to exactly the weights of an architecture, or to the reason why not."""

from typing import NamedTuple

from torch import Tensor, nn

from napari_ttt.errors import Error
from napari_ttt.models.foreign.checkpoints import Checkpoint, whole_model_refusal
from napari_ttt.models.foreign.class_heads import FoundHead, head_name, with_stock_head
from napari_ttt.models.foreign.description import Activation, IncompleteDescription, ModelDescription
from napari_ttt.models.foreign.weight_sets import WeightSet, choose_set, find_sets, nearest_set, take_set
from napari_ttt.models.weights import first_few, mismatches

_AS_A_MODULE = "build the network in Python, load its weights, and give the module to load_model"


class Fitted(NamedTuple):
    weights: dict[str, Tensor]
    activation: Activation
    notes: tuple[str, ...]  # on whatever was chosen for the user


def misfit_count(checkpoint: Checkpoint, network: nn.Module) -> int:
    """How many weights do not fit, which tells which library's architecture of one name it is."""
    sets = find_sets(checkpoint, network) or [nearest_set(checkpoint, network)]
    weights = take_set(checkpoint, sets[0], sets, network).weights
    return len(mismatches(network.state_dict(), with_stock_head(network, weights).weights))


def fit_weights(checkpoint: Checkpoint, network: nn.Module, name: str, description: ModelDescription) -> Fitted:
    assert description.classes
    sets = find_sets(checkpoint, network)
    if sets:
        chosen = choose_set(checkpoint, sets, name, description)
    elif any(each in ("", "model") for each in checkpoint.whole_modules):
        raise whole_model_refusal(name)
    else:
        chosen = nearest_set(checkpoint, network)
        sets = [chosen]
    taken = take_set(checkpoint, chosen, sets, network)
    head = with_stock_head(network, taken.weights)
    _require_fit(network, head, taken, sets, name, description)
    if taken.outside and description.weights is None:
        raise IncompleteDescription(
            f"{name} holds {first_few(taken.outside)} beside the network in {chosen}. "
            f"If predictions need them, {_AS_A_MODULE}. If not, name {chosen} as the weights",
            description,
            ["weights"],
        )

    notes = [taken.note] if taken.note else []
    if head.follows_a_layer:
        notes.append(f"Took {head.found_at} as the class head, and the layer before it as dropout.")
    if description.activation is not None or len(description.classes) == 1:
        return Fitted(head.weights, description.activation or "softmax", tuple(notes))
    if head.may_precede_a_layer or taken.starts_a_sequential:
        last = head.found_at if head.may_precede_a_layer else f"the network in {chosen}"
        cause = f"The weights of {name} do not say whether a softmax or a sigmoid follows {last}"
        raise IncompleteDescription(cause, description, ["activation"])
    if any(each.rpartition(".")[2] == "pos_weight" for each in checkpoint.tensors):  # only BCEWithLogitsLoss's
        notes.append("Took the outputs as independent sigmoids, since its loss has a pos_weight.")
        return Fitted(head.weights, "sigmoid", tuple(notes))
    return Fitted(head.weights, "softmax", tuple(notes))


def _require_fit(
    network: nn.Module, head: FoundHead, taken: WeightSet, sets: list[str], name: str, description: ModelDescription
) -> None:
    assert description.classes
    expected = network.state_dict()
    wrong = mismatches(expected, head.weights)
    if not wrong:
        return
    strangers = [each for each in head.weights if each not in expected] + taken.outside
    own_head = (head_name(network) or "").partition(".")[0]
    unfilled = {each.partition(".")[0] for each in wrong if each in expected}
    if strangers and unfilled == {own_head}:
        raise Error(
            f"{name} has a head of its own ({first_few(strangers)}), "
            f"and weights do not say which activations it applies: {_AS_A_MODULE}."
        )
    way_out = "Check the architecture and the classes"
    others = [each for each in sets if each != taken.name]
    if others:
        way_out += f", or choose {' or '.join(others)} as the weights in place of {taken.name}"
    problems = first_few(list(wrong.values()), "; ")
    network_name = f"{description.architecture} with {len(description.classes)} outputs"
    raise Error(f"{name} does not fit {network_name}: {problems}. {way_out}.")
