"""One HTML page that holds its own pictures, and loads nothing."""

import base64
import io
import os
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.colours import class_colours
from napari_ttt.analysis.region import RegionAnalysis
from napari_ttt.analysis.work import Recipe
from napari_ttt.charts.drawing import plot_charts
from napari_ttt.context.files import plot_context
from napari_ttt.data.slide_patches import grid_for, judge_grid
from napari_ttt.errors import Error
from napari_ttt.files import replacing
from napari_ttt.inference.patch_map import PatchMap, describe_changes
from napari_ttt.models.history import Report
from napari_ttt.reports.figures import plot_maps, plot_tissue
from napari_ttt.shift.charts import SHIFT_CHARTS, Evidence, Variant
from napari_ttt.slides.overview.segmentation import Kind

REPORT_FILE = "report.html"


def write_report(results: Analysis, path: str | os.PathLike[str]) -> None:
    """Write one HTML page with the maps, areas, verdicts and context curves. It holds its pictures, and loads nothing.

    Parameters
    ----------
    results : Analysis
        From `analyse` or `load_results`.
    path : path
        The file, which appears whole or not at all. It replaces any of that name.

    Examples
    --------
    >>> ttt.write_report(ttt.analyse(slide, model, region, centre=140), "report.html")
    """
    if not isinstance(results, Analysis):
        raise Error(f"The results cannot be a {type(results).__name__}: pass what analyse or load_results gives.")
    path = Path(path).expanduser()
    x, y, width, height = results.slide.bounds
    whole = results.complete(results.class_map_step)
    regions = results.regions
    # Where the slide is itself a region, that section has its map.
    shows_whole = whole is not None and not any(each.before is whole for each in regions)
    maps = {"Tissue": None, **({"Classes, as the model is": whole} if shows_whole else {})}
    overview = plot_maps(results.slide, maps, (x, y, x + width, y + height), [each.region for each in regions])
    first_map = whole or next((found for each in regions for found in _maps_of(each).values()), None)
    template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    html = page.render(
        run=results.basis.record() | (first_map.provenance if first_map else {}),
        config=results.basis.model.config,
        overview=_picture(overview, "jpeg"),
        left_out=_left_out_picture(results.basis),
        areas=_areas({"Area": whole}) if whole and shows_whole else None,
        missing=whole.left_out_note if whole and shows_whole else "",
        regions=[_describe(each) for each in regions],
    )
    with replacing(path.parent, [path.name]) as draft:
        (draft / path.name).write_text(html, encoding="utf-8")


def _left_out_picture(basis: Basis) -> str | None:
    if not basis.tissue_only:
        return None
    config = basis.model.config
    grid = grid_for(basis.slide, config, max(basis.stride, config.labelled_pixels))
    kinds = judge_grid(basis.slide, config, grid)
    return _picture(plot_tissue(basis.slide, grid, kinds), "jpeg") if kinds.max() > Kind.TISSUE else None


def _maps_of(found: RegionAnalysis) -> dict[str, PatchMap]:
    maps = {"Unadapted": found.before} if found.before else {}
    adapted = [each for each in found.adaptations if not (each.report.declined and found.before)]
    for number, each in enumerate(adapted, 1):
        title = f"Adapted {number}" if len(adapted) > 1 else "Adapted"
        maps[f"{title} ({each.report.method})"] = each.after
    return maps


def _describe(found: RegionAnalysis) -> dict[str, Any]:
    recipes = [attempt.recipe for attempt in found.trials.attempts]
    return {
        "bounds": [round(edge) for edge in found.region.bounds],
        "maps": _describe_maps(found),
        "adaptations": [*filter(None, (_describe_adaptation(found, recipe) for recipe in recipes))],
        "shift": found.shift,
        "shift_picture": _shift_picture(found),
        "sweep": found.sweep,
        "context_picture": _picture(plot_context(found.sweeps, found.sweep_truth)) if found.sweeps else None,
    }


def _describe_maps(found: RegionAnalysis) -> dict[str, Any] | None:
    maps = _maps_of(found)
    if not maps:
        return None
    first = next(iter(maps.values()))
    boxes = first.boxes
    bounds = (*boxes[:, :2].min(0), *(boxes[:, :2] + boxes[:, 2:]).max(0))
    labels = [each.labels for each in maps.values()]
    return {
        "patches": len(first.patches),
        "missing": first.left_out_note,
        "picture": _picture(plot_maps(found.analysis.slide, {"Tissue": None, **maps}, bounds), "jpeg"),
        "areas": _areas(maps),
        "accuracy": None if found.truth is None else describe_accuracy(found.truth, *labels, unit=first.unit),
    }


def _describe_adaptation(found: RegionAnalysis, recipe: Recipe) -> tuple[Report, str] | None:
    adaptation = found.adaptation_by(recipe)
    if adaptation is None:
        return None
    if adaptation.report.declined:
        return adaptation.report, "Not adapted."
    changes = describe_changes(found.before, adaptation.after) if found.before else "Adapted."
    review = found.review_of(recipe)
    return adaptation.report, f"{changes} Checked by eye: {review.summary}." if review and review.gain else changes


def _shift_picture(found: RegionAnalysis) -> str | None:
    if not (found.shift and found.shift.is_complete):
        return None
    adapted = found.trials.shown and found.features_by(found.trials.shown)
    evidence = Evidence(found.shift, found.likelihood, Variant("Adapted", adapted) if adapted else None)
    charts = {title: chart(evidence) for title, chart in SHIFT_CHARTS.items()}
    return _picture(plot_charts({title: chart for title, chart in charts.items() if chart.lines}))


def _areas(maps: dict[str, PatchMap]) -> dict[str, Any]:
    classes = next(iter(maps.values())).classes
    colours = class_colours(len(classes))
    areas = np.array([each.areas_mm2 for each in maps.values()])
    shares = areas / areas.sum(1, keepdims=True)
    rows = [
        (bytes(colour).hex(), name, [f"{area:.3g} mm² ({share:.0%})" for area, share in zip(*values, strict=True)])
        for colour, name, *values in zip(colours, classes, areas.T, shares.T, strict=True)
    ]
    return {"titles": list(maps), "rows": rows}


def _picture(figure: Figure, file_type: str = "png") -> str:
    content = io.BytesIO()
    figure.savefig(content, format=file_type, dpi=100)
    return f"data:image/{file_type};base64,{base64.b64encode(content.getvalue()).decode()}"
