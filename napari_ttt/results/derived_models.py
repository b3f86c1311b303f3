"""Saving a model made from another, with a card that says what it is."""

from pathlib import Path

from napari_ttt.models.model import Model
from napari_ttt.models.storage import save_model
from napari_ttt.training.card import as_markdown_text


def save_adapted(adapted: Model, original: Model, slide_count: int, folder: Path) -> None:
    """The card names no slide, since a slide's name can identify a patient."""
    report = adapted.report
    assert report is not None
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
    save_model(adapted, folder, "\n".join(lines) + "\n")


def save_profiled(model: Model, classes: str, folder: Path) -> None:
    assert model.profile is not None
    name = as_markdown_text(model.name)
    lines = [
        f"# {name}, profiled",
        "",
        f"It is a research tool, not a medical device. Its predictions, data and credit are {name}'s.",
        "",
        f"- **Profile:** {len(model.profile.kinds):,} patches, with {classes} classes",
    ]
    save_model(model, folder, "\n".join(lines) + "\n")
