"""A CycleGAN's two generators (Zhu et al. 2017), and their folder."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy.stats import wasserstein_distance
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.models.colour import ColourTransform
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.models.sharing import sha256_of
from napari_ttt.models.sidecars import reading_sidecar, require_readable_version, write_sidecar

TRANSLATOR_FILE = "translator.safetensors"
_WIDTH = 32
_BLOCKS = 3
_SAME_SCALE = 0.1
_MAX_STAIN_GAP = 0.05  # one slide of a varied training set lies up to 0.048 from the rest
_STAINED_DENSITY = 0.3


class StainGenerator(ColourTransform):
    """It has no normalisation layers, so a pixel depends on its surroundings alone, and never on its patch or batch."""

    reach_px = 20

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _WIDTH // 2, 3, padding=1)
        self.down = nn.Conv2d(_WIDTH // 2, _WIDTH, 3, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1))
            for _ in range(_BLOCKS)
        )
        self.up = nn.Conv2d(_WIDTH, _WIDTH // 2, 3, padding=1)
        self.last = nn.Conv2d(_WIDTH // 2, 3, 3, padding=1)
        for weights in self.last.parameters():  # it starts by changing nothing
            nn.init.zeros_(weights)

    def translate(self, images: Tensor) -> Tensor:
        """Its input is from −1 to 1, and its output is not clipped."""
        fine = self.stem(images.contiguous(memory_format=torch.channels_last)).relu()
        coarse = self.down(fine).relu()
        for block in self.blocks:
            coarse = coarse + block(coarse)
        risen = functional.interpolate(self.up(coarse), scale_factor=2)[..., : fine.shape[2], : fine.shape[3]]
        return images + self.last((fine + risen).relu())

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            colours = (self.translate(pixels / 127.5 - 1) * 127.5 + 127.5).clamp(0, 255)
        return colours * pixels.bool().any(1, keepdim=True)  # pure black is a blacked-out border, not stain


@dataclass(frozen=True, eq=False)
class Translator:
    """The source is the stain that a model knows, and the target is the new one."""

    name: str
    spacing_um_px: float
    to_source: StainGenerator = field(repr=False)
    to_target: StainGenerator = field(repr=False)
    # Single pixels of each, in no order: (n, 3) uint8.
    source_colours: np.ndarray = field(repr=False)
    target_colours: np.ndarray = field(repr=False)

    @property
    def fingerprint(self) -> str:
        return sha256_of(self.to_source.parameters())

    def require_fit(self, spacing_um_px: float, colours: np.ndarray | None, whose: str) -> None:
        """`colours` are single pixels of the tissue that it should have been trained to imitate."""
        if abs(np.log(spacing_um_px / self.spacing_um_px)) > _SAME_SCALE:
            raise Error(
                f"The translator {self.name} was trained at {self.spacing_um_px:.3g} µm/px and {whose} is at "
                f"{spacing_um_px:.3g}: train one with --mpp {spacing_um_px:.3g}."
            )
        if colours is None:
            return
        to_source, to_target = (stain_gap(colours, each) for each in (self.source_colours, self.target_colours))
        if to_target < min(to_source / 2, _MAX_STAIN_GAP):
            raise Error(f"The translator {self.name} leads away from the stain of {whose}: swap --source and --target.")
        if to_source > _MAX_STAIN_GAP:
            raise Error(
                f"The translator {self.name} was trained toward another stain than that of {whose}: "
                "train one whose --source is tissue like the training data."
            )


def stain_gap(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between the hues of the stained pixels, which depend less on the tissue than darkness does."""

    def hues(colours: np.ndarray) -> np.ndarray:
        optical_density = -np.log((colours + 1.0) / 256)
        total = optical_density.sum(1, keepdims=True)
        is_stained = total[:, 0] >= min(3 * _STAINED_DENSITY, np.median(total))
        return (optical_density / total.clip(min=1e-3))[is_stained].T

    return float(np.mean([wasserstein_distance(*pair) for pair in zip(hues(first), hues(second), strict=True)]))


def write_translator(folder: Path, translator: Translator) -> None:
    generators = nn.ModuleDict({"to_source": translator.to_source, "to_target": translator.to_target})
    colours = {"source_colours": translator.source_colours, "target_colours": translator.target_colours}
    header = json.dumps({"format_version": FORMAT_VERSION, "spacing_um_px": translator.spacing_um_px})
    write_sidecar(folder / TRANSLATOR_FILE, {**generators.state_dict(), **colours}, {"facts": header})


def load_translator(folder: Path) -> Translator:
    folder = folder.expanduser()
    path = folder if folder.name == TRANSLATOR_FILE else folder / TRANSLATOR_FILE
    if not path.is_file():
        raise Error(f"There is no translator in {folder}: give a folder that napari-ttt cyclegan made.")
    with torch.random.fork_rng(devices=[]):
        to_source = StainGenerator().requires_grad_(False)
        to_target = StainGenerator().requires_grad_(False)
    with reading_sidecar(path) as (tensors, metadata):
        header = json.loads(metadata["facts"])
        require_readable_version(path, header["format_version"])
        colours = [tensors.pop(name).numpy() for name in ("source_colours", "target_colours")]
        nn.ModuleDict({"to_source": to_source, "to_target": to_target}).load_state_dict(tensors)
        return Translator(path.resolve().parent.name, float(header["spacing_um_px"]), to_source, to_target, *colours)
