"""AdaBN (Li et al. 2016), with the source prior of Schneider et al. 2020."""

from typing import ClassVar

from pydantic import Field

from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.statistics import most_at_once, take_statistics
from napari_ttt.models.sharing import copy_sharing


class AdaBN(PooledMethod):
    """Replaces the batch-norm statistics with this tissue's. Harmful where the tissue is mostly one class."""

    name: ClassVar[str] = "adabn"
    prior: int = Field(0, ge=0, le=100_000, description="how many patches the source statistics count for")
    layers: int = Field(0, ge=0, le=1000, description="how many batch norms to change, from the first; 0 is all")

    def run(self, target: Target) -> Outcome:
        target.require_batch_norm(self.name)
        if self.prior == 0:
            target.require_unfitted_statistics(self.name)
        network = copy_sharing(target.model.network)
        pixels = target.sample(most_at_once(target))
        take_statistics(target, network, pixels, self.prior / (self.prior + len(pixels)), self.layers)
        return Outcome(network, f"Took the batch-norm statistics from {len(pixels)} patches.")
