"""Batched augmentations of (n, 3, side, side) float RGB from 0 to 255.

Each image gets its own draw. Draws come from a numpy generator, so a seed means the same on every device.
A fourth channel is a mask: it moves with its image, and keeps its values.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.tasks.tensors import to_device_of

_LUMA = np.array([0.299, 0.587, 0.114])
# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001), one a column.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]).T


def _on_colours(change: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(change)
    def sparing_masks(images: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        changed = change(images[:, :3], *arguments, **keywords)
        return changed if images.shape[1] == 3 else torch.cat([changed, images[:, 3:]], 1)

    return sparing_masks


def mild(images: Tensor, random: Generator) -> Tensor:
    """The thesis's augmentation of the primary task: flips and a little colour jitter."""
    return jitter_colour(flip(images, random), random, strength=0.1, hue=0.02)


def stain(images: Tensor, random: Generator) -> Tensor:
    return mild(jitter_stains(images, random, 0.25), random)


def photograph(images: Tensor, random: Generator) -> Tensor:
    """DGM-DR's kinds of change, for images that are not stained tissue."""
    images = warp(images, random, min_area=0.7, max_angle=np.pi)
    return vary_sharpness(jitter_colour(images, random, strength=0.3, hue=0.1, grey_chance=0.2), random)


def strong(images: Tensor, random: Generator) -> Tensor:
    """The augmentation for a model that should hold up across stains and scanners."""
    images = warp(images, random, min_area=0.7, max_angle=np.pi)
    images = jitter_colour(jitter_stains(images, random, 0.25), random, strength=0.25, hue=0.05)
    return vary_sharpness(images, random)


AUGMENTATIONS = {each.__name__: each for each in (mild, stain, strong, photograph)}


def simclr_view(images: Tensor, random: Generator) -> Tensor:
    """The thesis's five: any rotation, flips, a resized crop, strong colour jitter and random greyscale."""
    images = warp(images, random, min_area=0.3, max_angle=np.pi)
    return jitter_colour(images, random, strength=0.4, hue=0.1, grey_chance=0.2)


def random_crops(images: Tensor, side_px: int, random: Generator) -> Tensor:
    room = images.shape[-1] - side_px
    if room < 0:
        raise Error(
            f"This takes patches of at least {side_px} px and these are {images.shape[-1]} px: use larger ones."
        )
    corners = random.integers(room + 1, size=(len(images), 2))
    return torch.stack(
        [each[:, y : y + side_px, x : x + side_px] for each, (x, y) in zip(images, corners, strict=True)]
    )


def flip(images: Tensor, random: Generator) -> Tensor:
    """Apply one of the square's eight symmetries."""
    across, down, diagonal = to_device_of(images, random.integers(2, size=(3, len(images), 1, 1, 1))).bool()
    images = torch.where(across, images.flip(3), images)
    images = torch.where(down, images.flip(2), images)
    return torch.where(diagonal, images.transpose(2, 3), images)


def warp(images: Tensor, random: Generator, min_area: float, max_angle: float) -> Tensor:
    """Rotate, mirror and crop in a single resampling."""
    count = len(images)
    scale = np.sqrt(random.uniform(min_area, 1, count))
    angle = random.uniform(-max_angle, max_angle, count)
    mirror = random.choice([-1, 1], count)
    shift_x, shift_y = random.uniform(-1, 1, (2, count)) * (1 - scale)
    cos = scale * np.cos(angle)
    sin = scale * np.sin(angle)
    matrices = np.array([[cos * mirror, -sin, shift_x], [sin * mirror, cos, shift_y]]).transpose(2, 0, 1)
    grid = functional.affine_grid(to_device_of(images, matrices), list(images.shape), align_corners=False)
    parts = zip(images.split(3, 1), ("bilinear", "nearest"), strict=False)
    moved = [functional.grid_sample(part, grid, mode, "reflection", align_corners=False) for part, mode in parts]
    return moved[0] if len(moved) == 1 else torch.cat(moved, 1)


@_on_colours
def jitter_colour(images: Tensor, random: Generator, strength: float, hue: float, grey_chance: float = 0) -> Tensor:
    """Brightness, contrast and saturation within 1 ± strength, and hue within ± hue of a full turn."""
    count = len(images)
    brightness, contrast, saturation = random.uniform(1 - strength, 1 + strength, (3, count, 1, 1))
    saturation *= random.random((count, 1, 1)) >= grey_chance
    turns = random.uniform(-hue, hue, (count, 1)) * 2 * np.pi
    about_grey = Rotation.from_rotvec(turns * np.ones(3) / np.sqrt(3)).as_matrix()
    matrices = brightness * contrast * about_grey @ (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    mean_grey = images.mean((2, 3)) @ to_device_of(images, _LUMA)
    offsets = to_device_of(images, brightness * (1 - contrast)) * mean_grey.view(-1, 1, 1)
    return _mix_channels(images, to_device_of(images, matrices), offsets).clamp_(0, 255)


@_on_colours
def jitter_stains(images: Tensor, random: Generator, strength: float) -> Tensor:
    """Give each image more or less of each stain."""
    amounts = random.uniform(1 - strength, 1 + strength, (len(images), 1, 3))
    matrices = (_STAINS * amounts) @ np.linalg.inv(_STAINS)
    offsets = random.uniform(-0.1, 0.1, (len(images), 3, 1)) * strength
    optical_density = -torch.log((images + 1) / 256)
    optical_density = _mix_channels(optical_density, to_device_of(images, matrices), to_device_of(images, offsets))
    return (256 * torch.exp(-optical_density) - 1).clamp_(0, 255)


@_on_colours
def vary_sharpness(images: Tensor, random: Generator) -> Tensor:
    blurred = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return images.lerp(blurred, to_device_of(images, random.uniform(-1, 1, (len(images), 1, 1, 1)))).clamp_(0, 255)


def _mix_channels(images: Tensor, matrices: Tensor, offsets: Tensor) -> Tensor:
    return torch.baddbmm(offsets, matrices, images.flatten(2)).view(images.shape)
