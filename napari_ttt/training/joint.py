"""The thesis's joint training: (1 − λ)·cross entropy + λ·SimCLR on a shared encoder."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.inference.labelled import LabelledPatches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.config import ModelConfig, Normalize, NormalizeArguments, ToTensor
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.progress import Progress, Step
from napari_ttt.tasks import augment
from napari_ttt.tasks.simclr import simclr_loss, two_views
from napari_ttt.training.schedule import warm_cosine
from napari_ttt.training.settings import TrainingSettings

_AUGMENTATIONS = {"mild": augment.mild, "strong": augment.strong}
_WEIGHT_DECAY = 0.05


def untrained_network(data: LabelledPatches, settings: TrainingSettings) -> tuple[ModelConfig, Network]:
    with torch.random.fork_rng(devices=[]), explaining_invalid("These patches and settings"):
        torch.default_generator.manual_seed(settings.seed)
        encoder = create_encoder(settings.encoder, pretrained=settings.weights == "imagenet")
        config = ModelConfig(
            architecture=encoder.pretrained_cfg["architecture"],
            num_classes=len(data.classes),
            class_names=data.classes,
            patch_size_pixels=data.side_px,
            spacing_um_px=settings.mpp,
            transform=(
                ToTensor(),
                Normalize(arguments=NormalizeArguments.model_validate(encoder.pretrained_cfg)),
            ),
            encoder_stages=settings.stages,
            centre_pixels=settings.centre,
            secondary_task=None if settings.task == "none" else settings.task,
        )
        return config, Network(config, encoder)


def fit(
    network: Network, data: LabelledPatches, settings: TrainingSettings, runtime: Runtime, progress: Progress
) -> None:
    """Train in place, and leave the network on the CPU with weights that half precision holds exactly."""
    random = np.random.default_rng(settings.seed)
    network.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, weight_decay=_WEIGHT_DECAY)
    schedule = warm_cosine(optimiser, settings.steps)
    batches = stratified_batches(data.labels, settings.batch_size, random)
    for step, indices in enumerate(itertools.islice(batches, settings.steps), 1):
        images = _AUGMENTATIONS[settings.augment](data.patches.read(indices, runtime.device).float(), random)
        labels = torch.from_numpy(data.labels[indices]).to(runtime.device)
        views = two_views(images, random) if network.projection else None
        with runtime.repeatable():
            with runtime.autocast():
                loss = joint_loss(network, images, labels, views, settings.task_weight)
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()
        schedule.step()
        if not loss.isfinite():
            raise Error(f"The loss diverged at step {step}: lower the learning rate.")
        progress(Step("Training", step, settings.steps, loss.item()))
    network.cpu().eval().requires_grad_(False).zero_grad()
    for weights in (parameter for parameter in network.parameters() if parameter.ndim > 1):
        weights.copy_(weights.half())


def joint_loss(
    network: Network, images: torch.Tensor, labels: torch.Tensor, views: torch.Tensor | None, weight: float
) -> torch.Tensor:
    primary = functional.cross_entropy(network.train()(images), labels)
    if views is None:
        return primary
    # In eval mode, as at test time, the distorted views stay out of the batch-norm statistics.
    return (1 - weight) * primary + weight * simclr_loss(network.eval(), views)


def stratified_batches(labels: np.ndarray, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless batches that take the classes in turn, each class going through its patches shuffled."""

    def endless(indices: np.ndarray) -> Iterator[int]:
        while True:
            yield from random.permutation(indices)

    classes = itertools.cycle([endless(np.flatnonzero(labels == label)) for label in np.unique(labels)])
    while True:
        yield np.array([next(members) for members in itertools.islice(classes, size)])
