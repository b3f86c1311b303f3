"""Test-time training with resolution sequence prediction."""

from dataclasses import replace
from typing import ClassVar

from napari_ttt.adaptation.method import Outcome, Target
from napari_ttt.adaptation.self_supervised import SelfSupervised
from napari_ttt.data.fields import Fields


class TTTRSP(SelfSupervised):
    """Trains the encoder to put three magnifications of this tissue in order. The class head stays frozen."""

    name: ClassVar[str] = "ttt-rsp"

    def run(self, target: Target) -> Outcome:
        target.require_head(self.name, "rsp")
        return self.train(replace(target, sources=[Fields.around(each) for each in target.sources]), "RSP loss")
