"""Training a CycleGAN between two unlabelled sets of tissue: least-squares, cycle and identity losses."""

import copy
import hashlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.reference import sample_colours
from napari_ttt.models.translator import StainGenerator, Translator
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.tasks.augment import flip, random_crops
from napari_ttt.training.batches import StratifiedBatches
from napari_ttt.training.checkpoint import Checkpoint, moments_of, restore_moments
from napari_ttt.training.digest import DataDigest, content_digest

CROP_PX = 64
_MIN_PATCHES = 8
_COLOUR_PATCHES, _COLOUR_COUNT = 256, 8192
_CHECKS = 10


class CycleGanSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mpp: float = Field(
        gt=0, lt=1000, description="the model's µm per pixel: of the patches, or at which to read slides"
    )
    steps: int = Field(15_000, ge=1, description="optimiser steps")
    batch_size: int = Field(8, ge=1, le=1024, description="crops of each stain a step")
    learning_rate: float = Field(2e-4, gt=0, description="Adam's, which falls to 0 over the second half")
    cycle_weight: float = Field(10, ge=0, description="of the loss on a crop translated there and back")
    identity_weight: float = Field(5, ge=0, description="of the loss on a crop that already has the wanted stain")
    seed: int = Field(0, ge=0, description="seed of the first weights and the crops")


class Losses(NamedTuple):
    adversarial: Tensor
    cycle: Tensor
    identity: Tensor
    critics: Tensor


class CycleGan(nn.Module):
    """Each pair is the source's and then the target's."""

    def __init__(self) -> None:
        super().__init__()
        self.generators, self.critics = (
            nn.ModuleList([StainGenerator(), StainGenerator()]),
            nn.ModuleList([_critic(), _critic()]),
        )

    def forward(self, real: list[Tensor]) -> Losses:
        """Only the last loss trains the critics, and it trains nothing else."""
        generators, critics = ([*each] for each in (self.generators, self.critics))
        parts = []
        for own, other in ((0, 1), (1, 0)):
            fake, same = generators[own].translate(torch.cat([real[other], real[own]])).chunk(2)
            back = generators[other].translate(fake)
            frozen = {name: weights.detach() for name, weights in critics[own].named_parameters()}
            fooled = torch.func.functional_call(critics[own], frozen, fake).float()
            on_real, on_fake = critics[own](torch.cat([real[own], fake.detach()])).float().chunk(2)
            judged = ((on_real - 1).square().mean() + on_fake.square().mean()) / 2
            gaps = functional.l1_loss(back, real[other]), functional.l1_loss(same, real[own])
            parts.append(torch.stack([(fooled - 1).square().mean(), *gaps, judged]))
        return Losses(*(parts[0] + parts[1]))


def _critic() -> nn.Module:
    """A PatchGAN that sees 38 px. Instance norm would hide from it the colours that it must judge."""
    widths, layers = (3, 16, 32, 64), list[nn.Module]()
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 3))


@explaining_out_of_memory()
def train_cyclegan(
    source: Patches,
    target: Patches,
    settings: CycleGanSettings,
    runtime: Runtime,
    progress: Progress = silent,
    *,
    checkpoints: Path | None = None,
    on_check: Callable[[int, Translator], None] = lambda *_: None,
) -> Translator:
    """It goes on from any checkpoint of the same run in `checkpoints`. `on_check` is called ten times."""
    if min(len(source), len(target)) < _MIN_PATCHES:
        raise Error(
            f"A translator takes at least {_MIN_PATCHES} patches of each stain, and better thousands: add tissue."
        )
    colours = [colours_of(each) for each in (source, target)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        gan = CycleGan().to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, done = torch.optim.Adam(gan.parameters(), settings.learning_rate, (0.5, 0.999), fused=True), 0
    digest = DataDigest(hashlib.sha256(np.stack(colours).tobytes()).hexdigest(), content_digest([source, target]))
    checkpoint = Checkpoint(checkpoints, settings.model_dump(), digest) if checkpoints else None
    if checkpoint and (saved := checkpoint.load()):
        gan.load_state_dict(saved[0]["weights"])
        restore_moments(optimiser, saved[0]["moments"])
        done = saved[1]["step"]

    def translator() -> Translator:
        to_source, to_target = copy.deepcopy(gan.generators).cpu().requires_grad_(False)
        return Translator("", settings.mpp, to_source, to_target, *colours)

    steps, checks = range(done, settings.steps), np.linspace(0, settings.steps, _CHECKS + 1).round()
    streams = (
        StratifiedBatches(np.zeros(len(each)), settings.batch_size, settings.seed).read(each, steps, runtime.device)
        for each in (source, target)
    )
    for (step, _, ours), (_, _, theirs) in zip(*streams, strict=True):
        random = np.random.default_rng([settings.seed, 1, step])
        real = [
            flip(random_crops(each, CROP_PX, random), random) / 127.5 - 1
            for each in (ours[: len(theirs)], theirs[: len(ours)])
        ]  # damaged tiles may shorten one
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(1, 2 * (1 - step / settings.steps))
        with runtime.repeatable():
            with runtime.autocast():
                losses = gan(real)
            total = (
                losses.adversarial + settings.cycle_weight * losses.cycle + settings.identity_weight * losses.identity
            )
            optimiser.zero_grad()
            (total + losses.critics).backward()
        optimiser.step()
        if not np.isfinite(loss := total.item()):
            raise Error(f"The loss diverged at step {step + 1}: lower the learning rate.")
        if step + 1 in checks:
            on_check(step + 1, translator())
            if checkpoint:
                checkpoint.save({"weights": gan.state_dict(), "moments": moments_of(optimiser)}, {"step": step + 1})
        progress(ProgressUpdate("Training the translator", step + 1, settings.steps, loss))
    return translator()


def colours_of(patches: Patches) -> np.ndarray:
    pixels = load_pixels(patches.subset(patches.sample_indices(_COLOUR_PATCHES, seed=0)), torch.device("cpu"))
    return sample_colours(pixels.numpy(), np.random.default_rng(0), _COLOUR_COUNT)
