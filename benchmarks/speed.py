"""Class maps beside a plain fp32 DataLoader loop, and the parts of a click. Needs no Qt or network.

Usage: python benchmarks/speed.py [--device cuda] [--side PIXELS]
"""

import argparse
import copy
import functools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import torch
from PIL import Image
from synthetic_slide import Mosaic
from torchvision.transforms import v2

import napari_ttt as ttt
from napari_ttt.adaptation.api import apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.progress import silent


class PlainPatches(torch.utils.data.Dataset):
    def __init__(self, path, boxes, side):
        self.path, self.boxes, self.side = path, boxes.tolist(), side

    @functools.cached_property
    def slide(self):
        return openslide.OpenSlide(self.path)

    def __len__(self):
        return len(self.boxes)

    def __getitem__(self, index):
        x, y, width, height = self.boxes[index]
        patch = self.slide.read_region((x, y), 0, (width, height)).convert("RGB")
        return torch.from_numpy(np.array(patch.resize((self.side,) * 2, Image.BILINEAR))).permute(2, 0, 1)


@torch.inference_mode()
def plain_loop(path, model, boxes, device, workers):
    network = copy.deepcopy(model.network).to(device)
    patches = PlainPatches(path, boxes, model.config.patch_size_pixels)
    loader = torch.utils.data.DataLoader(patches, 64, num_workers=workers, pin_memory=device.type == "cuda")
    return torch.cat([network(batch.to(device, non_blocking=True)).softmax(1) for batch in loader]).cpu().numpy()


def timed(work, repeats=1):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def compare_maps(path, mpp, model, runtime):
    def ours():
        return ttt.predict(ttt.open_slide(path), model, stride=model.config.patch_size_pixels, device=runtime.device)

    prediction, our_seconds = timed(ours, repeats=3)
    cores = os.cpu_count()
    settings = (0, cores) if runtime.device.type == "cpu" else (cores // 2, cores)
    runs = [timed(functools.partial(plain_loop, path, model, prediction.boxes, runtime.device, n)) for n in settings]
    expected, plain_seconds = min(runs, key=lambda run: run[1])
    count = len(expected)
    same = np.mean(expected.argmax(1) == prediction.labels)
    gap = np.abs(expected - prediction.probabilities).max(1).mean()
    print(
        f"| {model.name} | {mpp} | {count:,} | {count / our_seconds:,.0f} | {count / plain_seconds:,.0f} "
        f"| {plain_seconds / our_seconds:.1f}× | {same:.2%} | {gap:.4f} |"
    )


def time_click(path, model, runtime):
    slide = ttt.open_slide(path)
    cell = model.config.labelled_pixels * model.config.spacing_um_px / slide.mpp
    small, large = (ttt.Region.box(1000, 1000, cells * round(cell), cells * round(cell)) for cells in (8, 16))
    where = {"device": runtime.device}

    def adapted_map(region, **method):
        return ttt.predict(slide, ttt.adapt(slide, model, region, **method, **where), region, **where)

    parts = [
        lambda: ttt.predict(slide, model, small, **where),
        lambda: ttt.measure_shift(slide, model, small, **where),
        lambda: adapted_map(small),
        lambda: ttt.ablate_context(slide, model, small, **where),
        lambda: adapted_map(large, method="ttt-simclr", steps=10),
    ]
    print(f"| {model.name} | " + " | ".join(f"{timed(part, repeats=3)[1]:.2f}" for part in parts) + " |")


def plain_step(network, optimiser, pixels, views):
    """torchvision's augmentations an image at a time, and fp32."""
    images = torch.stack([views(patch) for _ in range(2) for patch in pixels])
    unit = torch.nn.functional.normalize(network.projection(network.encoder((images - network.mean) / network.std)))
    similarity = (unit @ unit.T / 0.5).fill_diagonal_(-torch.inf)
    torch.nn.functional.cross_entropy(
        similarity, torch.arange(len(unit), device=unit.device).roll(len(pixels))
    ).backward()
    optimiser.step()
    optimiser.zero_grad()


def compare_steps(path, model, runtime):
    slide, side = ttt.open_slide(path), model.config.patch_size_pixels
    patches = select_patches(slide, model.config, ttt.Region.box(1000, 1000, 1600, 1600), side, True)
    pixels, network = load_pixels(patches, runtime.device)[:32], copy.deepcopy(model.network).to(runtime.device)
    target = Target(model, [LoadedPatches(pixels)], runtime, 0, silent)
    changes = [v2.RandomRotation(180), v2.RandomHorizontalFlip(), v2.RandomResizedCrop(side, (0.3, 1))]
    views = v2.Compose(
        [*changes, v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomGrayscale(0.2), v2.ToDtype(torch.float32)]
    )
    optimiser = torch.optim.SGD(network.requires_grad_().parameters(), 1e-3)

    def ours(steps):
        return timed(lambda: apply_method(configure("ttt-simclr", {"steps": steps}), target), repeats=3)[1]

    def plain():
        plain_step(network, optimiser, pixels.contiguous(), views)
        return next(network.parameters()).sum().item()  # waits for a GPU

    our_step, plain_seconds = (ours(5) - ours(1)) / 4, timed(plain, repeats=5)[1]
    print(f"| {model.name} | {our_step:.3f} | {plain_seconds:.3f} | {plain_seconds / our_step:.1f}× |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--side", type=int, default=12_000, help="of the slides, in level-0 pixels")
    options = parser.parse_args()
    runtime = choose_runtime(options.device)
    models = [ttt.load_model(name) for name in ("colorectal", "lymph-node")]
    print(f"{runtime}; {os.cpu_count()} cores; torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory() as folder:
        slides = {mpp: Mosaic(options.side, mpp).write_svs(Path(folder, f"{mpp}.svs")) for mpp in (0.5, 0.25)}
        print("| Model | Slide µm/px | Patches | Ours /s | Plain /s | Ratio | Same class | Mean largest Δp |")
        for model in models:
            for mpp, path in slides.items():
                compare_maps(path, mpp, model, runtime)
        print("\n| Seconds | Map of 64 | Shift | auto and its map | Context | 10 ttt-simclr steps, map of 256 |")
        for model in models:
            time_click(slides[0.5], model, runtime)
        print("\n| Seconds a ttt-simclr step of 32 | Ours | Plain | Ratio |")
        for model in models:
            compare_steps(slides[0.5], model, runtime)


if __name__ == "__main__":
    main()
