"""Parting any classifier into an encoder and a linear head, by watching it run."""

from collections import Counter, OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_ttt.errors import Error
from napari_ttt.models.feature_maps import position_axes
from napari_ttt.models.foreign.description import Activation
from napari_ttt.models.network import Exit
from napari_ttt.models.parts import Head


class Parts(NamedTuple):
    encoder: nn.Module
    head: Head  # gives logits for a softmax
    layers: tuple[str, ...]
    needs_fp32: bool


class _Call(NamedTuple):
    name: str
    module: nn.Module
    shape: torch.Size
    output: Tensor | None  # kept for linear layers only


@torch.no_grad()
def take_apart(module: nn.Module, input_px: int, has_none_class: bool) -> Parts:
    """Changes `module`. Whatever follows its last linear layer, such as a softmax, is cut off."""
    probe = _probe(input_px)
    calls, output = _watch(module, probe)
    counts = Counter(call.name for call in calls)
    stages = _stages([call for call in calls if counts[call.name] == 1], module)
    linear = _last_linear(calls, output)
    if has_none_class:
        ending = _ending(module, probe, linear)
        if ending == "softmax":
            raise Error("The model ends in a softmax, so its outputs are not independent: leave out activation.")
        is_head = linear is not None and _gives_logits_or_sigmoids(module, probe, linear)
        to_logits = _logits_of_sigmoids if ending == "sigmoid" else _flat
    else:
        is_head = linear is not None and _follows_from(output, linear)
        to_logits = _log_odds if not is_head and _are_probabilities(output, module, probe) else _flat
    if linear and is_head:
        head = linear.module
        assert isinstance(head, nn.Linear)
        module.set_submodule(linear.name, nn.Sequential(OrderedDict(input=nn.Identity(), exit=Exit())))
        # The head's input stands for the last stage.
        layers = (*stages[: max(1, len(stages) - 1)], f"{linear.name}.input")
    else:
        head = _identity(output.shape[1])
        layers = stages
        module.register_forward_hook(to_logits)
    if not layers:
        raise Error("The module has no inner layers to take features from: give a torch.nn.Module made of layers.")
    for name, idle in module.named_modules():
        if isinstance(idle, nn.BatchNorm2d) and name not in counts:  # as in a head that only training uses
            module.set_submodule(name, nn.Identity())
    if not _runs(module, probe.contiguous(memory_format=torch.channels_last)):  # its own code calls view()
        for inner in module.modules():
            inner.register_forward_hook(_contiguous)
        module.register_forward_pre_hook(_contiguous_input)
    return Parts(module, _for_softmax(head, has_none_class), tuple(layers), not _runs(module, probe.bfloat16()))


@torch.no_grad()
def ends_in_sigmoids(module: nn.Module, input_px: int) -> bool:
    """Whether it gives several probabilities that need not sum to one."""
    probe = _probe(input_px)
    calls, output = _watch(module, probe)
    return output.shape[1] > 1 and _ending(module, probe, _last_linear(calls, output)) == "sigmoid"


def _probe(input_px: int) -> Tensor:
    return torch.rand(2, 3, input_px, input_px, generator=torch.Generator().manual_seed(0))


