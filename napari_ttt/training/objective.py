"""What is minimised: the thesis's (1 − λ)·primary + λ·secondary, and MIRO's term."""

import copy
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.data.masked import UNLABELLED
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.tasks.secondary import secondary_loss
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.miro import Miro, recording
from napari_ttt.training.settings import TrainingSettings

_WEIGHT_DECAY = {"adamw": 0.05, "adam": 0.0}
_VARIANCE_RATE = 10


class Losses(NamedTuple):
    """A loss that is not computed is NaN."""

    total: Tensor
    primary: Tensor
    secondary: Tensor


def primary_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross entropy, over the patches or over their labelled pixels."""
    losses = functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")
    return losses.sum() / (labels != UNLABELLED).sum().clamp(min=1)


def _oracle_for(model: Model, settings: TrainingSettings) -> Network:
    """MIRO's oracle is the network as it starts, unless the settings name another encoder."""
    if not settings.oracle:
        return copy.deepcopy(model.network)
    changes = {"encoder": settings.oracle, "weights": "imagenet", "input_px": None, "task": "none", "segment": False}
    recipe = settings.model_copy(update=changes)
    return untrained_model("oracle", model.config.class_names, model.config.patch_size_pixels, recipe).network


class Objective(nn.Module):
    def __init__(self, model: Model, settings: TrainingSettings) -> None:
        super().__init__()
        self.network = model.network
        self._settings = settings
        self.miro: Miro | None = None
        self.freezes_norms = settings.freeze or (settings.miro and settings.weights != "random")
        if settings.miro:
            oracle = _oracle_for(model, settings)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(settings.seed)
                self.miro = Miro(model.network, oracle)
        self.requires_grad_()
        self.network.encoder.requires_grad_(not settings.freeze)

    def optimiser(self) -> torch.optim.Optimizer:
        settings = self._settings
        weights = [each for each in self.network.parameters() if each.requires_grad]
        rate = settings.learning_rate or self._usual_rate()
        optimiser = torch.optim.AdamW(weights, rate, weight_decay=_WEIGHT_DECAY[settings.optimiser], fused=True)
        if self.miro:
            optimiser.add_param_group(
                {"params": self.miro.parameters(), "lr": _VARIANCE_RATE * rate, "weight_decay": 0}
            )
        return optimiser

    def _usual_rate(self) -> float:
        if self.network.is_foreign and not self._settings.freeze:
            return 1e-4
        return 3e-4 if self._settings.miro else 1e-3

    def forward(self, images: Tensor, labels: Tensor | None, random: Generator) -> Losses:
        """With no labels it is pretraining. `images` may hold wider fields after each patch's three channels."""
        network = self.network
        weight = self._settings.task_weight
        absent = images.new_full((), torch.nan)
        self._set_training()
        if labels is None:
            secondary = secondary_loss(network, images, random)
            return Losses(secondary, absent, secondary)
        with recording(network, network.layers if self.miro else ()) as features:
            primary = primary_loss(network.labelled_logits(images[:, :3]), labels)
        total = primary
        secondary = absent
        if network.secondary_head and weight:
            # In eval mode, as at test time, the distorted views stay out of the batch-norm statistics.
            secondary = secondary_loss(network.eval(), images, random)
            total = (1 - weight) * primary + weight * secondary
        if self.miro:
            total = total + self._settings.miro_weight * self.miro(features, images[:, :3])
        return Losses(total, primary, secondary)

    def _set_training(self) -> None:
        self.network.train().encoder.train(not self._settings.freeze)
        if self.freezes_norms:
            for norm in self.network.batch_norms().values():
                norm.eval()
