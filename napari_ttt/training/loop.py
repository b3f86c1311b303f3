"""The training loop: optional pretraining, then joint training, with validation and checkpoints."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from napari_ttt.data.fields import Fields
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.masked import UNLABELLED, MaskedPatches
from napari_ttt.data.patches import Patches
from napari_ttt.errors import Error
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.random_stream import own_random_stream
from napari_ttt.progress import Progress, ProgressUpdate
from napari_ttt.tasks.augment import AUGMENTATIONS
from napari_ttt.tasks.secondary import secondary_loss
from napari_ttt.training.batches import StratifiedBatches, augment_alike
from napari_ttt.training.checkpoint import Checkpoint, TensorGroups, moments_of, restore_moments
from napari_ttt.training.objective import Objective, primary_loss
from napari_ttt.training.schedule import set_rate
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.training.swad import Swad

_NORM_BATCHES = 500


class HistoryEntry(NamedTuple):
    """The mean losses since the entry before, and those on the validation patches. One not computed is NaN."""

    step: int
    is_pretraining: bool
    primary: float
    secondary: float
    validation_primary: float
    validation_secondary: float
    validation_accuracy: float


def best_entry(history: list[HistoryEntry]) -> HistoryEntry:
    """Find the earliest entry with the lowest validation loss of the primary task."""
    entries = (entry for entry in history if not entry.is_pretraining)
    return min(entries, key=lambda entry: np.nan_to_num(entry.validation_primary, nan=np.inf))


class Trainer:
    """It trains the model's network in place."""

    def __init__(
        self,
        model: Model,
        data: Dataset,
        validation: Dataset | None,
        settings: TrainingSettings,
        runtime: Runtime,
    ) -> None:
        self._data = data
        self._validation = validation
        self._settings = settings
        self._runtime = runtime
        self._network = model.network
        self._batches = StratifiedBatches(data.labels, settings.batch_size, settings.seed)
        self._source(data, runs_secondary_task=True)  # fails now where RSP has no slides
        self._objective = Objective(model, settings).to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = self._objective.optimiser()
        self._swad = Swad() if settings.swad else None
        self._best_weights: dict[str, Tensor] = {}
        self.history: list[HistoryEntry] = []

    def run(
        self,
        progress: Progress,
        checkpoint: Checkpoint | None = None,
        on_validation: Callable[[list[HistoryEntry]], None] = lambda _: None,
    ) -> str:
        """Train, leave the network on the CPU, and say in a sentence which weights it has."""
        saved = checkpoint.load() if checkpoint else None
        if saved:
            self._restore(*saved)
        pretraining = range(self._settings.pretrain_steps)
        joint_training = range(pretraining.stop, pretraining.stop + self._settings.steps)
        for steps, is_pretraining in ((pretraining, True), (joint_training, False)):
            for entry in self._run_phase(steps, is_pretraining, progress):
                self._record(entry)
                if checkpoint:
                    checkpoint.save(self._state(), {"history": self.history})
                on_validation(self.history)
        return self._finish(progress)

    def _run_phase(self, steps: range, is_pretraining: bool, progress: Progress) -> Iterator[HistoryEntry]:
        """Take those of the steps that remain, and yield an entry at each validation."""
        settings = self._settings
        resumed_at = self.history[-1].step if self.history else 0
        if resumed_at == steps.start:  # each phase starts with a fresh optimiser
            self._optimiser.state.clear()
        remaining = range(max(resumed_at, steps.start), steps.stop)
        source = self._source(self._data, runs_secondary_task=is_pretraining or settings.task_weight > 0)
        field_count = len(source.magnifications) if isinstance(source, Fields) else 1
        losses = []
        for step, indices, pixels in self._batches.read(source, remaining, self._runtime.device):
            if self._swad and self._swad.has_left_the_valley:
                return
            set_rate(self._optimiser, settings.schedule, step - steps.start, len(steps))
            total, primary, secondary = self._step(step, indices, pixels, field_count, is_pretraining)
            losses.append((primary, secondary))
            done = step + 1 - steps.start
            progress(ProgressUpdate("Pretraining" if is_pretraining else "Training", done, len(steps), total))
            if done % settings.validate_every == 0 or done == len(steps):
                yield HistoryEntry(step + 1, is_pretraining, *np.mean(losses, 0).tolist(), *self._validate())
                losses.clear()

    def _source(self, data: Dataset, runs_secondary_task: bool) -> Patches:
        if data.masks is not None:
            return MaskedPatches(data.patches, data.masks)
        if self._settings.task == "rsp" and runs_secondary_task:
            return Fields.around(data.patches)
        return data.patches

    def _step(
        self, step: int, indices: np.ndarray, pixels: Tensor, field_count: int, is_pretraining: bool
    ) -> list[float]:
        """Take one optimiser step, and give its total, primary and secondary loss."""
        random = np.random.default_rng([self._settings.seed, 1, step])
        device = self._runtime.device
        augmented = augment_alike(AUGMENTATIONS[self._settings.augment], pixels, field_count, random)
        images, targets = _images_and_targets(self._data, indices, augmented)
        dropout_seed = int(random.integers(2**63))
        with own_random_stream(dropout_seed, device), self._runtime.repeatable():
            with self._runtime.autocast():
                losses = self._objective(images, None if is_pretraining else targets, random)
            self._optimiser.zero_grad()
            losses.total.backward()
        self._optimiser.step()
        if self._swad and not is_pretraining:
            self._swad.add_step(torch.cat([weights.detach().flatten() for weights in self._trained_weights()]))
        values = torch.stack(list(losses)).tolist()
        if not np.isfinite(values[0]):
            raise Error(f"The loss diverged at step {step + 1}: lower the learning rate.")
        return values

    @torch.no_grad()
    def _validate(self) -> list[float]:
        """Give the primary loss, the secondary loss and the accuracy, on the same balanced batches each time."""
        network = self._network.eval()
        data = self._validation
        if data is None:
            return [np.nan] * 3
        batches = StratifiedBatches(data.labels, self._settings.batch_size, seed=0)
        source = self._source(data, runs_secondary_task=True)
        random = np.random.default_rng(0)
        results = []
        for _, indices, pixels in batches.read(source, range(self._settings.validation_steps), self._runtime.device):
            images, targets = _images_and_targets(data, indices, pixels)
            with self._runtime.repeatable(), self._runtime.autocast():
                logits = network.labelled_logits(images[:, :3]).float()
                secondary = secondary_loss(network, images, random).item() if network.secondary_head else np.nan
            is_right = (logits.argmax(1) == targets)[targets != UNLABELLED]
            results.append((primary_loss(logits, targets).item(), secondary, is_right.float().mean().item()))
        return np.mean(results, 0).tolist()

    def _record(self, entry: HistoryEntry) -> None:
        self.history.append(entry)
        if entry.is_pretraining:
            return
        if self._swad:
            self._swad.end_segment(entry.validation_primary)
        elif self._settings.keep == "best" and best_entry(self.history) is entry:
            self._best_weights = {name: tensor.cpu().clone() for name, tensor in self._network.state_dict().items()}

    @torch.no_grad()
    def _finish(self, progress: Progress) -> str:
        if self._swad:
            self._take_average(self._swad, progress)
            count = max(1, self._swad.segments)
            note = f"The weights are SWAD's mean of {count} segments, chosen by the validation loss."
        elif self._best_weights:
            self._network.load_state_dict(self._best_weights)
            note = f"The weights are those of step {best_entry(self.history).step}, chosen by the validation loss."
        else:
            note = "The last step's weights are kept, so no score chose them."
        for weights in self._trained_weights():
            if weights.ndim > 1:
                weights.copy_(weights.half())  # halves the file
        self._network.cpu().eval().requires_grad_(False).zero_grad()
        return note

    def _take_average(self, swad: Swad, progress: Progress) -> None:
        trained = self._trained_weights()
        averages = swad.average.split([weights.numel() for weights in trained])
        for weights, average in zip(trained, averages, strict=True):
            weights.copy_(average.view(weights.shape))
        if not self._objective.freezes_norms:
            self._recompute_norms(progress)

    def _recompute_norms(self, progress: Progress) -> None:
        count = min(_NORM_BATCHES, self._settings.steps)
        random = np.random.default_rng(self._settings.seed)
        augment = AUGMENTATIONS[self._settings.augment]

        def batches() -> Iterator[Tensor]:
            for step, _, pixels in self._batches.read(self._data.patches, range(count), self._runtime.device):
                progress(ProgressUpdate("Averaging", step + 1, count))
                yield augment(pixels.float(), random)

        with self._runtime.repeatable(), self._runtime.autocast():
            update_bn(batches(), self._network)

    def _trained_weights(self) -> list[Tensor]:
        return [weights for weights in self._network.parameters() if weights.requires_grad]

    def _state(self) -> TensorGroups:
        return {
            "weights": self._objective.state_dict(),
            "moments": moments_of(self._optimiser),
            "best": self._best_weights,
            "swad": self._swad.state_dict() if self._swad else {},
        }

    def _restore(self, groups: TensorGroups, record: dict) -> None:
        self._objective.load_state_dict(groups["weights"])
        restore_moments(self._optimiser, groups["moments"])
        self._best_weights = groups.get("best", {})
        self.history = [HistoryEntry(*values) for values in record["history"]]
        if self._swad:
            self._swad.load_state_dict(groups["swad"])


def _images_and_targets(data: Dataset, indices: np.ndarray, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The targets are a class for each image or, where the data have masks, for each pixel."""
    if data.masks is not None:
        return MaskedPatches.separate(pixels)
    return pixels, torch.from_numpy(data.labels[indices]).to(pixels.device)
