"""One HTML page that holds its own pictures, and loads nothing."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.analysis.colours import class_colours
from napari_ttt.analysis.slide_results import Adaptation, RegionResults, SlideResults
from napari_ttt.charts.drawing import plot_charts
from napari_ttt.context.files import plot_context
from napari_ttt.data.slide_patches import grid_for, judge_grid
from napari_ttt.files import replacing
from napari_ttt.inference.prediction import Prediction, describe_changes
from napari_ttt.reports.figures import plot_maps, plot_tissue
from napari_ttt.shift.charts import SHIFT_CHARTS, Evidence, Variant
from napari_ttt.slides.overview.segmentation import Kind

REPORT_FILE = "report.html"


def write_report(path: Path, results: SlideResults) -> None:
    slide, (x, y, width, height) = results.slide, results.slide.bounds
    maps = {"Tissue": None, **({"Classes, as the model is": results.whole} if results.whole else {})}
    overview = plot_maps(slide, maps, (x, y, x + width, y + height), [each.region for each in results.regions])
    template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    html = page.render(
        run=results.describe(),
        config=results.model.config,
        overview=_picture(overview, "jpeg"),
        left_out=_left_out_picture(results),
        areas=_areas({"Area": results.whole}) if results.whole else None,
        missing=results.whole.left_out_note if results.whole else "",
        regions=[_describe(results, each) for each in results.regions],
    )
    with replacing(path.parent, [path.name]) as draft:
        (draft / path.name).write_text(html, encoding="utf-8")


def _left_out_picture(results: SlideResults) -> str | None:
    if not results.options["tissue_only"]:
        return None
    slide, config = results.slide, results.model.config
    grid = grid_for(slide, config, max(results.options["stride"], config.labelled_pixels))
    kinds = judge_grid(slide, config, grid)
    return _picture(plot_tissue(slide, grid, kinds), "jpeg") if kinds.max() > Kind.TISSUE else None


def _describe(results: SlideResults, found: RegionResults) -> dict[str, Any]:
    before = found.before
    assert before is not None
    adapted = [each for each in found.adaptations if not each.report.declined]
    maps = {"Unadapted": before}
    for number, each in enumerate(adapted, 1):
        maps[f"Adapted{f' {number}' if len(adapted) > 1 else ''} ({each.report.method})"] = each.after
    boxes = before.boxes
    bounds = (*boxes[:, :2].min(0), *(boxes[:, :2] + boxes[:, 2:]).max(0))
    shift_picture = None
    if found.shift:
        variant = next((Variant("Adapted", each.seen) for each in reversed(adapted) if each.seen), None)
        charts = {
            title: chart(Evidence(found.shift, found.likelihood, variant)) for title, chart in SHIFT_CHARTS.items()
        }
        shift_picture = _picture(plot_charts({title: chart for title, chart in charts.items() if chart.lines}))
    labels = [each.labels for each in maps.values()]
    return {
        "bounds": [round(edge) for edge in found.region.bounds],
        "patches": len(before.patches),
        "missing": before.left_out_note,
        "maps": _picture(plot_maps(results.slide, {"Tissue": None, **maps}, bounds), "jpeg"),
        "areas": _areas(maps),
        "adaptations": [(each.report, _describe_adaptation(before, each)) for each in found.adaptations],
        "accuracy": None if found.truth is None else describe_accuracy(found.truth, *labels, unit=before.unit),
        "shift": found.shift,
        "shift_picture": shift_picture,
        "sweep": next(iter(found.sweeps.values()), None),
        "context_picture": _picture(plot_context(found.sweeps, found.sweep_truth)) if found.sweeps else None,
    }


def _describe_adaptation(before: Prediction, adaptation: Adaptation) -> str:
    if adaptation.report.declined:
        return "Not adapted."
    changes = describe_changes(before, adaptation.after)
    return f"{changes} Checked by eye: {adaptation.marks}." if adaptation.marks else changes


def _areas(maps: dict[str, Prediction]) -> dict[str, Any]:
    classes, areas = next(iter(maps.values())).classes, np.array([each.areas_mm2 for each in maps.values()])
    colours, shares = class_colours(len(classes)), areas / areas.sum(1, keepdims=True)
    rows = [
        (bytes(colour).hex(), name, [f"{area:.3g} mm² ({share:.0%})" for area, share in zip(*values, strict=True)])
        for colour, name, *values in zip(colours, classes, areas.T, shares.T, strict=True)
    ]
    return {"titles": list(maps), "rows": rows}


def _picture(figure: Figure, kind: str = "png") -> str:
    figure.savefig(content := io.BytesIO(), format=kind, dpi=100)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
