"""Parting any classifier into an encoder and a linear head, by watching it run."""

from collections import Counter, OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_ttt.errors import Error
from napari_ttt.models.network import Exit, position_axes


class Parts(NamedTuple):
    encoder: nn.Module
    head: nn.Linear  # gives logits, and has two rows where the original had one
    layers: tuple[str, ...]
    needs_fp32: bool


class _Call(NamedTuple):
    name: str
    module: nn.Module
    shape: torch.Size
    output: Tensor | None  # kept for linear layers only


@torch.no_grad()
def take_apart(module: nn.Module, input_px: int) -> Parts:
    """Changes `module`. Whatever follows its last linear layer, such as a softmax, is cut off."""
    module.cpu().float().eval()
    probe = torch.rand(2, 3, input_px, input_px, generator=torch.Generator().manual_seed(0))
    calls, output = _watch(module, probe)
    linear = next((call for call in reversed(calls) if call.output is not None), None)
    counts = Counter(call.name for call in calls)
    if linear and linear.output is not None and counts[linear.name] == 1 and _follows_from(output, linear.output):
        head, last = linear.module, f"{linear.name}.input"
        assert isinstance(head, nn.Linear)
        stages = _stages([call for call in calls if counts[call.name] == 1], module)
        module.set_submodule(linear.name, nn.Sequential(OrderedDict(input=nn.Identity(), exit=Exit())))
        layers = (*stages[: max(1, len(stages) - 1)], last)  # the head's input stands for the last stage
    else:
        layers, head = _stages([call for call in calls if counts[call.name] == 1], module), _identity(output.shape[1])
        module.register_forward_hook(_log_odds if _are_probabilities(output, module, probe) else _flat)
    if not layers:
        raise Error("The module has no inner layers to take features from: give a torch.nn.Module made of layers.")
    for name, idle in module.named_modules():
        if isinstance(idle, nn.BatchNorm2d) and name not in counts:  # as in a head that only training uses
            module.set_submodule(name, nn.Identity())
    if not _runs(module, probe.contiguous(memory_format=torch.channels_last)):  # its own code calls view()
        for inner in module.modules():
            inner.register_forward_hook(_contiguous)
        module.register_forward_pre_hook(_contiguous_input)
    return Parts(module, _two_or_more_rows(head), tuple(layers), not _runs(module, probe.bfloat16()))


def _watch(module: nn.Module, probe: Tensor) -> tuple[list[_Call], Tensor]:
    calls, names = [], {inner: name for name, inner in module.named_modules() if name}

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


def _follows_from(output: Tensor, logits: Tensor) -> bool:
    if logits.shape != output.shape:
        return False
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
        [name for child, _ in stack.named_children() if (name := f"{prefix}.{child}") in called]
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


def _two_or_more_rows(head: nn.Linear) -> nn.Linear:
    """The softmax of (0, x) is the sigmoid of x."""
    weight, bias = head.weight.detach(), torch.zeros(head.out_features) if head.bias is None else head.bias.detach()
    if head.out_features == 1:
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    widened = nn.utils.skip_init(nn.Linear, head.in_features, len(bias))
    widened.load_state_dict({"weight": weight, "bias": bias})
    return widened


def _flat(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    output = getattr(output, "logits", output)
    return output.reshape(len(output), -1).float()


def _log_odds(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    probabilities = _flat(module, inputs, output)
    return probabilities.logit(1e-7) if probabilities.shape[1] == 1 else probabilities.clamp(min=1e-30).log()


def _contiguous(module: nn.Module, inputs: object, output: object) -> object:
    return output.contiguous() if isinstance(output, Tensor) else output


def _contiguous_input(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()
