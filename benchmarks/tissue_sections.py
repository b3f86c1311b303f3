"""Real tissue as sections to lay on a slide: the share of light that each pixel lets through, at 2 µm/px."""

import csv
import itertools
from typing import NamedTuple

import numpy as np
import skimage.data
from PIL import Image

import napari_ttt as ttt

MPP = 2.0
SIDE_PX = 900
# Optical densities in red, green and blue (Ruifrok and Johnston 2001).
HAEMATOXYLIN, EOSIN, DAB = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)])
ANILINE_BLUE, BLOOD = np.array([(0.85, 0.50, 0.13), (0.12, 0.80, 0.59)])
# What haematoxylin and eosin each become.
RESTAININGS = {
    "faded H&E": (0.25 * HAEMATOXYLIN, 0.25 * EOSIN),
    "pale IHC": (0.4 * np.array([0.72, 0.62, 0.30]), 0.04 * DAB),
    "DAB": (0.5 * HAEMATOXYLIN + 0.8 * DAB, 1.5 * DAB),
    "blood": (1.5 * BLOOD, 2.2 * BLOOD),
    "trichrome": (0.8 * HAEMATOXYLIN, 1.5 * ANILINE_BLUE),
}


class Section(NamedTuple):
    kind: str
    is_held_out: bool
    light: np.ndarray  # (height, width, 3), from 0 to 1
    is_tissue: np.ndarray  # (height, width). The rest is not scored: it may be a lumen, or fat


def sections(data):
    """All the real tissue, and then some of it in other stains."""
    real = [*_kather_2016(data), *_pcam(data), *_kather_2019(data), *_cosas(data), *_whole_images(data)]
    contiguous = [each for each in real if each.kind in ("COSAS", "BCSS")]
    return real + [_restained(each, name) for name in RESTAININGS for each in contiguous]


def real_glass(data):
    """Kather's empty patches, with their dust."""
    tiles = [_shrunk(Image.open(path), 0.495) for path in sorted(data.glob("kather2016/empty/*.jpg"))]
    tiles = [tile / np.median(tile, axis=(0, 1)) for tile in tiles]
    return next(_mosaics(tiles))[0]


def _kather_2016(data):
    with (data / "kather2016/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] != "empty"]
    rows.sort(key=lambda row: (row["label"], row["region"], int(row["row"]), int(row["col"])))
    for label, group in itertools.groupby(rows, lambda row: row["label"]):
        group = list(group)
        for is_held_out in (False, True):
            paths = [data / "kather2016" / row["path"] for row in group if int(row["slide"]) % 2 != is_held_out]
            yield from _of_files("fat" if label == "adipose" else f"Kather 2016 {label}", is_held_out, paths, 0.495)


def _pcam(data):
    for stain, split in itertools.product(("pink", "purple", "other"), ("train", "valid")):
        yield from _of_files("PCam", split == "valid", sorted(data.glob(f"pcam/{stain}/{split}/*/*")), 0.97)


def _kather_2019(data):
    paths = sorted(data.glob("kather2019/*/*"))
    yield from _of_files("fat", True, [path for path in paths if path.parent.name == "ADI"], 0.5)
    yield from _of_files("Kather 2019", True, [path for path in paths if path.parent.name != "ADI"], 0.5)


def _cosas(data):
    for scanner in ("3d-1000", "3d-250", "kfbio-400", "motic"):
        tiles = [_shrunk(Image.open(path), MPP) for path in sorted(data.glob(f"cosas/{scanner}/*.jpg"))]
        side = min(min(tile.shape[:2]) for tile in tiles)
        for light, is_filled in _mosaics([_through_glass(tile[:side, :side]) for tile in tiles]):
            yield Section("COSAS", scanner in ("3d-250", "motic"), light, is_filled & _is_stained(light))


def _whole_images(data):
    images = [
        ("BCSS", False, data / "bcss/1008.jpg", 0.28),
        ("BCSS", True, data / "bcss/1015.jpg", 0.28),
        ("slides", False, data / "slides/CMU-1-Small-Region.svs", 0.499),
        ("slides", False, data / "slides/tcga-cr-7395-01a-01-ts1.svs", 0.8),  # it records no scale
        ("slides", True, data / "slides/OS-1-detail.ome.tif", 0.227),
        ("slides", True, data / "slides/CropBreastSlide.tiff", 0.5),  # nor does this
        ("real IHC", False, skimage.data.immunohistochemistry(), 0.5),
    ]
    for kind, is_held_out, source, mpp in images:
        slide = ttt.open_slide(source)
        pixels = _shrunk(Image.fromarray(slide.read(0, 0, slide.width, slide.height)), mpp)[:SIDE_PX, :SIDE_PX]
        missing = [(0, SIDE_PX - side) for side in pixels.shape[:2]]
        light = np.pad(_through_glass(pixels), [*missing, (0, 0)], mode="symmetric")
        yield Section(kind, is_held_out, light, _is_stained(light))


def _of_files(kind, is_held_out, paths, mpp):
    tiles = [_through_glass(_shrunk(Image.open(path), mpp)) for path in paths]
    for light, is_filled in _mosaics(tiles):
        yield Section(kind, is_held_out, light, is_filled if kind == "fat" else is_filled & _is_stained(light))


def _mosaics(tiles):
    """Squares of the tiles. The last is filled up by starting again."""
    if not tiles:
        return
    across = SIDE_PX // len(tiles[0])
    for start in range(0, len(tiles), across**2):
        chosen = list(itertools.islice(itertools.cycle(tiles[start:]), across**2))
        light = np.vstack([np.hstack(chosen[row * across : (row + 1) * across]) for row in range(across)])
        yield light, np.ones(light.shape[:2], bool)


def _shrunk(image, mpp):
    size = [round(side * mpp / MPP) for side in image.size]
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BOX), np.float32)


def _through_glass(pixels):
    """Where the picture shows its own glass, that is taken out, so that fat is no darker than the glass around it."""
    brightest = np.percentile(pixels, 80, axis=(0, 1))
    is_glass = brightest.min() >= 215 and np.ptp(brightest) <= 12
    return (pixels / (brightest if is_glass else 245)).clip(max=1).astype(np.float32)


def _is_stained(light):
    return light.min(2) < 0.85


def _restained(section, name):
    densities = -np.log(section.light.clip(min=1 / 255))
    amounts = (densities @ np.linalg.pinv([HAEMATOXYLIN, EOSIN])).clip(min=0)
    light = np.exp(-amounts @ np.array(RESTAININGS[name]))
    return section._replace(kind=f"restained: {name}", light=light.astype(np.float32))
