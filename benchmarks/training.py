"""The training recipes on real data, and training's speed beside a plain torchvision loop.

Usage: python benchmarks/training.py speed DATA
       python benchmarks/training.py memory DATA
       python benchmarks/training.py pcam DATA [SEED...]
       python benchmarks/training.py bcss DATA [SEED...]
"""

import itertools
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
import torch
from markdown_table import table
from PIL import Image
from skimage.measure import block_reduce
from torch.nn import functional
from torchvision import datasets, transforms

import napari_ttt as ttt
from napari_ttt.adaptation.api import apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.data.annotated import cut_annotated
from napari_ttt.data.labelled import read_labelled
from napari_ttt.data.shape import PatchShape
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.progress import silent
from napari_ttt.slides.annotations.shapes import Annotations, Shape
from napari_ttt.tasks.secondary import nt_xent
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.loop import Trainer, best_entry
from napari_ttt.training.run import fit_model
from napari_ttt.training.scoring import score
from napari_ttt.training.settings import TrainingSettings

PCAM = {"mpp": 0.97, "centre": 32, "steps": 400, "batch_size": 32, "validate_every": 25, "validation_steps": 4}
PCAM_RECIPES = {
    "Plain": {"task": "none"},
    **{f"SimCLR, λ = {weight}": {"task_weight": weight} for weight in (0.001, 0.01, 0.1)},
    "Stain augmentation": {"task": "none", "augment": "stain"},
    "MIRO": {"task": "none", "miro": True},
    "MIRO, SWAD": {"task": "none", "miro": True, "swad": True, "schedule": "constant"},
    "MIRO, SWAD, stain": {"task": "none", "miro": True, "swad": True, "schedule": "constant", "augment": "stain"},
}
BCSS = {"mpp": 0.56, "steps": 200, "batch_size": 24, "weights": "random", "task": "rsp", "validate_every": 25}
BCSS |= {"validation": 0.2, "validation_steps": 3, "keep": "best"}
BCSS_RECIPES = {
    "Plain": {"task_weight": 0},
    "RSP, λ = 0.01": {"task_weight": 0.01},
    "RSP pretraining": {"task_weight": 0, "pretrain_steps": 200},
}
BCSS_MPP, MASK_CELL_PX = 0.28, 16


def accuracies(model, data, runtime, method):
    adapted = apply_method(configure(method, {}), Target(model, [data.patches], runtime, 0, silent))
    return [100 * score(each, data, runtime).balanced_accuracy for each in (model, adapted)]


def report(title, header, found):
    """Each cell is the mean over the runs, and their range."""
    rows = [
        [name, *(f"{each.mean():.3g} ({each.min():.3g}–{each.max():.3g})" for each in np.transpose(runs))]
        for name, runs in found.items()
    ]
    table(title, ["", *header], rows)


def pcam(data, *seeds):
    runtime, found = choose_runtime(), {}
    source, *tests = (read_labelled(data / "pcam" / part) for part in ("pink/train", "pink/valid", "purple/valid"))
    for (name, recipe), seed in itertools.product(PCAM_RECIPES.items(), seeds or "01"):
        model = fit_model(name, source, TrainingSettings(**PCAM, **recipe, seed=seed), runtime).model
        found.setdefault(name, []).append(
            [value for test in tests for value in accuracies(model, test, runtime, "auto")]
        )
        print(name, seed, found[name][-1], file=sys.stderr, flush=True)
    report("Balanced accuracy, %", ["Pink", "with auto", "Purple", "with auto"], found)


def annotated_region(path):
    slide = ttt.open_slide(path, mpp=BCSS_MPP)
    mask = block_reduce(
        np.asarray(Image.open(path.with_name(f"{path.stem}_tumour.png")).convert("L")) > 0, MASK_CELL_PX, np.mean
    )
    y, x = MASK_CELL_PX * np.argwhere(mask > 0.5).T
    tumour = shapely.union_all(shapely.box(x, y, x + MASK_CELL_PX, y + MASK_CELL_PX))
    return cut_annotated(
        [(slide, Annotations(path.name, [Shape(tumour, "tumour")], 0, 0))],
        PatchShape(64, 32, BCSS["mpp"]),
        {"*": "other"},
    )


