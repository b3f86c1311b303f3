"""Training a CycleGAN between two unlabelled sets of tissue: least-squares, cycle and identity losses."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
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
from napari_ttt.training.settings import TranslatorSettings

CROP_PX = 64
_MIN_PATCHES = 8
_COLOUR_PATCHES = 256
_COLOUR_COUNT = 8192
_SNAPSHOT_COUNT = 10
_CRITIC_WIDTHS = (3, 16, 32, 64)


class TranslationLosses(NamedTuple):
    adversarial: Tensor
    cycle: Tensor
    identity: Tensor
    critics: Tensor


class TranslationNetworks(nn.Module):
    """A CycleGAN's generators and critics. In each pair, the first makes or judges the source's stain."""

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.ModuleList([StainGenerator(), StainGenerator()])
        self.critics = nn.ModuleList([_critic(), _critic()])

    def forward(self, real: list[Tensor]) -> TranslationLosses:
        """Only the last loss trains the critics, and it trains nothing else."""
        to_source = self._losses_toward(real, own=0, other=1)
        to_target = self._losses_toward(real, own=1, other=0)
        return TranslationLosses(*(to_source + to_target))

    def _losses_toward(self, real: list[Tensor], own: int, other: int) -> Tensor:
        generators = [*self.generators]
        critic = self.critics[own]
        fake, unchanged = generators[own].translate(torch.cat([real[other], real[own]])).chunk(2)
        restored = generators[other].translate(fake)
        frozen = {name: weights.detach() for name, weights in critic.named_parameters()}
        frozen_on_fake = torch.func.functional_call(critic, frozen, fake).float()
        on_real, on_fake = critic(torch.cat([real[own], fake.detach()])).float().chunk(2)
        critic_loss = ((on_real - 1).square().mean() + on_fake.square().mean()) / 2
        cycle_loss = functional.l1_loss(restored, real[other])
        identity_loss = functional.l1_loss(unchanged, real[own])
        adversarial_loss = (frozen_on_fake - 1).square().mean()
        return torch.stack([adversarial_loss, cycle_loss, identity_loss, critic_loss])

    def as_translator(self, mpp: float, colours: list[np.ndarray]) -> Translator:
        to_source, to_target = copy.deepcopy(self.generators).cpu().requires_grad_(False)
        assert isinstance(to_source, StainGenerator) and isinstance(to_target, StainGenerator)
        return Translator("", mpp, to_source, to_target, *colours)


def _critic() -> nn.Module:
    """Build a PatchGAN that sees 38 px. Instance norm would hide from it the colours that it must judge."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(_CRITIC_WIDTHS):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(_CRITIC_WIDTHS[-1], 1, 3))


@explaining_out_of_memory()
def fit_translator(
    source: Patches,
    target: Patches,
    settings: TranslatorSettings,
    runtime: Runtime,
    progress: Progress = silent,
    *,
    checkpoints: Path | None = None,
    on_snapshot: Callable[[int, Translator], None] = lambda *_: None,
) -> Translator:
    """It goes on from any checkpoint of the same run in `checkpoints`. `on_snapshot` is called ten times."""
    if min(len(source), len(target)) < _MIN_PATCHES:
        raise Error(
            f"A translator takes at least {_MIN_PATCHES} patches of each stain, and better thousands: add tissue."
        )
    colours = [colours_of(source), colours_of(target)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        networks = TranslationNetworks().to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(networks.parameters(), settings.learning_rate, (0.5, 0.999), fused=True)
    digest = DataDigest(hashlib.sha256(np.stack(colours).tobytes()).hexdigest(), content_digest([source, target]))
    checkpoint = Checkpoint(checkpoints, settings.model_dump(), digest) if checkpoints else None
    saved = checkpoint.load() if checkpoint else None
    resumed_at = 0
    if saved:
        groups, record = saved
        networks.load_state_dict(groups["weights"])
        restore_moments(optimiser, groups["moments"])
        resumed_at = record["step"]
    snapshot_steps = np.linspace(0, settings.steps, _SNAPSHOT_COUNT + 1).round()
    for step, real in _crop_batches(source, target, range(resumed_at, settings.steps), settings, runtime.device):
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(1, 2 * (1 - step / settings.steps))
        loss = _take_step(networks, optimiser, real, settings, runtime)
        done = step + 1
        if not np.isfinite(loss):
            raise Error(f"The loss diverged at step {done}: lower the learning rate.")
        if done in snapshot_steps:
            on_snapshot(done, networks.as_translator(settings.mpp, colours))
            if checkpoint:
                checkpoint.save({"weights": networks.state_dict(), "moments": moments_of(optimiser)}, {"step": done})
        progress(ProgressUpdate("Training the translator", done, settings.steps, loss))
    return networks.as_translator(settings.mpp, colours)


def _crop_batches(
    source: Patches, target: Patches, steps: range, settings: TranslatorSettings, device: torch.device
) -> Iterator[tuple[int, list[Tensor]]]:
    """Yield each step with its crops of both stains, from −1 to 1."""
    streams = [
        StratifiedBatches(np.zeros(len(stain)), settings.batch_size, settings.seed).read(stain, steps, device)
        for stain in (source, target)
    ]
    for (step, _, source_pixels), (_, _, target_pixels) in zip(*streams, strict=True):
        random = np.random.default_rng([settings.seed, 1, step])
        count = min(len(source_pixels), len(target_pixels))  # damaged tiles may shorten one
        crops = [flip(random_crops(each[:count], CROP_PX, random), random) for each in (source_pixels, target_pixels)]
        yield step, [each / 127.5 - 1 for each in crops]


def _take_step(
    networks: TranslationNetworks,
    optimiser: torch.optim.Optimizer,
    real: list[Tensor],
    settings: TranslatorSettings,
    runtime: Runtime,
) -> float:
    """Train the generators and the critics once, and give the generators' loss."""
    with runtime.repeatable():
        with runtime.autocast():
            losses = networks(real)
        loss = losses.adversarial + settings.cycle_weight * losses.cycle + settings.identity_weight * losses.identity
        optimiser.zero_grad()
        (loss + losses.critics).backward()
    optimiser.step()
    return loss.item()


def colours_of(patches: Patches) -> np.ndarray:
    """Sample single pixels of the tissue, by which its stain is recognised."""
    pixels = load_pixels(patches.subset(patches.sample_indices(_COLOUR_PATCHES, seed=0)), torch.device("cpu"))
    return sample_colours(pixels.numpy(), np.random.default_rng(0), _COLOUR_COUNT)