def _watch(module: nn.Module, probe: Tensor) -> tuple[list[_Call], Tensor]:
    module.cpu().float().eval()
    calls = []
    names = {inner: name for name, inner in module.named_modules() if name}

    def note(inner: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            calls.append(_Call(names[inner], inner, output.shape, output.clone() if type(inner) is nn.Linear else None))

    hooks = [inner.register_forward_hook(note) for inner in names]
    try:
        output = module(probe)
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise Error(f"The model fails on {probe.shape[-1]} px RGB ({error}): check its input size.") from error
    for hook in hooks:
        hook.remove()
    output = getattr(output, "logits", output)
    if not (isinstance(output, Tensor) and output.shape[:1] == (2,) and output[0].squeeze().ndim <= 1):
        raise Error("The model must give one tensor with a row for each patch: wrap it in a module that does.")
    return calls, output.reshape(2, -1)


def _last_linear(calls: list[_Call], output: Tensor) -> _Call | None:
    """The last call of a linear layer, if that could be the class head."""
    linear = next((call for call in reversed(calls) if call.output is not None), None)
    if linear is None or linear.shape != output.shape:
        return None
    return linear if sum(call.name == linear.name for call in calls) == 1 else None


def _ending(module: nn.Module, probe: Tensor, linear: _Call | None) -> Activation | None:
    """It is None for logits. On one input, those can pass for sigmoids, and two opposed sigmoids for a softmax."""
    trials = [_flat(module, (), module(probe * scale)) for scale in (1, 1e4, -1e4)]
    if linear:
        trials.append(_output_given(module, probe, linear, _trial_logits(linear)))
    outputs = torch.cat(trials)
    outputs = outputs[outputs.isfinite().all(1)]
    are_probabilities = bool(((outputs >= 0) & (outputs <= 1)).all())
    totals = outputs.sum(1) if are_probabilities else outputs.exp().sum(1)
    if torch.allclose(totals, torch.ones_like(totals), atol=1e-4):
        return "softmax"
    return "sigmoid" if are_probabilities else None


def _gives_logits_or_sigmoids(module: nn.Module, probe: Tensor, linear: _Call) -> bool:
    logits = _trial_logits(linear)
    output = _output_given(module, probe, linear, logits)
    return any(torch.allclose(output, ending, atol=1e-6) for ending in (logits, logits.sigmoid()))


def _trial_logits(linear: _Call) -> Tensor:
    return torch.linspace(-3, 2, linear.shape.numel()).reshape(linear.shape)


def _output_given(module: nn.Module, probe: Tensor, linear: _Call, logits: Tensor) -> Tensor:
    with linear.module.register_forward_hook(lambda *_: logits.clone()):
        return _flat(module, (), module(probe))


def _follows_from(output: Tensor, linear: _Call) -> bool:
    logits = linear.output
    assert logits is not None
    endings = [logits, logits.sigmoid()] if logits.shape[1] == 1 else [logits, logits.softmax(1), logits.log_softmax(1)]
    return any(torch.allclose(output, ending, atol=1e-6) for ending in endings)


def _are_probabilities(output: Tensor, module: nn.Module, probe: Tensor) -> bool:
    """Small logits can pass for probabilities, so it is tried on extreme inputs too."""
    if output.shape[1] > 1 and (output >= 0).all() and torch.allclose(output.sum(1), torch.ones(2), atol=1e-4):
        return True
    extremes = torch.cat([_flat(module, (), module(probe * scale)) for scale in (1, 1e4, -1e4)])
    return bool(((extremes >= 0) & (extremes <= 1)).all())


def _stages(calls: list[_Call], module: nn.Module) -> tuple[str, ...]:
    """The last outermost layer at each resolution or, in a transformer with one resolution, blocks along its depth."""
    by_positions: dict[int, str] = {}
    for call in calls:
        if len(call.shape) in (3, 4) and call.shape[0] == 2:
            positions = int(torch.tensor([call.shape[axis] for axis in position_axes(call.shape)]).prod())
            if positions > 1 and call.name.count(".") <= by_positions.get(positions, call.name).count("."):
                by_positions[positions] = call.name
    called = {call.name: call.shape for call in calls if len(call.shape) == 3}
    stacks = (
        [f"{prefix}.{child}" for child, _ in stack.named_children() if f"{prefix}.{child}" in called]
        for prefix, stack in module.named_modules()
        if isinstance(stack, nn.Sequential | nn.ModuleList)
    )
    blocks = max((stack for stack in stacks if len({called[name] for name in stack}) == 1), key=len, default=[])
    if len(blocks) > 1:
        last = len(blocks) - 1
        return tuple(dict.fromkeys(blocks[index] for index in (0, 1, last // 2, 3 * last // 4, last)))
    return tuple(by_positions.values())


def _runs(module: nn.Module, images: Tensor) -> bool:
    layout = torch.contiguous_format if images.is_contiguous() else torch.channels_last
    weights = {
        name: each.to(images.dtype, memory_format=layout if each.ndim == 4 else torch.preserve_format)
        for name, each in (*module.named_parameters(), *module.named_buffers())
        if each.is_floating_point()
    }
    try:
        torch.func.functional_call(module, weights, images)
    except Exit.Reached:
        return True
    except RuntimeError:
        return False
    return True


def _identity(width: int) -> nn.Linear:
    head = nn.utils.skip_init(nn.Linear, width, width)
    head.load_state_dict({"weight": torch.eye(width), "bias": torch.zeros(width)})
    return head


def _for_softmax(head: nn.Linear, has_none_class: bool) -> Head:
    """Gives sigmoids a logit of 0 to compete with, so that a class beats it just when its sigmoid is over a half.

    The softmax of (0, x) is the sigmoid of x. With several, it is each one's probability given that no two are true.
    """
    weight = head.weight.detach()
    bias = torch.zeros(head.out_features) if head.bias is None else head.bias.detach()
    if has_none_class:
        weight = torch.cat([weight, torch.zeros_like(weight[:1])])
        bias = torch.cat([bias, torch.zeros(1)])
    elif head.out_features == 1:
        weight = torch.cat([0 * weight, weight])
        bias = torch.cat([0 * bias, bias])
    widened = nn.utils.skip_init(Head, head.in_features, len(bias))
    widened.load_state_dict({"weight": weight, "bias": bias})
    return widened


def _flat(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    output = getattr(output, "logits", output)
    return output.reshape(len(output), -1).float()


def _log_odds(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    probabilities = _flat(module, inputs, output)
    return probabilities.logit(1e-7) if probabilities.shape[1] == 1 else probabilities.clamp(min=1e-30).log()


def _logits_of_sigmoids(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return _flat(module, inputs, output).logit(1e-7)


def _contiguous(module: nn.Module, inputs: object, output: object) -> object:
    return output.contiguous() if isinstance(output, Tensor) else output


def _contiguous_input(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()
