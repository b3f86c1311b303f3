"""From the state to what the canvas shows and says. Pure functions: no Qt, no napari."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.analysis.colours import (
    STABILITY_COLOURS,
    Key,
    by_label,
    by_share,
    by_tissue_kind,
    class_colours,
    tissue_key,
)
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.viewer.state import Comparison, ContextView, Display, State, Topic

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.close_ups import Simulation
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.inference.patch_map import PatchMap
    from napari_ttt.models.colour import ColourTransform

_CLASSES_READ_OUT = 3


@dataclass(frozen=True, eq=False)
class Pane:
    title: str = ""
    region_colours: Callable[[], np.ndarray] | None = None  # RGBA for each of the region's rows, or patches
    colour_map: ColourTransform | None = None  # to show the tissue through


@dataclass(frozen=True, eq=False)
class Scene:
    """Colours are made on demand, since docks and the pointer need only the rest."""

    caption: str
    slide_colours: Callable[[], np.ndarray] | None  # RGBA for each cell of the map
    panes: list[Pane] = field(default_factory=lambda: [Pane()])
    has_curtain: bool = False
    comparison: Comparison | None = None
    simulation: Simulation | None = None
    key: Key | None = None  # None is the classes
    readings: dict[str, PatchMap] = field(default_factory=dict)  # further class maps of the region
    baseline: PatchMap | None = None  # what those are compared with, where it is not the region's map
    describe: Callable[[float, float], str | None] = lambda x, y: None


def scene_for(state: State) -> Scene | None:
    analysis = state.analysis
    if analysis is None:
        return None
    display = state.display
    result = state.result
    if display.shows_tissue:
        return _tissue_scene(analysis)
    if display.score:
        return _score_scene(state, analysis, display.score)
    if result is None:
        return Scene(state.baseline, _slide_colours(analysis, display))
    if state.simulation:
        return _simulated_scene(state, analysis, state.simulation)
    if display.topic is Topic.CONTEXT and state.sweeps:
        if display.context_view.size_count:
            return _sizes_scene(state, result, state.sweeps[0])
        return _stability_scene(display.context_view, result, state.sweeps[0])
    if result.after:
        return _adapted_scene(state, result)
    return Scene(state.baseline, _slide_colours(analysis, display), [_pane("", display, result.class_map)])


def paint(scene: Scene, pane: Pane, state: State) -> np.ndarray:
    """RGBA, one pixel a cell."""
    assert state.analysis is not None
    grid = state.analysis.basis.grid.painted
    image = scene.slide_colours() if scene.slide_colours else np.zeros((grid.rows, grid.columns, 4), np.uint8)
    if pane.region_colours and state.result:
        state.result.class_map.paint(image, pane.region_colours())
    return image


def shown_sizes(display: Display, count: int) -> list[int]:
    return [min(size, count - 1) for size in display.context_sizes]


def curtain_x(grid: Grid, region: Region, display: Display) -> float:
    """The cell edge nearest to where the curtain was dragged, in level-0 pixels."""
    grid = grid.painted
    left, _, right, _ = region.bounds
    cells = (left + display.curtain * (right - left) - grid.margin_px[0]) / grid.stride_px[0]
    return round(cells) * grid.stride_px[0] + grid.margin_px[0]


def readout(scene: Scene, state: State, x: float, y: float) -> list[str]:
    """What is known of the patch under a level-0 point, a line for each map that has it."""
    whole = state.analysis.class_map if state.analysis else None
    maps = {}
    if state.result and state.result.class_map.patch_at(x, y) is not None:
        maps = {state.baseline: scene.baseline or state.result.class_map, **scene.readings}
    elif whole:
        maps = {"This patch" if whole.unit == "patches" else "Here": whole}
    lines = []
    for name, class_map in maps.items():
        row = class_map.row_at(x, y)
        if row is not None:
            lines.append(f"{name}: {_likeliest(class_map.probabilities[row], class_map.classes, state.display)}")
    return [*lines, *filter(None, [scene.describe(x, y)])]


def _likeliest(probabilities: np.ndarray, classes: list[str], display: Display) -> str:
    shown = [label for label in np.argsort(-probabilities)[:_CLASSES_READ_OUT] if probabilities[label] >= 0.01]
    if display.probability_of is not None and display.probability_of not in shown:
        shown.append(display.probability_of)
    return ", ".join(f"{classes[label]} {probabilities[label]:.0%}" for label in shown)


def _colours(display: Display, class_map: PatchMap) -> np.ndarray:
    """RGBA for each row."""
    if display.probability_of is None:
        return by_label(class_map.labels, class_colours(len(class_map.classes)))
    values = np.where(class_map.labels < 0, np.nan, class_map.probabilities[:, display.probability_of])
    return by_share(values, values < display.threshold)


def _pane(title: str, display: Display, class_map: PatchMap) -> Pane:
    return Pane(title, partial(_colours, display, class_map))


def _slide_colours(analysis: Analysis, display: Display) -> Callable[[], np.ndarray] | None:
    """Outside the selected region the map is always unadapted."""
    whole = analysis.class_map
    if whole is None:
        return None

    def colours() -> np.ndarray:
        if display.probability_of is None:
            return by_label(whole.label_picture, class_colours(len(whole.classes)))
        values = whole.picture_of(whole.probabilities[:, display.probability_of], np.nan)
        return by_share(values, values < display.threshold)

    return colours


def _behind_curtain(display: Display, result: RegionAnalysis, left: PatchMap, right: PatchMap) -> Pane:
    def colours() -> np.ndarray:
        is_right = left.row_centres[:, :1] > curtain_x(left.patches.grid, result.region, display)
        return np.where(is_right, _colours(display, right), _colours(display, left))

    return Pane(region_colours=colours)


def _adapted_scene(state: State, result: RegionAnalysis) -> Scene:
    adaptation = result.adaptation
    assert adaptation is not None
    display = state.display
    comparison = display.comparison
    before = result.class_map
    after = adaptation.after
    colour_map = adaptation.colour if display.recoloured else None
    name = f"adapted ({adaptation.report.method}{'; tissue recoloured' if colour_map else ''})"
    unadapted = _pane(state.baseline.lower(), display, before)
    adapted = replace(_pane("adapted", display, after), colour_map=colour_map)
    curtained = replace(_behind_curtain(display, result, before, after), colour_map=colour_map)

    def changed() -> np.ndarray:
        return _colours(display, after) * (before.labels != after.labels)[:, None]

    both = f"Left: {state.baseline.lower()}\nRight, in the region: {name}"
    caption, panes = {
        Comparison.ADAPTED: (f"In the region: {name}", [adapted]),
        Comparison.UNADAPTED: (state.baseline, [unadapted]),
        Comparison.CURTAIN: (both, [curtained]),
        Comparison.SIDE_BY_SIDE: (both, [unadapted, adapted]),
        Comparison.CHANGED: (f"Changed {before.unit} only, {name}", [Pane("", changed, colour_map)]),
    }[comparison]
    around = None if comparison is Comparison.CHANGED else _slide_colours(result.analysis, display)
    return Scene(caption, around, panes, comparison is Comparison.CURTAIN, comparison, readings={"Adapted": after})


def _simulated_scene(state: State, analysis: Analysis, simulation: Simulation) -> Scene:
    return Scene(
        f"SIMULATED in the region: {simulation.name}, severity {simulation.severity:g}\n{state.baseline}",
        _slide_colours(analysis, state.display),
        [_pane("", state.display, simulation.class_map)],
        simulation=simulation,
        readings={"Simulated": simulation.class_map},
    )


def _sizes_scene(state: State, result: RegionAnalysis, sweep: ContextSweep) -> Scene:
    display = state.display
    before = result.class_map
    sizes = shown_sizes(display, len(sweep.context_px))
    titles = [f"{sweep.context_px[size]} px" for size in sizes]
    maps = [before.with_patch_probabilities(sweep.probabilities[size], sweep.is_done[size]) for size in sizes]
    amount = f"{titles[0]} of" if len(sizes) == 1 else "less"
    caption = f"{state.baseline}, with {amount} context in the region"
    if not all(each.is_complete for each in maps):
        caption += " (unfinished)"
    scene = Scene(
        caption,
        _slide_colours(result.analysis, display),
        [_pane(title, display, each) for title, each in zip(titles, maps, strict=True)],
        readings=dict(zip(titles, maps, strict=True)),
        baseline=before.with_patch_probabilities(before.by_patch, np.ones(len(before.patches), bool)),
    )
    if display.context_view is not ContextView.CURTAIN:
        return scene
    pane = _behind_curtain(display, result, maps[0], maps[-1])
    return replace(scene, caption=f"{caption}\nLeft: {titles[0]}\nRight: {titles[-1]}", panes=[pane], has_curtain=True)


def _stability_scene(view: ContextView, result: RegionAnalysis, sweep: ContextSweep) -> Scene:
    from napari_ttt.context.stability import CATEGORIES

    stability = sweep.stability
    sizes = sweep.context_px
    changes = stability.changes
    most = 3 * max(1, -(-int(changes.max()) // 3))  # the key's four steps are then whole numbers

    def colours() -> np.ndarray:
        if view is ContextView.STABILITY:
            return by_label(stability.categories, STABILITY_COLOURS)
        if view is ContextView.CHANGES:
            return by_share(np.where(stability.categories < 0, np.nan, changes / most))
        return by_share(np.where(changes == 0, np.nan, sizes[stability.first_change] / sizes[0]))

    def describe(x: float, y: float) -> str | None:
        index = result.class_map.patch_at(x, y)
        if index is None:
            return None
        first = f", the first at {sizes[stability.first_change[index]]} px" if changes[index] else ""
        return f"Changes: {changes[index]}{first}"

    shares = stability.counts / max(stability.counts.sum(), 1)
    rows = [
        [name, f"{count:,} ({share:.0%})"]
        for name, count, share in zip(CATEGORIES, stability.counts, shares, strict=True)
    ]
    keys = {
        ContextView.STABILITY: Key(["As context shrinks", "Patches"], rows, STABILITY_COLOURS),
        ContextView.CHANGES: Key.of_ramp("Changes of class", 0, most),
        ContextView.FIRST_CHANGE: Key.of_ramp("Context at the first change (px); clear is stable", 0, sizes[0]),
    }
    caption = view.value if sweep.is_complete else f"{view.value} (unfinished)"
    return Scene(caption, None, [Pane(region_colours=colours)], key=keys[view], describe=describe)


def _tissue_scene(analysis: Analysis) -> Scene:
    caption = "What counts as tissue. Glass is clear."
    if not analysis.basis.tissue_only:
        caption += "\nWith glass ticked, every patch is classified all the same."
    kinds = analysis.tissue_kinds
    if kinds is None:
        return Scene(caption, None, key=tissue_key(np.zeros(0, int)))
    split = analysis.basis.grid.split
    return Scene(caption, lambda: by_tissue_kind(kinds.repeat(split, 0).repeat(split, 1)), key=tissue_key(kinds))


def _score_scene(state: State, analysis: Analysis, column: str) -> Scene:
    assert state.model is not None
    score = analysis.available_scores[column]
    look = score.look(state.model, analysis.reference_name, analysis.chosen_reference)
    title = f"{score.title} ({score.unit.strip()})" if score.unit else score.title
    key = Key.of_ramp(title, look.low, look.high)
    scores = analysis.get(analysis.score_step(column))
    if scores is None:
        return Scene(look.caption, None, key=key)

    def colours() -> np.ndarray:
        values = scores.picture_of(scores.values, np.nan)
        return by_share((values - look.low) / (look.high - look.low), values <= look.faint_up_to)

    def describe(x: float, y: float) -> str | None:
        index = scores.patch_at(x, y)
        return None if index is None else f"{score.title}: {scores.values[index]:.2f}{score.unit}"

    return Scene(look.caption, colours, key=key, describe=describe)
