"""Measuring a network's source domain."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import Patches
from napari_ttt.data.split import balanced_sample
from napari_ttt.errors import Error
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.colour import mean_optical_densities
from napari_ttt.models.network import Network
from napari_ttt.models.reference import (
    BLANK_LEVELS,
    COLOUR_COUNT,
    MIN_STRATUM_PATCHES,
    FeatureSample,
    Reference,
    class_of,
    sample_colours,
    strata_of,
)
from napari_ttt.models.sharing import copy_sharing
from napari_ttt.progress import Progress, ProgressUpdate
from napari_ttt.shift.calibration import leave_one_out_margin
from napari_ttt.shift.verdict import stain_sensitive_layers

_SAMPLE_PATCHES = 2048
_MIN_PATCHES = 8
_BATCH_SIZE = 16


def require_enough_to_profile(patches: Patches) -> None:
    count = patches.independent_count
    if count < _MIN_PATCHES:
        raise Error(
            f"The tissue has the area of {count} whole patches. A profile takes at least {_MIN_PATCHES}, "
            "and better some hundreds: add tissue, or use smaller patches."
        )


def build_profile(
    network: Network,
    data: Dataset,
    runtime: Runtime,
    progress: Progress,
    layers: Sequence[str] = (),
) -> Reference:
    """The network must be unadapted. Where the data has no labels, its own predictions stand in for them."""
    if not data.has_labels:
        sample = data.sample(_SAMPLE_PATCHES)
    else:
        sample = data.subset(balanced_sample(data.labels, max(32, _SAMPLE_PATCHES // len(data.classes)), seed=0))
    patches = sample.patches
    watching = network.also_watching(layers)
    require_enough_to_profile(patches)
    outputs = engine_for(watching, runtime).classify(patches, watching.layers, progress)
    sample = sample.subset(outputs.indices)
    patches = sample.patches
    labels = outputs.probabilities.argmax(1)
    if sample.has_labels and sample.masks is None:
        labels = sample.labels
    strata = strata_of(labels, outputs.blank_levels)

    watched, moments = _watching_batch_norms(network, runtime)
    random = np.random.default_rng(0)
    colours = []
    optical_densities = []
    done = 0
    chunks = patches.chunks(_BATCH_SIZE)
    for indices in chunks:
        pixels = patches.read(indices, runtime.device)
        if watched.batch_norms():
            with torch.no_grad(), runtime.repeatable():
                watched(pixels)
        colours.append(sample_colours(pixels.cpu().numpy(), random, -(-COLOUR_COUNT * len(pixels) // len(patches))))
        optical_densities.append(mean_optical_densities(pixels))
        done += len(indices)
        progress(ProgressUpdate("Profiling", done, len(patches)))
    by_stratum = partial(_mean_by_stratum, strata[np.concatenate(chunks)], network.class_count * BLANK_LEVELS)
    powers = {name: by_stratum(batches).swapaxes(0, 1) for name, batches in moments.items()}
    slides = sample.slide_numbers
    group_ids = slides
    if sample.has_labels:
        group_ids = np.char.add(np.char.add(sample.slides, "/"), sample.regions)
    early = FeatureSample(
        {name: outputs.features[name] for name in stain_sensitive_layers(network)}, strata, len(strata)
    )
    return Reference(
        means={name: first for name, (first, _) in powers.items()},
        variances={name: (second - first**2).clip(min=0) for name, (first, second) in powers.items()},
        optical_densities=by_stratum(optical_densities),
        features=outputs.features,
        strata=strata,
        independent_count=len(strata),
        slides=slides,
        colours=random.permutation(np.concatenate(colours)),
        margin=leave_one_out_margin(early, slides, group_ids),
    )


def _mean_by_stratum(strata: np.ndarray, count: int, batches: list[np.ndarray]) -> np.ndarray:
    """A rare stratum takes its class's mean, and a rare class the mean of all."""
    values = np.concatenate(batches).astype(np.float64)
    rows = []
    for stratum in range(count):
        choices = (strata == stratum, class_of(strata) == stratum // BLANK_LEVELS, strata >= 0)
        rows.append(values[next(mask for mask in choices if mask.sum() >= MIN_STRATUM_PATCHES)].mean(0))
    return np.stack(rows)


def _watching_batch_norms(network: Network, runtime: Runtime) -> tuple[Network, dict[str, list[np.ndarray]]]:
    """A copy that records each patch's mean and mean square at every batch norm's input: (n, 2, channels)."""
    network = copy_sharing(network, lambda tensor: tensor.to(runtime.device))
    moments: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(name: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[name].append(torch.stack([inputs[0].mean((2, 3)), inputs[0].square().mean((2, 3))], 1).cpu().numpy())

    for name, norm in network.batch_norms().items():
        norm.register_forward_pre_hook(partial(record, name))
    return network, moments
