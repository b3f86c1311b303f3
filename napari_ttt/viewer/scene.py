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
from napari_ttt.viewer.region_result import RegionResult, Simulation, Sweeping
from napari_ttt.viewer.state import Analysis, Comparison, ContextView, Display, Measure, State

if TYPE_CHECKING:
    from napari_ttt.models.colour import ColourTransform

Cell = tuple[int, int]
_SHIFT_RANGE = (0.5, 3.5)


@dataclass(frozen=True, eq=False)
class Pane:
    title: str = ""
    region_colours: Callable[[], np.ndarray] | None = None  # RGBA for each of the region's patches
    colour_map: ColourTransform | None = None  # to show the tissue through


@dataclass(frozen=True, eq=False)
class Scene:
    """Colours are made on demand, since docks and the pointer need only the rest."""

    caption: str
    slide_colours: Callable[[], np.ndarray] | None  # RGBA for each cell of the grid
    panes: list[Pane] = field(default_factory=lambda: [Pane()])
    has_curtain: bool = False
    comparison: Comparison | None = None
    simulation: Simulation | None = None
    key: Key | None = None  # None is the classes
    readings: dict[str, np.ndarray] = field(default_factory=dict)  # further probabilities of the region's patches
    baseline: np.ndarray | None = None  # what those are compared with, where it is not the region's map
    describe: Callable[[Cell], str | None] = lambda cell: None


def scene_for(state: State, analysis: Analysis) -> Scene:
    display, result = state.display, analysis.selected
    if display.shows_tissue:
        return _tissue_scene(analysis)
    if display.measure:
        return _measure_scene(analysis, display.measure)
    if result and state.simulation:
        return _simulated_scene(analysis, display, state.simulation)
    if result and display.topic == "context" and (sweepings := analysis.sweepings(result)):
        if display.context_view.size_count:
            return _sizes_scene(analysis, display, result, sweepings[0])
        return _stability_scene(analysis, display, result, sweepings[0])
    if result and result.after:
        return _adapted_scene(analysis, display, result)
    pane = Pane(region_colours=partial(_colours, display, result.before.probabilities) if result else None)
    return Scene(analysis.baseline, _class_map(analysis, display), [pane])


