"""The context sweep's speed beside a plain loop, and the paper's statistics on PCam valid.

Usage: python benchmarks/context.py speed
       python benchmarks/context.py paper DATA OUT
"""

import statistics
import sys
import time
from functools import cache, partial
from pathlib import Path

import foreign_models
import numpy as np
import openslide
import torch
from markdown_table import table
from PIL import Image
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.context.accuracy import METRICS, metrics_by_size
from napari_ttt.context.border import Borders
from napari_ttt.context.files import write_context
from napari_ttt.context.sweep import ContextSweep, run_sweep
from napari_ttt.data.labelled import read_labelled
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.sample_data import SAMPLE_SLIDES

SHARED_PATCHES = 400  # a transformer at 224 px costs twenty times as much


@torch.inference_mode()
def plain_sweep(model, read, borders, batch_size):
    """Crop, pad and classify in fp32. `read` gives the pixels, and is called for each size."""
    network, side, maps = model.network, model.config.patch_size_pixels, []
    for border in borders:
        padded = functional.pad(read()[..., border : side - border, border : side - border], [border] * 4)
        images = ((padded - network.mean) / network.std).contiguous()
        maps.append(torch.cat([network.classifier(network.encoder(batch)) for batch in images.split(batch_size)]))
    return torch.stack(maps).softmax(2).numpy()


def read_plainly(slide, boxes, side):
    with openslide.OpenSlide(slide.path) as handle:
        images = [handle.read_region((x, y), 0, (w, h)).convert("RGB") for x, y, w, h in boxes.tolist()]
    resized = np.stack([image.resize((side, side), Image.BILINEAR) for image in images])
    return torch.from_numpy(resized).permute(0, 3, 1, 2).contiguous()


def timed(work, *arguments, **keywords):
    start = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - start


def speed():
    slide, rows = ttt.open_slide(SAMPLE_SLIDES["hgsc-stroma"]), []
    for name, region in (("lymph-node", (400, 400, 744, 744)), ("colorectal", (100, 100, 1184, 1184))):
        model, region = ttt.load_model(name), ttt.Region.box(*region)
        plain = None
        for precision in dict.fromkeys((choose_runtime("cpu").precision, "fp32")):
            runs = [
                timed(ttt.ablate_context, slide, model, region, device="cpu", precision=precision) for _ in range(3)
            ]
            sweep, seconds = runs[0][0], statistics.median(each for _, each in runs)
            if plain is None:
                read = partial(read_plainly, slide, sweep.boxes, model.config.patch_size_pixels)
                borders = (sweep.context_px[0] - sweep.context_px).tolist()
                plain, rereading = timed(plain_sweep, model, read, borders, 64)
                tuned = min(timed(plain_sweep, model, cache(read), borders, size)[1] for size in (16, 64))
            same = np.mean(sweep.probabilities.argmax(2) == plain.argmax(2))
            gap = np.abs(sweep.probabilities - plain).max(2).mean()
            times = (f"{seconds:.1f}", *(f"{each:.1f} ({each / seconds:.1f}×)" for each in (rereading, tuned)))
            rows.append([f"`{name}`", len(sweep.patches), precision, *times, f"{same:.2%}", f"{gap:.4f}"])
    table("Seconds for 33 sizes", ["Model", "Patches", "", "Ours", "Plain", "Tuned plain", "Same class", "Δp"], rows)


def describe(title, sweep, labels):
    metrics = metrics_by_size(sweep, labels)
    cells = (f"{metrics[name][0]:.3f}, {np.nanmin(metrics[name]) - metrics[name][0]:+.2f}" for name in METRICS)
    counts = sweep.stability.counts
    return [title, len(labels), *cells, *(f"{share:.1%}" for share in counts[[0, 2]] / counts.sum())]


def paper(data, out):
    runtime, model, rows = choose_runtime(), ttt.load_model("lymph-node"), []

    def sweep_of(model, patches, fill="black"):
        blank = ContextSweep.blank(patches.patches, ModelIdentity.of(model), Borders.of(model.config, 32, fill))
        return run_sweep(blank, model, runtime, labels=patches.labels)

    listed = read_labelled(data / "pcam/labels.csv", model.classes)
    stains, splits = np.array([Path(path).parts[-4:-2] for path in listed.patches.paths]).T
    for title, chosen in (("all stains", splits == "valid"), ("pink", (splits == "valid") & (stains == "pink"))):
        patches = listed.subset(chosen)
        rows.append(describe(f"`lymph-node`, {title}", sweep_of(model, patches), patches.labels))
    few = patches.subset(patches.patches.sample_indices(SHARED_PATCHES, seed=0))
    controls = {fill: sweep_of(model, few, fill) for fill in ("black", "white", "mean", "blur")}
    rows += [describe(f"`lymph-node`, pink, {fill}", sweep, few.labels) for fill, sweep in controls.items()]
    transformer = sweep_of(
        foreign_models.dinov2_at_224(listed.subset((splits == "train") & (stains == "pink")), runtime), few
    )
    rows.append(describe("DINOv2-small, pink, black", transformer, few.labels))
    write_context(out, [controls["black"], transformer], few.labels, {})
    table("At full context, and the largest drop", ["", "Patches", *METRICS, "Consistent", "Swinging"], rows)
    print(f"\n{controls['black'].stability.swinging_in_both(transformer.stability)} patches swing in both models.")


if __name__ == "__main__":
    {"speed": speed, "paper": paper}[sys.argv[1]](*map(Path, sys.argv[2:]))
