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
from napari_ttt.models.colour import mean_densities
from napari_ttt.models.network import Network
from napari_ttt.models.profile import BLANK_LEVELS, COLOUR_COUNT, MIN_KIND_PATCHES, Profile, kinds_of, sample_colours
from napari_ttt.progress import Progress, Step
from napari_ttt.training.split import balanced_sample

_SAMPLE_PATCHES = 2048
_BATCH_SIZE = 16


def build_profile(network: Network, data: LabelledPatches, runtime: Runtime, progress: Progress) -> Profile:
    sample = data.subset(balanced_sample(data.labels, max(32, _SAMPLE_PATCHES // len(data.classes)), seed=0))
    outputs = engine_for(network, runtime).classify(sample.patches, network.layers, progress)
    kinds = kinds_of(sample.labels, outputs.blank_levels)

    def by_kind(batches: list[np.ndarray]) -> np.ndarray:
        values, rows = np.concatenate(batches).astype(np.float64), []
        for kind in range(len(data.classes) * BLANK_LEVELS):
            is_common = np.count_nonzero(kinds == kind) >= MIN_KIND_PATCHES
            rows.append(values[kinds == kind if is_common else sample.labels == kind // BLANK_LEVELS].mean(0))
        return np.stack(rows)

    watched, moments = _watching_batch_norms(network, runtime)
    random, colours, densities = np.random.default_rng(0), [], []
    for indices in sample.patches.chunks(_BATCH_SIZE):
        pixels = sample.patches.read(indices, runtime.device)
        if watched.batch_norms():
            with torch.no_grad(), runtime.repeatable():
                watched(pixels)
        colours.append(sample_colours(pixels.cpu().numpy(), random, -(-COLOUR_COUNT * len(pixels) // len(sample))))
        densities.append(mean_densities(pixels))
        progress(Step("Profiling", indices[-1] + 1, len(sample)))
    powers = {name: by_kind(batches).swapaxes(0, 1) for name, batches in moments.items()}
    return Profile(
        means={name: first for name, (first, _) in powers.items()},
        variances={name: (second - first**2).clip(min=0) for name, (first, second) in powers.items()},
        densities=by_kind(densities),
        features=outputs.features,
        kinds=kinds,
        slides=np.unique(sample.slides, return_inverse=True)[1],
        colours=random.permutation(np.concatenate(colours)),
    )


def _watching_batch_norms(network: Network, runtime: Runtime) -> tuple[Network, dict[str, list[np.ndarray]]]:
    """A copy that records each patch's mean and mean square at every batch norm's input: (n, 2, channels)."""
    network = copy.deepcopy(network).to(runtime.device)
    moments: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(name: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[name].append(torch.stack([inputs[0].mean((2, 3)), inputs[0].square().mean((2, 3))], 1).cpu().numpy())

    for name, norm in network.batch_norms().items():
        norm.register_forward_pre_hook(partial(record, name))
    return network, moments
