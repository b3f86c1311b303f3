"""The default: correct only the shift that no mix of the classes explains. docs/adaptation.md has the reasoning."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, PooledMethod, Scope, Target
from napari_ttt.adaptation.statistics import SAMPLE_PATCHES, Moments, restate_batch_norms
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.outputs import Outputs
from napari_ttt.inference.runtime import reading_device
from napari_ttt.inference.tuned_weights import placed_on
from napari_ttt.models.colour import ColourMap, mean_optical_densities
from napari_ttt.models.network import Network
from napari_ttt.models.reference import FeatureSample, Reference, blank_levels, stratum_mix
from napari_ttt.models.sharing import copy_sharing
from napari_ttt.shift.verdict import compare_with_null, stain_sensitive_layers, verdict_for
from napari_ttt.tasks.tensors import to_device_of

MIN_PATCHES = 8
_USUAL_STAIN_CHANGE = 0.2  # in log gain: a smaller one may just be the tissue, and is mostly left alone
_DEPTH = 10  # batch norms, from the first: deeper ones mostly carry the class
_MAX_STRENGTH = 0.7
_ROUNDS = {"mild": 1, "strong": 2}
_TRUST_IN_PREDICTIONS = 0.2
_EPSILON = 1e-5


class Auto(PooledMethod):
    """Corrects stain strength and the early layers for the slide's shift, allowing for its class mix."""

    name: ClassVar[str] = "auto"
    scope: Scope = "slide"

    def run(self, target: Target) -> Outcome:
        original = target.model.network
        profile = target.model.profile
        if profile is None:
            return Outcome(None, "Without a profile of the training data, a shift cannot be told from a class.")
        if target.model.config.adapted_by:
            return Outcome(None, "This model is already adapted: start from the original.")
        pixels = target.sample(SAMPLE_PATCHES)
        unadapted = _classify(engine_for(original, target.runtime), pixels, target, stain_sensitive_layers(original))
        kept = np.flatnonzero(profile.knows(unadapted.strata))
        independent = min(len(kept), sum(source.independent_count for source in target.sources))
        if independent < MIN_PATCHES:
            return Outcome(None, f"There is too little tissue: adapting safely takes {MIN_PATCHES} whole patches.")
        if np.count_nonzero(unadapted.blank_levels == 0) < MIN_PATCHES:
            return Outcome(None, "The tissue is nearly all fat or glass, which shows too little stain to correct by.")

        def distance(outputs: Outputs) -> float:
            sample = FeatureSample(outputs.features, outputs.strata, independent)
            return compare_with_null(profile, profile.slides, sample).ratio

        ratio = distance(unadapted.take(kept))
        pixels = pixels[torch.from_numpy(kept)]
        if verdict_for(ratio) == "none":
            return Outcome(None, f"The {self.scope} as a whole is like the training data: nothing needs correcting.")
        mix = stratum_mix(unadapted.probabilities[kept], unadapted.blank_levels[kept])
        network = _corrected(target, profile, pixels, mix, ratio)
        # Undoing a stain or a scanner brings the deepest features home too. With unknown tissue it does harm instead.
        checked = _classify(engine_for(network, target.runtime), pixels, target, network.layers[-1:])
        if verdict_for(distance(checked)) == "strong":
            return Outcome(None, "Even when corrected, this tissue is unlike the training data: doubt the model here.")
        corrected = "stain strength and the early layers" if network.batch_norms() else "stain strength"
        return Outcome(network, f"Corrected {corrected} for a {verdict_for(ratio)} shift of the whole {self.scope}.")


def _corrected(target: Target, profile: Reference, pixels: Tensor, mix: np.ndarray, ratio: float) -> Network:
    gains = stain_gains(mean_optical_densities(pixels).mean(0), mix @ profile.optical_densities)
    colour = ColourMap()
    colour.matrix.copy_(torch.from_numpy(np.diag(gains)).float())
    network = copy_sharing(target.model.network).with_colour(colour)
    if network.batch_norms():
        network.spare_blank_patches()  # statistics taken from tissue say little about fat and glass
        recolour = placed_on(pixels.device, colour)
        levels = np.concatenate([blank_levels(recolour(batch)) for batch in pixels.split(16)])
        strength = min(_MAX_STRENGTH, 1 - ratio**-2)  # the share of the squared distance that chance does not explain
        for _ in range(_ROUNDS[verdict_for(ratio)]):
            mix = stratum_mix(_classify(Engine(network, target.runtime), pixels, target).probabilities, levels)
            restate_batch_norms(target, network, pixels, partial(match_classes, profile, mix, strength), _DEPTH)
    return network


def stain_gains(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """What to multiply each channel's optical density by."""
    change = np.log(expected.clip(min=1e-3) / observed.clip(min=1e-3))
    size = np.mean(change**2)
    return np.exp(change * size / (size + _USUAL_STAIN_CHANGE**2))


def match_classes(
    profile: Reference, predicted_mix: np.ndarray, strength: float, name: str, observed: Moments, source: Moments
) -> Moments:
    """A batch norm's statistics, moved by what sets this tissue apart from source tissue of its class mix."""
    mean, variance, own_mean, own_variance = (moment.cpu().double().numpy() for moment in (*observed, *source))
    means = profile.means[name]
    variances = profile.variances[name]
    scale = np.tile(np.sqrt(own_variance) + 1e-3, 2) * np.sqrt(len(mean))
    classes = np.hstack([means, np.sqrt(variances)]) / scale
    tissue = np.r_[mean, np.sqrt(variance)] / scale
    mix = explaining_mix(classes, tissue, predicted_mix)
    expected_mean = mix @ means
    ratio = (variance + _EPSILON) / (mix @ (variances + (means - expected_mean) ** 2) + _EPSILON)
    matched_mean = mean + np.sqrt(ratio) * (own_mean - expected_mean)
    new_mean = own_mean + strength * (matched_mean - own_mean)
    new_variance = own_variance * ratio**strength
    return to_device_of(source[0], new_mean), to_device_of(source[1], new_variance)


def explaining_mix(classes: np.ndarray, tissue: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The mix of the rows of `classes` nearest to `tissue`, pulled toward the predicted mix.

    The predicted mix alone would confirm itself, by making misread tissue look more like the misreading.
    """
    count = len(classes)
    sums_to_one = 100
    terms = np.vstack([classes.T, _TRUST_IN_PREDICTIONS * np.eye(count), np.full(count, sums_to_one)])
    mix, _ = nnls(terms, np.r_[tissue, _TRUST_IN_PREDICTIONS * predicted, sums_to_one])
    return mix / mix.sum()


def _classify(engine: Engine, pixels: Tensor, target: Target, layers: Sequence[str] = ()) -> Outputs:
    return engine.classify(LoadedPatches(pixels.to(reading_device(pixels.device))), layers, target.progress)
