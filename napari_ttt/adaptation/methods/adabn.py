"""AdaBN (Li et al. 2016), with the source prior of Schneider et al. 2020."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from napari_ttt.adaptation.method import Method, Outcome, Target
from napari_ttt.adaptation.statistics import restate_batch_norms


class AdaBN(Method):
    """Replaces the batch-norm statistics with the region's. Harmful where the region is mostly one class."""

    name: ClassVar[str] = "adabn"
    prior: int = Field(0, ge=0, le=100_000, description="how many patches the source statistics count for")
    patches: int = Field(128, ge=1, le=1024, description="most patches to take statistics from")

    def run(self, target: Target) -> Outcome:
        target.require_batch_norm(self.name)
        pixels = target.sample(self.patches)
        source_share = self.prior / (self.prior + len(pixels))

        def blend(name: str, norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
            assert norm.running_mean is not None and norm.running_var is not None
            return mean.lerp(norm.running_mean, source_share), variance.lerp(norm.running_var, source_share)

        network = restate_batch_norms(target, pixels, blend)
        return Outcome(network, f"Took every batch norm's statistics from {len(pixels)} patches.")
