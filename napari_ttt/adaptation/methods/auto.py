"""Class-matched statistics: correct only what the predicted class mix does not explain."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from napari_ttt.adaptation.method import Method, Outcome, Target
from napari_ttt.adaptation.statistics import restate_batch_norms
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.patches import LoadedPatches

_MIN_PATCHES = 8


class Auto(Method):
    """Corrects the early layers for the shift that the region's class mix does not explain."""

    name: ClassVar[str] = "auto"
    layers: int = Field(5, ge=1, le=1000, description="how many batch norms to correct, from the first")
    patches: int = Field(128, ge=_MIN_PATCHES, le=1024, description="most patches to take statistics from")

    def run(self, target: Target) -> Outcome:
        model, profile = target.model, target.model.profile
        if profile is None or not model.network.batch_norms():
            lacking = "profile of its training data" if profile is None else "batch norm"
            return Outcome(None, f"Left the model as it is: it has no {lacking}.")
        pixels = target.sample(self.patches)
        if len(pixels) < _MIN_PATCHES:
            return Outcome(None, f"Left the model as it is: adapting safely takes at least {_MIN_PATCHES} patches.")
        outputs = engine_for(model.network, target.runtime).classify(LoadedPatches(pixels))
        mix = torch.from_numpy(outputs.probabilities.mean(0)).to(pixels.device)

        def match(name: str, norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
            assert norm.running_mean is not None and norm.running_var is not None
            means = mean.new_tensor(profile.class_means[name])
            expected_mean = mix @ means
            expected_variance = mix @ (mean.new_tensor(profile.class_variances[name]) + (means - expected_mean) ** 2)
            ratio = (variance + norm.eps) / (expected_variance + norm.eps)
            return mean + ratio.sqrt() * (norm.running_mean - expected_mean), ratio * norm.running_var

        network = restate_batch_norms(target, pixels, match, self.layers)
        return Outcome(network, f"Matched the early layers to {len(pixels)} patches, allowing for their class mix.")
