"""Measuring a network's source domain."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.errors import Error
from napari_ttt.inference.collection import Collection
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.colour import mean_densities
from napari_ttt.models.network import Network
from napari_ttt.models.profile import BLANK_LEVELS, COLOUR_COUNT, MIN_KIND_PATCHES, Profile, kinds_of, sample_colours
from napari_ttt.progress import Progress, Step
from napari_ttt.shift.calibration import leave_one_out_margin
from napari_ttt.shift.verdict import Sample, telling_layers
from napari_ttt.training.split import balanced_sample

_SAMPLE_PATCHES = 2048
_MIN_PATCHES = 8
_BATCH_SIZE = 16


def require_enough_to_profile(patches: Patches) -> None:
    if (count := patches.independent_count) < _MIN_PATCHES:
        raise Error(
            f"The tissue has the area of {count} whole patches. A profile takes at least {_MIN_PATCHES}, "
            "and better some hundreds: add tissue, or use smaller patches."
        )


def build_profile(
    network: Network,
    data: LabelledPatches | Collection,
    runtime: Runtime,
    progress: Progress,
    layers: Sequence[str] = (),
) -> Profile:
    """Where the data has no labels, the network's own predictions stand in for them."""
    sample: LabelledPatches | Collection
    if isinstance(data, Collection):
        sample = data.sample(_SAMPLE_PATCHES)
    else:
        sample = data.subset(balanced_sample(data.labels, max(32, _SAMPLE_PATCHES // len(data.classes)), seed=0))
    patches, watching = sample.patches, network.also_watching(layers)
    require_enough_to_profile(patches)
    outputs = engine_for(watching, runtime).classify(patches, watching.layers, progress)
    sample = sample.subset(outputs.indices)
    patches = sample.patches
    labels = outputs.probabilities.argmax(1)
    if isinstance(sample, LabelledPatches) and sample.masks is None:
        labels = sample.labels
    kinds = kinds_of(labels, outputs.blank_levels)

    watched, moments = _watching_batch_norms(network, runtime)
    random, colours, densities, done = np.random.default_rng(0), [], [], 0
    for indices in (chunks := patches.chunks(_BATCH_SIZE)):
        pixels = patches.read(indices, runtime.device)
        if watched.batch_norms():
            with torch.no_grad(), runtime.repeatable():
                watched(pixels)
        colours.append(sample_colours(pixels.cpu().numpy(), random, -(-COLOUR_COUNT * len(pixels) // len(patches))))
        densities.append(mean_densities(pixels))
        progress(Step("Profiling", done := done + len(indices), len(patches)))
    by_kind = partial(_mean_by_kind, kinds[np.concatenate(chunks)], network.class_count * BLANK_LEVELS)
    powers = {name: by_kind(batches).swapaxes(0, 1) for name, batches in moments.items()}
    places: np.ndarray
    slides = places = np.unique(sample.slides, return_inverse=True)[1]
    if isinstance(sample, LabelledPatches):
        places = np.char.add(np.char.add(sample.slides, "/"), sample.regions)
    early = Sample({name: outputs.features[name] for name in telling_layers(network)}, kinds)
    return Profile(
        means={name: first for name, (first, _) in powers.items()},
        variances={name: (second - first**2).clip(min=0) for name, (first, second) in powers.items()},
        densities=by_kind(densities),
        features=outputs.features,
        kinds=kinds,
        slides=slides,
        colours=random.permutation(np.concatenate(colours)),
        margin=leave_one_out_margin(early, slides, places),
    )


def _mean_by_kind(kinds: np.ndarray, count: int, batches: list[np.ndarray]) -> np.ndarray:
    """A rare kind takes its class's mean, and a rare class the mean of all."""
    values, rows = np.concatenate(batches).astype(np.float64), []
    for kind in range(count):
        choices = (kinds == kind, kinds // BLANK_LEVELS == kind // BLANK_LEVELS, kinds >= 0)
        rows.append(values[next(mask for mask in choices if mask.sum() >= MIN_KIND_PATCHES)].mean(0))
    return np.stack(rows)


def _watching_batch_norms(network: Network, runtime: Runtime) -> tuple[Network, dict[str, list[np.ndarray]]]:
    """A copy that records each patch's mean and mean square at every batch norm's input: (n, 2, channels)."""
    network = copy.deepcopy(network).to(runtime.device)
    moments: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(name: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[name].append(torch.stack([inputs[0].mean((2, 3)), inputs[0].square().mean((2, 3))], 1).cpu().numpy())

    for name, norm in network.batch_norms().items():
        norm.register_forward_pre_hook(partial(record, name))
    return network, moments
