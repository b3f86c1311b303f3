"""Measuring a network's source domain."""

import copy
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.network import Network
from napari_ttt.models.profile import Profile
from napari_ttt.progress import Progress, Step
from napari_ttt.training.split import balanced_sample

_SAMPLE_PATCHES = 2048
_BATCH_SIZE = 16


def build_profile(network: Network, data: LabelledPatches, runtime: Runtime, progress: Progress) -> Profile:
    sample = data.subset(balanced_sample(data.labels, max(32, _SAMPLE_PATCHES // len(data.classes)), seed=0))
    means, variances = _class_moments(network, sample, runtime, progress)
    features = engine_for(network, runtime).classify(sample.patches, network.layers, progress).features
    return Profile(means, variances, features, sample.labels, np.unique(sample.slides, return_inverse=True)[1])


@torch.no_grad()
def _class_moments(
    network: Network, data: LabelledPatches, runtime: Runtime, progress: Progress
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    network = copy.deepcopy(network).to(runtime.device)
    per_patch: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(name: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        moments = [inputs[0].mean((2, 3)), inputs[0].square().mean((2, 3))]
        per_patch[name].append(torch.stack(moments, 1).cpu().numpy())

    for name, norm in network.batch_norms().items():
        norm.register_forward_pre_hook(partial(record, name))
    for indices in data.patches.chunks(_BATCH_SIZE):
        with runtime.repeatable():
            network(data.patches.read(indices, runtime.device))
        progress(Step("Profiling", indices[-1] + 1, len(data)))
    means, variances = {}, {}
    for name, parts in per_patch.items():
        moments = np.concatenate(parts).astype(np.float64)
        by_class = np.stack([moments[data.labels == label].mean(0) for label in range(len(data.classes))])
        means[name] = by_class[:, 0].astype(np.float32)
        variances[name] = (by_class[:, 1] - by_class[:, 0] ** 2).clip(min=0).astype(np.float32)
    return means, variances
