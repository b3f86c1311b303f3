"""The model card that is saved beside the weights."""

import os
import re
from dataclasses import dataclass

import numpy as np

from napari_ttt.inference.runtime import Runtime
from napari_ttt.metrics import f1_scores
from napari_ttt.models.card import as_markdown_text
from napari_ttt.models.model import Model
from napari_ttt.slides.slide import printable
from napari_ttt.zoo import HUB_PREFIX


@dataclass(frozen=True)
class Score:
    """Results on one held-out set."""

    name: str
    patches: int
    confusion: np.ndarray  # (true, predicted): of patches, or of a segmenter's area

    @property
    def recalls(self) -> dict[int, float]:
        return {label: float(row[label] / row.sum()) for label, row in enumerate(self.confusion) if row.any()}

    @property
    def f1s(self) -> dict[int, float]:
        return {label: float(f1_scores(self.confusion)[label]) for label in self.recalls}

    @property
    def mean_f1(self) -> float:
        return float(np.mean(list(self.f1s.values())))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(list(self.recalls.values())))


def write_card(
    model: Model, patch_count: int, scores: list[Score], kept: str, runtime: Runtime, command: str, credit: str | None
) -> str:
    config, kind = model.config, "U-Net" if model.config.is_segmenter else "patch classifier"
    lines = [
        f"# {as_markdown_text(model.name)}",
        "",
        f"A {kind} for napari-ttt. It is a research tool, not a medical device.",
        "",
        f"- **Classes:** {as_markdown_text(', '.join(model.classes))}",
        f"- **Patches:** {config.patch_size_pixels} px at {config.spacing_um_px} µm/px; "
        f"a label describes the middle {config.labelled_pixels} px",
        f"- **Network:** {config.architecture} up to {model.network.layers[-1]}; "
        f"self-supervised head: {config.secondary_task or 'none'}",
        f"- **Trained on:** {patch_count:,} patches ({runtime})",
        *([f"- **Data:** {as_markdown_text(credit)}"] if credit else []),
        "",
        "## Command",
        "",
        *(f"    {line}" for line in printable(command).splitlines()),
    ]
    if scores:
        rows = [
            ["", *(as_markdown_text(score.name) for score in scores)],
            ["---"] * (len(scores) + 1),
            ["Patches", *(f"{score.patches:,}" for score in scores)],
            ["**Balanced accuracy**", *(f"**{score.balanced_accuracy:.1%}**" for score in scores)],
            ["Accuracy", *(f"{score.accuracy:.1%}" for score in scores)],
        ]
        for label, name in enumerate(model.classes):
            recalls = (score.recalls.get(label) for score in scores)
            rows.append(
                [f"Recall: {as_markdown_text(name)}", *("–" if value is None else f"{value:.1%}" for value in recalls)]
            )
            f1s = (score.f1s.get(label) for score in scores)
            rows.append([f"F1: {as_markdown_text(name)}", *("–" if value is None else f"{value:.3f}" for value in f1s)])
        lines += [
            "",
            "## Held-out accuracy",
            "",
            kept,
            "",
        ]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines) + "\n"


def public_source(source: str) -> str:
    """A network's name in timm or on the hub as it is, and a placeholder for one on the user's disk."""
    is_published = source.startswith(HUB_PREFIX) or re.fullmatch(r"[\w.-]+", source)
    return source if is_published and not os.path.exists(source) else "PATH"  # noqa: PTH110  (never raises)
