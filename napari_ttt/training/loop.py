"""The training loop: optional pretraining, then joint training, with validation and checkpoints."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from napari_ttt.data.fields import Fields
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.masked import UNLABELLED
from napari_ttt.data.patches import Patches
from napari_ttt.errors import Error
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate
from napari_ttt.tasks.augment import AUGMENTATIONS
from napari_ttt.tasks.secondary import secondary_loss
from napari_ttt.training.batches import StratifiedBatches, augment_alike
from napari_ttt.training.checkpoint import Checkpoint, moments_of, restore_moments
from napari_ttt.training.objective import Objective, primary_loss
from napari_ttt.training.schedule import set_rate
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.training.swad import Swad

_NORM_BATCHES = 500


class Check(NamedTuple):
    """Mean losses since the check before, and on the validation patches. NaN where one is not computed."""

    step: int
    is_pretraining: bool
    primary: float
    secondary: float
    validation_primary: float
    validation_secondary: float
    validation_accuracy: float


class Trainer:
    """Trains the model's network in place."""

    def __init__(
        self,
        model: Model,
        data: Dataset,
        validation: Dataset | None,
        settings: TrainingSettings,
        runtime: Runtime,
    ) -> None:
        self._data, self._validation, self._settings, self._runtime = data, validation, settings, runtime
        self._network, self._batches = model.network, StratifiedBatches(data.labels, settings.batch_size, settings.seed)
        self._source(data, is_needed=True)  # fails now where RSP has no slides
        self._objective = Objective(model, settings).to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = self._objective.optimiser()
        self._swad = Swad() if settings.swad else None
        self._best: dict[str, Tensor] = {}
        self.history: list[Check] = []

    def run(
        self,
        progress: Progress,
        checkpoint: Checkpoint | None = None,
        on_check: Callable[[list[Check]], None] = lambda _: None,
    ) -> str:
        """Leaves the network on the CPU. Returns which weights it has."""
        settings, start = self._settings, self._settings.pretrain_steps
        if checkpoint and (saved := checkpoint.load()):
            self._restore(*saved)
        for first, count in ((0, start), (start, settings.steps)):
            done, is_pretraining = self.history[-1].step if self.history else 0, first < start
            if done == first:
                self._optimiser.state.clear()
            patches, losses = self._source(self._data, is_pretraining or settings.task_weight > 0), []
            for step, indices, pixels in self._batches.read(
                patches, range(max(done, first), first + count), self._runtime.device
            ):
                if self._swad and self._swad.has_left_the_valley:
                    break
                set_rate(self._optimiser, settings.schedule, step - first, count)
                losses.append(self._step(step, pixels, None if is_pretraining else self._data.labels[indices]))
                progress(
                    ProgressUpdate(
                        "Pretraining" if is_pretraining else "Training", step + 1 - first, count, losses[-1][0]
                    )
                )
                if (step + 1 - first) % settings.validate_every == 0 or step + 1 == first + count:
                    self._check(Check(step + 1, is_pretraining, *np.mean(losses, 0)[1:].tolist(), *self._validate()))
                    losses.clear()
                    if checkpoint:
                        checkpoint.save(self._state(), {"history": self.history})
                    on_check(self.history)
        return self._finish(progress)

    def _source(self, data: Dataset, is_needed: bool) -> Patches:
        if data.masks is not None:
            return Fields((data.patches, data.masks))
        return Fields.around(data.patches) if self._settings.task == "rsp" and is_needed else data.patches

    def _step(self, step: int, pixels: Tensor, labels: np.ndarray | None) -> list[float]:
        random, device = np.random.default_rng([self._settings.seed, 1, step]), self._runtime.device
        images = augment_alike(AUGMENTATIONS[self._settings.augment], pixels, random)
        with torch.random.fork_rng([device] if device.type == "cuda" else []), self._runtime.repeatable():
            torch.manual_seed(random.integers(2**63))  # for dropout
            with self._runtime.autocast():
                losses = self._objective(*_with_targets(images, labels), random)
            self._optimiser.zero_grad()
            losses.total.backward()
        self._optimiser.step()
        if self._swad and labels is not None:
            self._swad.add_step(torch.cat([weights.detach().flatten() for weights in self._trained()]))
        values = torch.stack(list(losses)).tolist()
        if not np.isfinite(values[0]):
            raise Error(f"The loss diverged at step {step + 1}: lower the learning rate.")
        return values

    @torch.no_grad()
    def _validate(self) -> list[float]:
        """On the same balanced batches each time."""
        data, settings, network, found = self._validation, self._settings, self._network.eval(), []
        if data is None:
            return [np.nan] * 3
        batches, random = StratifiedBatches(data.labels, settings.batch_size, 0), np.random.default_rng(0)
        for _, indices, pixels in batches.read(
            self._source(data, True), range(settings.validation_steps), self._runtime.device
        ):
            pixels, labels = _with_targets(pixels, data.labels[indices])
            assert labels is not None
            with self._runtime.repeatable(), self._runtime.autocast():
                logits = network.labelled_logits(pixels[:, :3]).float()
                secondary = secondary_loss(network, pixels, random).item() if network.secondary_head else np.nan
            found.append(
                (
                    primary_loss(logits, labels).item(),
                    secondary,
                    (logits.argmax(1) == labels)[labels != UNLABELLED].float().mean().item(),
                )
            )
        return np.mean(found, 0).tolist()

    def _check(self, check: Check) -> None:
        self.history.append(check)
        if check.is_pretraining:
            return
        if self._swad:
            self._swad.end_segment(check.validation_primary)
        elif self._settings.keep == "best" and best_check(self.history) is check:
            self._best = {name: tensor.cpu().clone() for name, tensor in self._network.state_dict().items()}

    @torch.no_grad()
    def _finish(self, progress: Progress) -> str:
        network, kept = self._network, "The last step's weights are kept, so no score chose them."
        if self._swad:
            sizes = [weights.numel() for weights in self._trained()]
            for weights, part in zip(self._trained(), self._swad.average.split(sizes), strict=True):
                weights.copy_(part.view(weights.shape))
            if not self._objective.freezes_norms:
                self._recompute_norms(progress)
            count = max(1, self._swad.segments)
            kept = f"The weights are SWAD's mean of {count} segments, chosen by the validation loss."
        elif self._best:
            network.load_state_dict(self._best)
            kept = f"The weights are those of step {best_check(self.history).step}, chosen by the validation loss."
        for weights in (each for each in self._trained() if each.ndim > 1):
            weights.copy_(weights.half())  # halves the file
        network.cpu().eval().requires_grad_(False).zero_grad()
        return kept

    def _recompute_norms(self, progress: Progress) -> None:
        count, random = min(_NORM_BATCHES, self._settings.steps), np.random.default_rng(self._settings.seed)
        augment = AUGMENTATIONS[self._settings.augment]

        def batches() -> Iterator[Tensor]:
            for step, _, pixels in self._batches.read(self._data.patches, range(count), self._runtime.device):
                progress(ProgressUpdate("Averaging", step + 1, count))
                yield augment(pixels.float(), random)

        with self._runtime.repeatable(), self._runtime.autocast():
            update_bn(batches(), self._network)

    def _trained(self) -> list[Tensor]:
        return [weights for weights in self._network.parameters() if weights.requires_grad]

    def _state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "weights": self._objective.state_dict(),
            "moments": moments_of(self._optimiser),
            "best": self._best,
            "swad": self._swad.state_dict() if self._swad else {},
        }

    def _restore(self, groups: dict[str, dict[str, Tensor]], facts: dict) -> None:
        self._objective.load_state_dict(groups["weights"])
        restore_moments(self._optimiser, groups["moments"])
        self._best, self.history = groups.get("best", {}), [Check(*each) for each in facts["history"]]
        if self._swad:
            self._swad.load_state_dict(groups["swad"])


def _with_targets(images: Tensor, labels: np.ndarray | None) -> tuple[Tensor, Tensor | None]:
    """The images without any mask, and a class for each of them or of their pixels. None while pretraining."""
    if images.shape[1] == 4:
        return images[:, :3], None if labels is None else images[:, 3].long()
    return images, None if labels is None else torch.from_numpy(labels).to(images.device)


def best_check(history: list[Check]) -> Check:
    """The earliest with the lowest validation loss of the primary task."""
    checks = (check for check in history if not check.is_pretraining)
    return min(checks, key=lambda check: np.nan_to_num(check.validation_primary, nan=np.inf))