def bcss(data, *seeds):
    runtime, regions, found = choose_runtime(), [*map(annotated_region, sorted(data.glob("bcss/*.jpg")))], {}
    for (name, recipe), seed, (source, test) in itertools.product(
        BCSS_RECIPES.items(), seeds or "01", (regions, regions[::-1])
    ):
        trained = fit_model(name, source, TrainingSettings(**BCSS, **recipe, seed=seed), runtime)
        best, (plain, auto) = best_entry(trained.history), accuracies(trained.model, test, runtime, "auto")
        _, stepped = accuracies(trained.model, test, runtime, "ttt-rsp")
        found.setdefault(name, []).append([best.validation_primary, best.validation_secondary, plain, auto, stepped])
        print(name, seed, len(source), found[name][-1], file=sys.stderr, flush=True)
    report("BCSS", ["Primary validation loss", "RSP loss", "Other region, %", "with auto", "with ttt-rsp"], found)


def plain_rate(folder, settings, steps, workers):
    """fp32, with each image augmented by torchvision in a DataLoader."""
    flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    mild = transforms.Compose([*flips, transforms.ColorJitter(0.1, 0.1, 0.1, 0.02)])
    crop = [transforms.RandomRotation(180), transforms.RandomResizedCrop(96, (0.3, 1)), *flips]
    view = transforms.Compose([*crop, transforms.ColorJitter(0.4, 0.4, 0.4, 0.1), transforms.RandomGrayscale(0.2)])
    finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])

    def prepare(image):
        image = mild(image)
        return [finish(each) for each in (image, *(view(image) for _ in range(2 * (settings.task == "simclr"))))]

    network = untrained_model("", ("a", "b"), 96, settings).network.train()
    optimiser = torch.optim.AdamW(network.parameters())
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, prepare), settings.batch_size, True, num_workers=workers
    )
    times = []
    for (images, *views), labels in itertools.islice(loader, steps):
        loss = functional.cross_entropy(network.classifier(network.encoder(images)), labels)
        if views:
            loss = 0.99 * loss + 0.01 * nt_xent(network.projection(network.encoder(torch.cat(views))))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        times.append(time.perf_counter())
    return images_a_second(times, settings)


def images_a_second(times, settings):
    return (len(times) - 4) * settings.batch_size / (times[-1] - times[3])


def speed(data):
    folder, runtime, rows = data / "pcam/pink/train", choose_runtime("cpu"), []
    patches = read_labelled(folder)
    for task, steps in (("none", 40), ("simclr", 20)):
        settings, times = TrainingSettings(mpp=1, task=task, steps=steps, weights="random"), []
        trainer = Trainer(untrained_model("", patches.classes, 96, settings), patches, None, settings, runtime)
        trainer.run(lambda _, times=times: times.append(time.perf_counter()))
        ours, plain = (
            images_a_second(times, settings),
            max(plain_rate(folder, settings, steps, count) for count in (0, 2)),
        )
        rows.append([task, f"{ours:.0f}", f"{plain:.0f}", f"{ours / plain:.1f}×"])
    table(f"Images a second ({runtime})", ["Task", "Ours", "Plain", "Ratio"], rows)


def memory(data):
    """The command's peak memory, on hard links to a few patches."""
    sources, rows = sorted((data / "pcam/pink/train/tumour").iterdir())[:50], []
    with tempfile.TemporaryDirectory() as scratch:
        copies = [shutil.copy(source, scratch) for source in sources]
        for count in (5000, 550_000):
            for label in "ab":
                (folder := Path(scratch, str(count), label)).mkdir(parents=True)
                for number in range(count // 2):
                    (folder / f"patch-{number:07}.jpg").hardlink_to(copies[number % len(copies)])
            command = [sys.executable, "-m", "napari_ttt", "train", folder.parent, "--mpp", "1", "--steps", "5"]
            options = ["--weights", "random", "--validation", "0.001", "--out", Path(scratch, f"model-{count}")]
            subprocess.run([*command, *options], check=True, capture_output=True)
            rows.append([f"{count:,}", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024])
    table("Peak memory", ["Patches", "MB, the most so far"], rows)


if __name__ == "__main__":
    {"speed": speed, "memory": memory, "pcam": pcam, "bcss": bcss}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
