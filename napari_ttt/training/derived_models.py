"""Saving a model made from another, with a card that says what it is."""

import os
import re
from dataclasses import replace
from pathlib import Path

from napari_ttt.adaptation.methods import METHODS
from napari_ttt.models import storage
from napari_ttt.models.model import Model, Report
from napari_ttt.training.card import as_markdown_text


def save_adapted(adapted: Model, original: Model, slide_count: int, folder: Path) -> None:
    """The card names no slide, since a slide's name can identify a patient."""
    report = adapted.report
    assert report is not None
    report = _without_file_names(report)
    settings = ", ".join(f"{name} = {value}" for name, value in {**report.settings, "seed": report.seed}.items())
    name = as_markdown_text(original.name)
    lines = [
        f"# {name}, {'unchanged' if report.declined else 'adapted'}",
        "",
        f"It is a research tool, not a medical device. Its accuracy is unmeasured; data and credit are {name}'s.",
        "",
        f"- **From:** {name} (SHA-256 {original.fingerprint})",
        f"- **Slides:** {slide_count}",
        f"- **Method:** `{report.method}` ({settings})",
        f"- **Outcome:** {as_markdown_text(report.summary)}",
    ]
    storage.write_model_folder(adapted, folder, "\n".join(lines) + "\n")


def _without_file_names(report: Report) -> Report:
    """A report gives a file as "NAME (SHA-256 …)". The user chose that name, perhaps after a slide."""
    settings = dict(report.settings)
    summary = report.summary
    for setting, field in METHODS[report.method].model_fields.items():
        if field.annotation is Path:
            name, _, checksum = settings[setting].rpartition(" (")
            settings[setting] = checksum.removesuffix(")")
            summary = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", f"the {setting}", summary)
    return replace(report, settings=settings, summary=summary)


def save_profiled(model: Model, classes: str, folder: Path) -> None:
    assert model.profile is not None
    name = as_markdown_text(model.name)
    lines = [
        f"# {name}, profiled",
        "",
        f"It is a research tool, not a medical device. Its predictions, data and credit are {name}'s.",
        "",
        f"- **Reference:** {len(model.profile.strata):,} patches, with {classes} classes",
    ]
    storage.write_model_folder(model, folder, "\n".join(lines) + "\n")


def save_model(model: Model, folder: str | os.PathLike[str]) -> None:
    """Write a model folder, which never replaces one that exists."""
    config, adapted = model.config, ", ".join(model.config.adapted_by) or "nothing"
    lines = [
        f"# {as_markdown_text(model.name)}",
        "",
        "It is a research tool, not a medical device. Its data, credit and licence are those of the original.",
        "",
        f"- **Classes:** {as_markdown_text(', '.join(model.classes))}",
        f"- **Patches:** {config.patch_size_pixels} px at {config.spacing_um_px} µm/px",
        f"- **Network:** {as_markdown_text(config.architecture)}, adapted by {adapted}",
    ]
    storage.write_model_folder(model, Path(folder).expanduser(), "\n".join(lines) + "\n")
