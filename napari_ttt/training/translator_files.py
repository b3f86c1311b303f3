"""A translator's folder: its weights, those along the way, sample pictures and a card."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from napari_ttt.files import new_folder, replacing
from napari_ttt.models.translator import TRANSLATOR_FILE, Translator, write_translator
from napari_ttt.training.cyclegan import CycleGanSettings

SAMPLES_FILE, SNAPSHOTS = "samples.png", "snapshots"
SAMPLE_PATCHES = 8
_ROWS = ("Target", "→ source", "→ and back", "Source", "→ target", "→ and back")


def write_snapshot(work: Path, step: int, translator: Translator, samples: Sequence[Tensor]) -> None:
    """`samples` are a few patches of the source and of the target."""
    with replacing(work / SNAPSHOTS / f"step-{step:06}", [TRANSLATOR_FILE]) as draft:
        write_translator(draft, translator)
    with replacing(work, [SAMPLES_FILE]) as draft:
        _plot_samples(translator, samples[0], samples[1], f"After {step:,} steps").savefig(
            draft / SAMPLES_FILE, dpi=100
        )


def save_translator(translator: Translator, settings: CycleGanSettings, work: Path, folder: Path) -> None:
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
        if (work / SNAPSHOTS).exists():
            shutil.copytree(work / SNAPSHOTS, draft / SNAPSHOTS)
        if (work / SAMPLES_FILE).exists():
            shutil.copy(work / SAMPLES_FILE, draft)


@torch.no_grad()
def _plot_samples(translator: Translator, source: Tensor, target: Tensor, title: str) -> Figure:
    rows = []
    for real, there, back in (
        (target, translator.to_source, translator.to_target),
        (source, translator.to_target, translator.to_source),
    ):
        rows += [real, translated := there(real), back(translated)]
    figure = Figure((11, 8.4), layout="constrained")
    for axes, name, patches in zip(figure.subplots(len(rows)), _ROWS, rows, strict=True):
        axes.imshow(torch.cat(list(patches), 2).permute(1, 2, 0).byte().numpy())
        axes.set(xticks=[], yticks=[], ylabel=name)
    figure.suptitle(title)
    return figure
