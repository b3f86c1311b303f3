"""Test-time training with SimCLR, as in the thesis."""

from typing import ClassVar

from napari_ttt.adaptation.method import Outcome, Target
from napari_ttt.adaptation.self_supervised import SelfSupervised


class TTTSimCLR(SelfSupervised):
    """Trains the encoder on this tissue with the self-supervised SimCLR loss. The class head stays frozen."""

    name: ClassVar[str] = "ttt-simclr"

    def run(self, target: Target) -> Outcome:
        target.require_head(self.name, "simclr")
        return self.train(target, "SimCLR loss")
