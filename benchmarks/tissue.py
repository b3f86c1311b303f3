"""How much real tissue is kept, and how much ink and glass, on slides put together from both.

Usage: python benchmarks/tissue.py DATA [--all] [--coarse]

The rules were tuned on half of the tissue, with other scenes. This scores the other half, or with --all both.
--coarse halves the overview's resolution, as for a slide of over 770 mm².
"""

import itertools
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tifffile
from markdown_table import table
from PIL import Image
from tissue_scenes import GLASSES, INKS, lay_out
from tissue_sections import MPP, real_glass, sections

import napari_ttt as ttt
from napari_ttt.data.slide_patches import select_patches

PATCH_PX = 36  # 72 µm, about as the `colorectal` model's
PATCH = SimpleNamespace(patch_size_pixels=PATCH_PX, labelled_pixels=PATCH_PX, spacing_um_px=MPP)
SCENES_A_KIND = 7
OTHERS = "all the others"


def main(data, takes_all, is_coarse):
    by_kind = defaultdict(list)
    for section in sections(data):
        if section.is_held_out or takes_all:
            by_kind[section.kind].append(section)
    random, dust = np.random.default_rng(2027), real_glass(data)
    conditions = zip(itertools.cycle(GLASSES), itertools.cycle(INKS))
    tissue, others, seconds = defaultdict(list), defaultdict(list), []
    for kind, own in by_kind.items():
        for section in itertools.islice(itertools.cycle(own), max(len(own), SCENES_A_KIND)):
            glass, ink = next(conditions)
            scene = lay_out(section, glass, ink, dust, random)
            is_kept = kept_patches(scene.pixels, is_coarse, seconds)
            is_tissue, groups = truth(scene, glass, ink)
            for name in (kind, "all restained" if kind.startswith("restained") else "all real tissue"):
                tissue[name].append(is_kept[is_tissue])
            for name, is_member in groups.items():
                others[name].append(is_kept[is_member])
                others[OTHERS].append(is_kept[is_member])
    for title, groups in (("Tissue", tissue), ("Not tissue", others)):
        joined = {name: np.concatenate(groups[name]) for name in sorted(groups)}
        rows = [(name, f"{len(kept):,}", f"{kept.mean():.2%}") for name, kept in joined.items()]
        table(title, ("", "Patches", "Kept"), rows)
    print(f"\n{len(seconds)} slides. Choosing the patches took {1000 * np.median(seconds):.1f} ms a slide (median).")


def kept_patches(pixels, is_coarse, seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "slide.tiff")
        with tifffile.TiffWriter(path) as tiff:
            for downsample in (1, 4):
                level = np.asarray(Image.fromarray(pixels).reduce(downsample * (2 if is_coarse else 1)))
                options = {"compression": "jpeg", "compressionargs": {"level": 80}, "metadata": None}
                tiff.write(level, tile=(256, 256), subfiletype=int(downsample > 1), **options)
        slide = ttt.open_slide(path, mpp=MPP * (2 if is_coarse else 1))
        start = time.perf_counter()
        boxes = select_patches(slide, PATCH, None, None, True).boxes
        seconds.append(time.perf_counter() - start)
    is_kept = np.zeros((len(pixels) // PATCH_PX,) * 2, bool)
    columns, rows = (boxes[:, :2] // boxes[:, 2:]).T
    is_kept[rows, columns] = True
    return is_kept


def truth(scene, glass, ink):
    """A patch that is partly tissue and partly something else is not scored."""
    is_tissue, section, across, within, beside, edges = map(patch_means, scene[1:])
    is_outside = section == 0
    is_inked = np.maximum(across, beside) > 0.01
    groups = {
        f"{ink} ink over tissue": ~is_outside & (np.maximum(across, within) > 0.5),
        "ink on glass": is_outside & is_inked,
        "coverslip edges and bubbles": is_outside & ~is_inked & (edges > 0),
        f"glass: {glass}": is_outside & ~is_inked & (edges == 0),
    }
    return (is_tissue > 0.5) & (across + within < 0.01), groups


def patch_means(image):
    count = len(image) // PATCH_PX
    return image[: count * PATCH_PX, : count * PATCH_PX].reshape(count, PATCH_PX, count, PATCH_PX).mean((1, 3))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--all" in sys.argv, "--coarse" in sys.argv)
