"""A section on simulated glass, with simulated ink, a coverslip's edge and a bubble over and around it."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from tissue_sections import MPP

SIDE_PX = 2304  # 4.6 mm, so that tissue is found at 8 µm/px, as on a whole slide
GLASSES = ("clean", "dim", "yellow", "blue", "vignette", "stripes", "speckle", "fill", "dust")
INKS = {
    "black": (38, 36, 42),
    "blue": (35, 65, 170),
    "green": (40, 140, 110),
    "red": (205, 40, 55),
    "teal": (70, 165, 175),
    "orange": (240, 140, 40),
    "purple": (95, 45, 150),
}
_TINTS = {"dim": (168, 166, 167), "yellow": (238, 230, 208), "blue": (212, 224, 244)}


class Scene(NamedTuple):
    pixels: np.ndarray
    is_tissue: np.ndarray
    is_section: np.ndarray
    ink_across: np.ndarray  # a stroke that runs over glass and tissue
    ink_within: np.ndarray  # a dot that lies wholly on the tissue
    ink_beside: np.ndarray  # strokes, a dot and a ring on the glass
    edges: np.ndarray  # a coverslip's and a bubble's


def lay_out(section, glass, ink, dust, random):
    """`dust` is the light through real glass."""
    side = len(section.light)
    left, top = random.integers(200, 400, 2).tolist()
    place = np.s_[top : top + side, left : left + side]
    light = np.ones((SIDE_PX, SIDE_PX, 3), np.float32)
    if glass == "dust":
        light = np.pad(dust, [(0, SIDE_PX - len(dust))] * 2 + [(0, 0)], mode="wrap")
    light[place] = section.light
    is_tissue, is_section = np.zeros((2, SIDE_PX, SIDE_PX), bool)
    is_tissue[place] = section.is_tissue
    is_section[place] = True

    across, within, beside = _ink_marks(left, top, side, random)
    thickness = random.uniform(0.75, 1.1) * (1 + 0.1 * _noise(random, 20, 300) + 0.03 * _noise(random, 400, 400))
    colour = np.array(INKS[ink]) * random.uniform(0.9, 1.05, 3)
    ink_density = -np.log(colour / 255).astype(np.float32)
    light *= np.exp(-(np.maximum.reduce([across, within, beside]) * thickness)[..., None] * ink_density)
    edges = _edges(random)
    light *= 1 - random.uniform(0.3, 0.8) * edges[..., None]

    pixels = light * _lighting(glass, random) + 0.8 * random.standard_normal((SIDE_PX, SIDE_PX, 1), np.float32)
    if glass == "fill":
        shade = random.choice([228, 250, 255])
        pixels[:128], pixels[:, :128], pixels[1536:, :768] = shade, shade, shade
        for marks in (across, beside, edges):
            marks[:128], marks[:, :128], marks[1536:, :768] = 0, 0, 0
    return Scene(pixels.clip(0, 255).round().astype(np.uint8), is_tissue, is_section, across, within, beside, edges)


def _ink_marks(left, top, side, random):
    width = round(random.uniform(150, 450) / MPP)
    blur = random.uniform(4, 20) / MPP
    x = left + 0.75 * side + random.uniform(-60, 60, 4)
    stroke = list(zip(x, np.linspace(top - 150, top + side + 400, 4), strict=True))
    dot = (left + 0.3 * side, top + 0.5 * side)

    def draw_beside(draw):
        draw.line([(1650, 200), (1750, 700), (1600, 1300)], 255, width, "curve")
        draw.line([(1900, 250), (2000, 600), (1900, 900)], 255, 30, "curve")
        draw.circle((1400, 1900), 130, 255)
        draw.circle((520, 1900), 260, None, 255, 50)

    return (
        _drawn(lambda draw: draw.line(stroke, 255, width, "curve"), blur),
        _drawn(lambda draw: draw.circle(dot, random.uniform(150, 300) / MPP, 255), blur),
        _drawn(draw_beside, blur),
    )


def _edges(random):
    def draw_edges(draw):
        draw.line([(2150, 0), (random.uniform(2100, 2250), SIDE_PX)], 255, round(random.uniform(15, 90) / MPP))
        draw.circle((1850, 1700), random.uniform(80, 200), None, 255, round(random.uniform(10, 30) / MPP))

    return _drawn(draw_edges, 1.5)


def _lighting(glass, random):
    colour = np.array(_TINTS.get(glass, (240, 236, 240) if glass == "fill" else (243, 242, 244)), np.float32)
    y, x = np.ogrid[-1 : 1 : SIDE_PX * 1j, -1 : 1 : SIDE_PX * 1j]
    if glass == "vignette":
        return colour * (1 - 0.12 * ((x - 0.3) ** 2 + y**2))[..., None].astype(np.float32)
    if glass == "stripes":  # each of a scanner's lanes is darker toward its sides
        return colour * (1 - 0.3 * (x * 2.5 % 1 - 0.5) ** 2)[..., None].astype(np.float32)
    if glass == "speckle":
        return colour + 2.5 * np.dstack([_noise(random, 190, 190) for _ in range(3)])
    return colour


def _noise(random, rows, columns):
    coarse = Image.fromarray(random.standard_normal((rows, columns), np.float32))
    return np.asarray(coarse.resize((SIDE_PX, SIDE_PX), Image.Resampling.BICUBIC))


def _drawn(draw, blur):
    mask = Image.new("L", (SIDE_PX, SIDE_PX))
    draw(ImageDraw.Draw(mask))
    return np.asarray(mask.filter(ImageFilter.GaussianBlur(blur)), np.float32) / 255
