"""Training a stain translator into a folder: its weights, snapshots along the way, sample pictures and a card."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from napari_ttt.data.collection import TissueSource, collect, holds_patches, tissue_items
from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.settings import OpeningSettings, PathLike, RunSettings, require_known
from napari_ttt.data.shape import PatchShape
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.files import checked_path, explaining_unusable_paths, new_folder, replacing, require_vacant
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.translator import TRANSLATOR_FILE, Translator, load_translator, write_translator
from napari_ttt.progress import Progress, silent
from napari_ttt.training.checkpoint import unfinished_folder
from napari_ttt.training.cyclegan import CROP_PX, fit_translator
from napari_ttt.training.settings import TranslatorSettings

SAMPLES_FILE = "samples.png"
SNAPSHOTS = "snapshots"
_SAMPLE_PATCHES = 8


@explaining_out_of_memory()
@explaining_unusable_paths()
def train_translator(
    source: TissueSource,
    target: TissueSource,
    out: PathLike,
    *,
    mpp: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Translator:
    """Train a CycleGAN between two stains, from unlabelled tissue of each, and save it.

    If the run is stopped, the same call goes on from the last snapshot.

    Parameters
    ----------
    source : path, slide, (slide, region), or a list of these
        Tissue like the model's training data: slides, or a folder or CSV list of patches of 64 px or more.
    target : as `source`
        Tissue in the new stain.
    out : path
        The folder to make. Give it to `adapt` as `translator`, or to `train` as `translate`.
    mpp : float
        The model's µm per pixel: that of the patches, or at which to read the slides. It is required.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called after each step. Raise from it to stop.
    **settings
        `steps` (15,000), `batch_size` (8), `learning_rate` (0.0002), `cycle_weight` (10), `identity_weight` (5) and
        `seed` (0). For slides that are given by their paths, also `slide_mpp`, `missing_mpp`, `scene` and
        `allow_coarse`.

    Returns
    -------
    Translator
        `.to_source` and `.to_target` each restain a tensor of (n, 3, height, width) pixels from 0 to 255.

    Examples
    --------
    >>> ttt.train_translator("old-lab/", "new-lab/", "new-to-old", mpp=0.495)  # doctest: +SKIP
    >>> adapted = ttt.adapt(slide, model, region, "cyclegan", translator="new-to-old")  # doctest: +SKIP
    """
    require_known("train_translator", settings, TranslatorSettings, OpeningSettings)
    recipe = TranslatorSettings.from_keywords({"mpp": mpp, **settings})
    opening_settings = OpeningSettings.from_keywords(settings)
    run = RunSettings.from_keywords({"device": device, "precision": precision, "progress": progress})
    runtime = choose_runtime(run.device, run.precision)
    folder = checked_path("out", out)
    require_vacant(folder)
    opening = opening_settings.opening.among(_count_slide_paths(source) + _count_slide_paths(target))
    shape = PatchShape.of_crops(CROP_PX, recipe.mpp)
    source_patches = collect(source, shape, opening=opening).patches
    target_patches = collect(target, shape, opening=opening).patches
    samples = [_sample_pixels(source_patches), _sample_pixels(target_patches)]
    with unfinished_folder(folder, SAMPLES_FILE, SNAPSHOTS) as unfinished:
        translator = fit_translator(
            source_patches,
            target_patches,
            recipe,
            runtime,
            run.progress,
            checkpoints=unfinished,
            on_snapshot=lambda step, snapshot: _write_snapshot(unfinished, step, snapshot, samples),
        )
        _save_translator(translator, recipe, unfinished, folder)
    return load_translator(folder)


def _count_slide_paths(tissue: TissueSource) -> int:
    paths = [Path(item).expanduser() for item in tissue_items(tissue) if isinstance(item, str | os.PathLike)]
    return sum(not holds_patches(path) for path in paths)


def _sample_pixels(patches: Patches) -> Tensor:
    return load_pixels(patches.subset(patches.sample_indices(_SAMPLE_PATCHES, seed=0)), torch.device("cpu"))


def _write_snapshot(unfinished: Path, step: int, translator: Translator, samples: Sequence[Tensor]) -> None:
    """`samples` are a few patches of the source and of the target."""
    with replacing(unfinished / SNAPSHOTS / f"step-{step:06}", [TRANSLATOR_FILE]) as draft:
        write_translator(draft, translator)
    figure = _plot_samples(translator, samples[0], samples[1], f"After {step:,} steps")
    with replacing(unfinished, [SAMPLES_FILE]) as draft:
        figure.savefig(draft / SAMPLES_FILE, dpi=100)


def _save_translator(translator: Translator, settings: TranslatorSettings, unfinished: Path, folder: Path) -> None:
    lines = [
        "# A stain translator for napari-ttt",
        "",
        "It is a research tool, not a medical device. Translated tissue can look right and still mislead a model.",
        f"{SAMPLES_FILE} shows real patches: remove it before sharing this folder.",
        "",
        *(f"- **{name}:** {value}" for name, value in settings),
    ]
    with new_folder(folder) as draft:
        write_translator(draft, translator)
        (draft / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
        if (unfinished / SNAPSHOTS).exists():
            shutil.copytree(unfinished / SNAPSHOTS, draft / SNAPSHOTS)
        if (unfinished / SAMPLES_FILE).exists():
            shutil.copy(unfinished / SAMPLES_FILE, draft)


@torch.no_grad()
def _plot_samples(translator: Translator, source: Tensor, target: Tensor, title: str) -> Figure:
    as_source = translator.to_source(target)
    as_target = translator.to_target(source)
    rows = [
        ("Target", target),
        ("→ source", as_source),
        ("→ and back", translator.to_target(as_source)),
        ("Source", source),
        ("→ target", as_target),
        ("→ and back", translator.to_source(as_target)),
    ]
    figure = Figure((11, 8.4), layout="constrained")
    for axes, (name, patches) in zip(figure.subplots(len(rows)), rows, strict=True):
        axes.imshow(torch.cat(list(patches), 2).permute(1, 2, 0).byte().numpy())
        axes.set(xticks=[], yticks=[], ylabel=name)
    figure.suptitle(title)
    return figure