def paint(scene: Scene, pane: Pane, analysis: Analysis) -> np.ndarray:
    """RGBA, one pixel a cell. What a segmenter knows only by patch covers all of the patch's cells."""
    grid, split = analysis.grid.painted, analysis.grid.split
    image = scene.slide_colours() if scene.slide_colours else np.zeros((grid.rows, grid.columns, 4), np.uint8)
    if len(image) < grid.rows:
        image = image.repeat(split, 0).repeat(split, 1)
    if pane.region_colours and analysis.selected:
        cells, colours = analysis.selected.before.patches.painted_cells, pane.region_colours()
        image[tuple(cells.T)] = colours.repeat(len(cells) // len(colours), 0)
    return image


def shown_sizes(display: Display, count: int) -> list[int]:
    return [min(size, count - 1) for size in display.context_sizes]


def curtain_x(grid: Grid, region: Region, display: Display) -> float:
    """The cell edge nearest to where the curtain was dragged, in level-0 pixels."""
    grid, (left, _, right, _) = grid.painted, region.bounds
    cells = (left + display.curtain * (right - left) - grid.margin_px[0]) / grid.stride_px[0]
    return round(cells) * grid.stride_px[0] + grid.margin_px[0]


def readout(scene: Scene, analysis: Analysis, display: Display, x: float, y: float) -> list[str]:
    """What is known of the patch under a level-0 point, a line for each map that has it."""
    grid, class_map, result = analysis.grid, analysis.class_map, analysis.selected
    cell, rows = grid.cell_at(x, y), {}
    if not (0 <= cell[0] < grid.rows and 0 <= cell[1] < grid.columns):
        return []
    painted = grid.painted.cell_at(x, y)
    if result and (index := result.index_of(cell)) is not None:
        index = (index * grid.split + painted[0] % grid.split) * grid.split + painted[1] % grid.split
        maps = {
            analysis.baseline: result.before.probabilities if scene.baseline is None else scene.baseline,
            **scene.readings,
        }
        rows = {name: values[index] for name, values in maps.items() if values[index].any()}
    elif class_map and class_map.labels[painted] >= 0:
        rows["This patch" if grid.split == 1 else "Here"] = class_map.probabilities[painted]
    lines, classes = [], analysis.model.classes
    for name, values in rows.items():
        shown = [label for label in np.argsort(-values)[:3] if values[label] >= 0.01]
        shown += [] if display.probability_of in (None, *shown) else [display.probability_of]
        lines.append(f"{name}: {', '.join(f'{classes[label]} {values[label]:.0%}' for label in shown)}")
    return [*lines, *filter(None, [scene.describe(cell)])]


def _colours(display: Display, probabilities: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    if labels is None:
        labels = np.where(probabilities.any(1), probabilities.argmax(1), -1)
    if display.probability_of is None:
        return by_label(labels, class_colours(probabilities.shape[-1]))
    values = probabilities[..., display.probability_of]
    return by_share(np.where(labels < 0, np.nan, values), values < display.threshold)


def _class_map(analysis: Analysis, display: Display) -> Callable[[], np.ndarray] | None:
    """Outside the selected region the map is always unadapted."""
    class_map = analysis.class_map
    return partial(_colours, display, class_map.probabilities, class_map.labels) if class_map else None


def _behind_curtain(
    analysis: Analysis, display: Display, result: RegionResult, left: np.ndarray, right: np.ndarray
) -> Pane:
    def colours() -> np.ndarray:
        x = analysis.grid.painted.centres(result.before.patches.painted_cells)[:, :1]
        return _colours(display, np.where(x > curtain_x(analysis.grid, result.region, display), right, left))

    return Pane(region_colours=colours)


def _adapted_scene(analysis: Analysis, display: Display, result: RegionResult) -> Scene:
    assert result.attempt is not None
    comparison, baseline, attempt = display.comparison, analysis.baseline, result.attempt
    before, after = result.before.probabilities, attempt.after.probabilities
    colour_map = attempt.colour if display.recoloured else None
    name = f"adapted ({attempt.report.method}{'; tissue recoloured' if colour_map else ''})"
    unadapted = Pane(baseline.lower(), partial(_colours, display, before))
    adapted = Pane("adapted", partial(_colours, display, after), colour_map)

    def changed() -> np.ndarray:
        return _colours(display, after, np.where(before.argmax(1) != after.argmax(1), after.argmax(1), -1))

    both = f"Left: {baseline.lower()}\nRight, in the region: {name}"
    caption, panes = {
        Comparison.ADAPTED: (f"In the region: {name}", [adapted]),
        Comparison.UNADAPTED: (baseline, [unadapted]),
        Comparison.CURTAIN: (
            both,
            [replace(_behind_curtain(analysis, display, result, before, after), colour_map=colour_map)],
        ),
        Comparison.SIDE_BY_SIDE: (both, [unadapted, adapted]),
        Comparison.CHANGED: (f"Changed {result.before.unit} only, {name}", [Pane("", changed, colour_map)]),
    }[comparison]
    around = None if comparison is Comparison.CHANGED else _class_map(analysis, display)
    return Scene(caption, around, panes, comparison is Comparison.CURTAIN, comparison, readings={"Adapted": after})


def _simulated_scene(analysis: Analysis, display: Display, simulation: Simulation) -> Scene:
    probabilities = simulation.prediction.probabilities
    return Scene(
        f"SIMULATED in the region: {simulation.name}, severity {simulation.severity:g}\n{analysis.baseline}",
        _class_map(analysis, display),
        [Pane(region_colours=partial(_colours, display, probabilities))],
        simulation=simulation,
        readings={"Simulated": probabilities},
    )


def _sizes_scene(analysis: Analysis, display: Display, result: RegionResult, sweeping: Sweeping) -> Scene:
    sweep, around = sweeping.sweep, _class_map(analysis, display)
    sizes = shown_sizes(display, len(sweep.context_px))
    titles, maps = (
        [f"{sweep.context_px[size]} px" for size in sizes],
        [sweep.probabilities[size].repeat(analysis.grid.split**2, 0) for size in sizes],
    )
    readings, baseline = dict(zip(titles, maps, strict=True)), result.before.by_patch.repeat(analysis.grid.split**2, 0)
    caption = f"{analysis.baseline}, with {f'{titles[0]} of' if len(sizes) == 1 else 'less'} context in the region"
    if not all(sweep.is_done[size].all() for size in sizes):
        caption += " (unfinished)"
    if display.context_view is ContextView.CURTAIN:
        pane = _behind_curtain(analysis, display, result, maps[0], maps[-1])
        return Scene(
            f"{caption}\nLeft: {titles[0]}\nRight: {titles[-1]}",
            around,
            [pane],
            True,
            readings=readings,
            baseline=baseline,
        )
    panes = [Pane(title, partial(_colours, display, each)) for title, each in zip(titles, maps, strict=True)]
    return Scene(caption, around, panes, readings=readings, baseline=baseline)


def _stability_scene(analysis: Analysis, display: Display, result: RegionResult, sweeping: Sweeping) -> Scene:
    from napari_ttt.context.stability import KINDS

    view, stability, sizes = display.context_view, sweeping.stability, sweeping.sweep.context_px
    caption = f"{view.value}{'' if sweeping.is_finished else ' (unfinished)'}"
    if stability is None:
        return Scene(caption, None)
    changes, most = stability.changes, 3 * max(1, -(-int(stability.changes.max()) // 3))

    def colours() -> np.ndarray:
        if view is ContextView.STABILITY:
            return by_label(stability.kinds, STABILITY_COLOURS)
        if view is ContextView.CHANGES:
            return by_share(np.where(stability.kinds < 0, np.nan, changes / most))
        return by_share(np.where(changes == 0, np.nan, sizes[stability.first_change] / sizes[0]))

    def describe(cell: Cell) -> str | None:
        if (index := result.index_of(cell)) is None:
            return None
        first = f", the first at {sizes[stability.first_change[index]]} px" if changes[index] else ""
        return f"Changes: {changes[index]}{first}"

    counts = zip(KINDS, stability.counts, stability.counts / max(stability.counts.sum(), 1), strict=True)
    rows = [[name, f"{count:,} ({share:.0%})"] for name, count, share in counts]
    keys = {
        ContextView.STABILITY: Key(["As context shrinks", "Patches"], rows, STABILITY_COLOURS),
        ContextView.CHANGES: Key.of_ramp("Changes of class", 0, most),
        ContextView.FIRST_CHANGE: Key.of_ramp("Context at the first change (px); clear is stable", 0, sizes[0]),
    }
    return Scene(caption, None, [Pane(region_colours=colours)], key=keys[view], describe=describe)


def _tissue_scene(analysis: Analysis) -> Scene:
    caption, kinds = "What counts as tissue. Glass is clear.", analysis.tissue_kinds
    if not analysis.tissue_only:
        caption += "\nWith glass ticked, every patch is classified all the same."
    if kinds is None:
        return Scene(caption, None, key=tissue_key(np.zeros(0, int)))
    return Scene(caption, partial(by_tissue_kind, kinds), key=tissue_key(kinds))


def _measure_scene(analysis: Analysis, measure: Measure) -> Scene:
    value_map, name = analysis.value_map(measure), analysis.reference.name if analysis.reference else "its source"
    if measure is Measure.SHIFT:
        low, high = _SHIFT_RANGE
        caption, unit = f"Shift from {name}. Faint patches are like it.", "× the usual limit"
    else:
        low, high = np.quantile(analysis.require_pixelcnn().source, [0.01, 0.99]) + np.array([-0.01, 0.01])
        caption, unit = f"PixelCNN log-likelihood, over the range of {name}", " nats a sub-pixel"
    key = Key.of_ramp(f"{measure.value} ({unit.strip()})", low, high)
    if value_map is None:
        return Scene(caption, None, key=key)

    def colours() -> np.ndarray:
        return by_share((value_map.values - low) / (high - low), measure is Measure.SHIFT and value_map.values <= 1)

    def describe(cell: Cell) -> str | None:
        return None if np.isnan(value := value_map.values[cell]) else f"{measure.value}: {value:.2f}{unit}"

    return Scene(caption, colours, key=key, describe=describe)
