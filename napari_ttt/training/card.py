"""The model card that is saved beside the weights. It holds no path and no slide's name."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.card import as_markdown_text
from napari_ttt.slides.slide import printable
from napari_ttt.training.run import FittedModel
from napari_ttt.training.scoring import Score
from napari_ttt.zoo import HUB_PREFIX

NETWORK_SETTINGS = ("encoder", "oracle")


def model_card(fitted: FittedModel, runtime: Runtime, command: str, credit: str | None) -> str:
    model = fitted.model
    config = model.config
    kind = "U-Net" if config.is_segmenter else "patch classifier"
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
        f"- **Trained on:** {fitted.patch_count:,} patches ({runtime})",
    ]
    if credit:
        lines.append(f"- **Data:** {as_markdown_text(credit)}")
    lines += ["", "## Command", ""]
    lines += [f"    {line}" for line in printable(command).splitlines()]
    if fitted.scores:
        lines += ["", "## Held-out accuracy", "", " ".join(fitted.notes), ""]
        lines += _score_table(fitted.scores, model.classes)
    return "\n".join(lines) + "\n"


def _score_table(scores: Mapping[str, Score], classes: Sequence[str]) -> list[str]:
    columns = list(scores.values())
    rows = [
        ["", *map(as_markdown_text, scores)],
        ["---"] * (len(columns) + 1),
        ["Patches", *(f"{score.patch_count:,}" for score in columns)],
        ["**Balanced accuracy**", *(f"**{score.balanced_accuracy:.1%}**" for score in columns)],
        ["Accuracy", *(f"{score.accuracy:.1%}" for score in columns)],
    ]
    for name in classes:
        rows.append([f"Recall: {as_markdown_text(name)}", *(_cell(each.recalls.get(name), ".1%") for each in columns)])
        rows.append([f"F1: {as_markdown_text(name)}", *(_cell(each.f1s.get(name), ".3f") for each in columns)])
    return [f"| {' | '.join(row)} |" for row in rows]


def _cell(value: float | None, number_format: str) -> str:
    return "–" if value is None else format(value, number_format)


def public_command(data_count: int, options: Mapping[str, object]) -> str:
    """Write the train command that has these checked options, with placeholders for paths and slides."""
    words = ["napari-ttt", "train", *_placeholders("DATA", data_count)]
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [f"--{flag}", *_public_values(name, value)]
    return shlex.join(words)


def _public_values(name: str, value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={each or ''}" for key, each in value.items()]
    values = value if isinstance(value, list) else [value]
    if name == "test_slides":
        return _placeholders("SLIDE", len(values))
    if isinstance(value, Path):
        return [name.upper()]
    if name in NETWORK_SETTINGS:
        return [public_source(str(value))]
    return [str(each).removesuffix(".0") if isinstance(each, float) else str(each) for each in values]


def _placeholders(word: str, count: int) -> list[str]:
    return [word] if count == 1 else [f"{word}_1", "...", f"{word}_{count}"]


def public_source(source: str) -> str:
    """Keep a network's name in timm or on the hub, and give a placeholder for one on the user's disk."""
    is_published = source.startswith(HUB_PREFIX) or re.fullmatch(r"[\w.-]+", source)
    return source if is_published and not os.path.exists(source) else "PATH"  # noqa: PTH110  (never raises)
