"""The card of a model that was made from another: imported, adapted or profiled."""

import re

from napari_ttt.models.history import AdaptationStep, ProfilingStep
from napari_ttt.models.model import Model
from napari_ttt.slides.slide import printable


def card_of(model: Model) -> str:
    """It names no slide and none of the user's files, since such a name can identify a patient."""
    config = model.config
    title = as_markdown_text(model.published_name or f"A {config.architecture} model")
    lines = [
        f"# {title}{', adapted' if config.adapted_by else ''}",
        "",
        "It is a research tool, not a medical device. Its data, credit and licence are those of the original.",
        "",
        f"- **Classes:** {as_markdown_text(', '.join(model.classes))}",
        f"- **Patches:** {config.patch_size_pixels} px at {config.spacing_um_px} µm/px",
        f"- **Network:** {as_markdown_text(config.architecture)}",
    ]
    if config.adapted_by:
        methods = as_markdown_text(", ".join(config.adapted_by))
        lines.append(f"- **Adapted by:** {methods}. Its accuracy is unmeasured")
        if model.original_weights is not None:
            lines.append(f"- **Before adapting:** SHA-256 {model.unadapted().fingerprint}")
    if model.history:
        lines += ["", "## History", ""]
        lines += [f"{number}. {_describe(step)}" for number, step in enumerate(model.history, 1)]
    return "\n".join(lines) + "\n"


def _describe(step: AdaptationStep | ProfilingStep) -> str:
    if isinstance(step, ProfilingStep):
        return str(step)
    report = step.report
    settings = ", ".join(f"{name} = {value}" for name, value in {**report.settings, "seed": report.seed}.items())
    slides = "one slide" if step.slide_count == 1 else f"{step.slide_count:,} slides"
    outcome = ", which changed nothing" if report.declined else ""
    return f"`{report.method}` ({settings}) on {slides}{outcome}. {as_markdown_text(report.summary)}"


def as_markdown_text(text: str) -> str:
    """Escape a user's words, so that they stay plain text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(printable(text).split()))
