"""Replacing batch-norm statistics, layer by layer in one pass."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import torch
from torch import Tensor, nn

from napari_ttt.adaptation.method import Target
from napari_ttt.inference.probing import trial_values, works
from napari_ttt.inference.tuned_weights import placed_on
from napari_ttt.models.network import Network
from napari_ttt.progress import ProgressUpdate

SAMPLE_PATCHES = 128  # they pass through the network together, so this bounds the memory
Moments = tuple[Tensor, Tensor]  # each channel's mean and variance
# From a layer's name, the moments of its input and the source model's own for it: its new ones.
Rule = Callable[[str, Moments, Moments], Moments]


class _DeepEnough(Exception):
    pass


@torch.no_grad()
def restate_batch_norms(target: Target, network: Network, pixels: Tensor, rule: Rule, depth: int = 0) -> None:
    """Give the first `depth` batch norms (0 is all) new statistics. Each sees the layers before it corrected.

    The network gets new tensors, so it may share its old ones with other networks.
    """
    running = placed_on(pixels.device, network)
    norms = network.batch_norms()
    source_norms = target.model.network.batch_norms()
    total = min(depth or len(norms), len(norms))
    done = 0

    def restate(name: str, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        nonlocal done
        source_mean = source_norms[name].get_buffer("running_mean").to(pixels.device)
        source_variance = source_norms[name].get_buffer("running_var").to(pixels.device)
        mean, variance = rule(name, _moments(inputs[0]), (source_mean, source_variance))
        for each in (norm, norms[name]):
            device = each.get_buffer("running_mean").device
            each.running_mean = mean.to(device)
            each.running_var = variance.to(device)
        done += 1
        target.progress(ProgressUpdate("Adapting", done, total))
        if done == total:
            raise _DeepEnough

    for name, norm in running.batch_norms().items():
        norm.register_forward_pre_hook(partial(restate, name))
    with suppress(_DeepEnough), target.runtime.repeatable(), target.runtime.autocast():
        running.last_features(pixels)


def _moments(maps: Tensor) -> Moments:
    """They are taken a few patches at a time, since a copy of all in fp32 would set the peak memory."""
    parts = maps.split(4)
    measure = _fused_moments if maps.device.type != "mps" and fused_moments_work() else _plain_moments
    found = [measure(part.float()) for part in parts]
    means, variances = (torch.stack(each) for each in zip(*found, strict=True))
    shares = means.new_tensor([len(part) / len(maps) for part in parts])[:, None]
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(0)


def _plain_moments(maps: Tensor) -> Moments:
    variance, mean = torch.var_mean(maps, (0, 2, 3), correction=0)
    return mean, variance


def _fused_moments(maps: Tensor) -> Moments:
    """It is faster, but the operator is not public and has no MPS kernel."""
    return torch.batch_norm_update_stats(maps, None, None, 0.0)


@cache
def fused_moments_work() -> bool:
    def trial() -> Iterator[tuple[Tensor, Tensor]]:
        maps = trial_values(2, 3, 4, 5)
        return zip(_fused_moments(maps), _plain_moments(maps), strict=True)

    return works("the fused batch statistics", trial, tolerance=1e-4)


def most_at_once(target: Target) -> int:
    return SAMPLE_PATCHES // 4 if target.model.config.is_segmenter else SAMPLE_PATCHES  # a decoder's maps are large


def take_statistics(target: Target, network: Network, pixels: Tensor, source_share: float = 0, depth: int = 0) -> None:
    """Give the batch norms the patches' own statistics, blended with the source's."""

    def blend(name: str, observed: Moments, source: Moments) -> Moments:
        return observed[0].lerp(source[0], source_share), observed[1].lerp(source[1], source_share)

    restate_batch_norms(target, network, pixels[:: -(-len(pixels) // most_at_once(target))], blend, depth)
