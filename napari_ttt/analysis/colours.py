"""The colours of maps."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_ttt.slides.overview.segmentation import Kind


def _rgb(codes: Iterable[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(code)) for code in codes], np.uint8)


# Okabe and Ito's colour-blind safe set, with white for its purple, which H&E would hide.
_PALETTE = ("56b4e9", "e69f00", "000000", "ffffff", "0072b2", "f0e442", "009e73")
_LAST_CLASS = "d55e00"  # usually the class of interest, such as tumour
RAMP = ("00204d", "009e73", "ffea46")
STABILITY_COLOURS = _rgb(RAMP)
_FAINT_ALPHA = 90
_TISSUE_KINDS = {
    Kind.TISSUE: ("Kept as tissue", "009e73"),
    Kind.MARK: ("Left out: ink or an edge", "56b4e9"),
    Kind.INKED_TISSUE: ("Left out: tissue under ink", "f0e442"),
    Kind.LEFT_OUT: ("Left out by you", "000000"),
}
_TISSUE_COLOURS = _rgb(code for _, code in _TISSUE_KINDS.values())


class Scale(NamedTuple):
    """What the two ends of the ramp stand for."""

    title: str
    low: float
    high: float


@dataclass(frozen=True)
class Key:
    """What a map's colours stand for, where it is not the classes."""

    header: list[str]
    rows: list[list[str]]
    colours: np.ndarray
    scale: Scale | None = None  # where the colours are a ramp

    @classmethod
    def of_ramp(cls, title: str, low: float, high: float) -> "Key":
        shares = np.linspace(0, 1, 4)
        return cls(
            [title],
            [[f"{low + share * (high - low):.3g}"] for share in shares],
            by_share(shares)[:, :3],
            Scale(title, low, high),
        )


def tissue_key(kinds: np.ndarray) -> Key:
    """`kinds` has each patch's."""
    counts = np.bincount(kinds.ravel(), minlength=len(Kind))
    rows = [[name, f"{counts[kind]:,}"] for kind, (name, _) in _TISSUE_KINDS.items()]
    return Key(["Whole slide", "Patches"], rows, _TISSUE_COLOURS)


def by_tissue_kind(kinds: np.ndarray) -> np.ndarray:
    """RGBA. Glass is clear."""
    labels = kinds.astype(np.int8) - Kind.TISSUE.value
    return by_label(labels, _TISSUE_COLOURS)


def class_colours(count: int) -> np.ndarray:
    """(count, 3) uint8."""
    colours = [tuple(bytes.fromhex(code)) for code in _PALETTE[: count - 1]]
    for extra in range(count - 1 - len(colours)):
        hue = 0.1 + 0.55 * (extra * 0.618 % 1)  # from orange to blue, skipping pink and purple
        colours.append(tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1 - extra % 3 / 4)))
    return np.array([*colours, tuple(bytes.fromhex(_LAST_CLASS))], np.uint8)


def by_label(labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """RGBA. Label −1 is clear."""
    opaque = np.pad(colours, ((0, 0), (0, 1)), constant_values=255)
    return np.pad(opaque, ((0, 1), (0, 0))).take(labels, axis=0)


def by_share(shares: np.ndarray, is_faint: np.ndarray | bool = False) -> np.ndarray:
    """RGBA along the ramp, from 0 to 1. NaN is clear."""
    stops = np.array([list(bytes.fromhex(code + "ff")) for code in RAMP])
    ramp = np.stack([np.interp(np.linspace(0, 2, 256), range(3), channel) for channel in stops.T], axis=1)
    image = ramp.round().astype(np.uint8).take((255 * np.nan_to_num(shares).clip(0, 1)).round().astype(int), axis=0)
    image[..., 3] = np.where(is_faint, _FAINT_ALPHA, 255) * ~np.isnan(shares)
    return image
