"""A square of real tissue on simulated glass, with simulated ink. Lengths are in patches of the `lymph-node` model."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from support import GLASS, write_slide

MPP = 0.97
CELL_PX = 32
SIDE_CELLS = 50
TISSUE_CELLS = np.s_[13:33, 5:25]  # rows and columns of the slide
INKS = {
    "black": (30, 30, 34),
    "blue": (30, 60, 165),
    "green": (35, 135, 100),
    "red": (200, 35, 50),
    "orange": (240, 135, 35),
    "purple": (90, 40, 150),
}


def tissue_light(nest):
    """The share of light that it lets through."""
    return np.asarray(Image.fromarray(nest.read(100, 100, 1280, 1280)).reduce(2)) / 255


def film(colour, draw, blur_px=4):
    """The share of light that passes what `draw` paints, in pixels."""
    mask = Image.new("L", (SIDE_CELLS * CELL_PX,) * 2)
    draw(ImageDraw.Draw(mask))
    cover = np.asarray(mask.filter(ImageFilter.GaussianBlur(blur_px)))[..., None] / 255
    return (np.array(colour) / 255) ** cover


def upright_stroke(colour, first_column, end_column):
    box = (first_column * CELL_PX, 60, end_column * CELL_PX, 1500)
    return film(colour, lambda draw: draw.rounded_rectangle(box, 60, 255))


def marked_slide(path, tissue, glass=GLASS, over=1):
    side = SIDE_CELLS * CELL_PX
    light = np.ones((side, side, 3))
    rows, columns = (slice(each.start * CELL_PX, each.stop * CELL_PX) for each in TISSUE_CELLS)
    light[rows, columns] = tissue
    noise = np.random.default_rng(3).normal(0, 0.8, (side, side, 1))
    pixels = (light * over * np.array(glass) + noise).clip(0, 255).round().astype(np.uint8)
    return write_slide(path, pixels, MPP, compression="jpeg", compressionargs={"level": 90})


def tissue_cells():
    is_tissue = np.zeros((SIDE_CELLS, SIDE_CELLS), bool)
    is_tissue[TISSUE_CELLS] = True
    return is_tissue


def cells_of(boxes):
    """Which cells of the slide hold a patch's centre."""
    has_patch = np.zeros((SIDE_CELLS, SIDE_CELLS), bool)
    columns, rows = ((boxes[:, :2] + boxes[:, 2:] // 2) // CELL_PX).T
    has_patch[rows, columns] = True
    return has_patch
