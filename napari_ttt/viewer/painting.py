"""From the state to pictures and words for the canvas. Pure functions: no Qt, no napari."""

import colorsys
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.viewer.state import Analysis, Comparison, Display, RegionResult, State

if TYPE_CHECKING:
    from napari_ttt.models.colour import ColourMap

# Okabe and Ito's colour-blind safe set, with white for its purple, which H&E would hide.
_PALETTE = ("56b4e9", "e69f00", "000000", "ffffff", "0072b2", "f0e442", "009e73")
_LAST_CLASS = "d55e00"  # usually the class of interest, such as tumour
RAMP = ("00204d", "009e73", "ffea46")  # probability 0, 0.5 and 1
_FAINT_ALPHA = 90
OUTLINE_COLOUR, CURTAIN_COLOUR, FOCUS_COLOUR = "#ffffff", "#00ffff", "#00ffff"


def class_colours(count: int) -> np.ndarray:
    """(count, 3) uint8."""
    colours = [tuple(bytes.fromhex(code)) for code in _PALETTE[: count - 1]]
    for extra in range(count - 1 - len(colours)):
        hue = 0.1 + 0.55 * (extra * 0.618 % 1)  # from orange to blue, skipping pink and purple
        colours.append(tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1 - extra % 3 / 4)))
    return np.array([*colours, tuple(bytes.fromhex(_LAST_CLASS))], np.uint8)


def map_placement(grid: Grid, mpp: float) -> dict[str, tuple[float, float]]:
    # napari places pixel centres, and the centre of a patch of P pixels is (P − 1) / 2 from its first.
    return {"scale": (grid.stride_px * mpp,) * 2, "translate": ((grid.patch_px - 1) / 2 * mpp,) * 2}


def comparison_in_effect(state: State) -> Comparison | None:
    """None where there is nothing to compare, or a context size is showing instead."""
    result = state.result
    if result is None or result.after is None or context_in_effect(result, state.display) is not None:
        return None
    return state.display.comparison


def pane_comparisons(state: State) -> list[Comparison | None]:
    comparison = comparison_in_effect(state)
    return [Comparison.UNADAPTED, Comparison.ADAPTED] if comparison is Comparison.SIDE_BY_SIDE else [comparison]


def colour_in_effect(state: State, pane: Comparison | None) -> "ColourMap | None":
    attempt = state.result and state.result.attempt
    is_wanted = state.display.recoloured and pane in (Comparison.ADAPTED, Comparison.CHANGED)
    return attempt.colour if attempt and is_wanted else None


def context_in_effect(result: RegionResult, display: Display) -> int | None:
    if result.sweep is None or display.context_index is None:
        return None
    return min(display.context_index, len(result.sweep.context_px) - 1)


def paint_map(analysis: Analysis, display: Display, comparison: Comparison | None) -> np.ndarray:
    """RGBA, one pixel a grid cell. Outside the selected region the map is always unadapted."""
    grid, class_map, result = analysis.grid, analysis.class_map, analysis.selected
    if class_map is None or comparison is Comparison.CHANGED:
        image = np.zeros((grid.rows, grid.columns, 4), np.uint8)
    else:
        image = _colour(class_map.labels, class_map.probabilities, display)
    if result is None:
        return image
    cells, shown = result.before.patches.cells, result.before.probabilities
    if result.sweep and (size := context_in_effect(result, display)) is not None:
        shown = result.sweep.probabilities[size]
    elif result.after and comparison is Comparison.CHANGED:
        changed = result.before.labels != result.after.labels
        cells, shown = cells[changed], result.after.probabilities[changed]
    elif result.after and comparison is Comparison.CURTAIN:
        is_adapted = grid.centres(cells)[:, :1] > curtain_x(grid, result.region, display)
        shown = np.where(is_adapted, result.after.probabilities, shown)
    elif result.after and comparison is Comparison.ADAPTED:
        shown = result.after.probabilities
    image[tuple(cells.T)] = _colour(shown.argmax(1), shown, display)
    return image


def curtain_x(grid: Grid, region: Region, display: Display) -> float:
    """The cell edge nearest to where the curtain was dragged, in level-0 pixels."""
    left, _, right, _ = region.bounds
    cells = (left + display.curtain * (right - left) - grid.margin_px) / grid.stride_px
    return round(cells) * grid.stride_px + grid.margin_px


def outlines(state: State, grid: Grid) -> tuple[np.ndarray, list[str]]:
    """Line segments as napari vectors, in slide pixels, and a colour for each."""
    result, lines = state.result, []
    if region := state.pending_region or (result and result.region):
        # Dashes of black and white show on glass and on tissue alike.
        dashed = region.geometry.segmentize(max(grid.stride_px / 2, region.geometry.length / 400))
        lines += [(ring, [OUTLINE_COLOUR, "#000000"]) for ring in shapely.get_rings(shapely.get_parts(dashed))]
    if result and not state.pending_region:
        if comparison_in_effect(state) is Comparison.CURTAIN:
            x, (_, top, _, bottom) = curtain_x(grid, result.region, state.display), result.region.bounds
            reach = grid.stride_px / 2
            lines.append((shapely.LineString([(x, top - reach), (x, bottom + reach)]), [CURTAIN_COLOUR]))
        centre = shapely.Point(grid.centres(result.before.patches.cells[[result.focus]])[0])
        lines.append((centre.buffer(grid.stride_px / 2).envelope.exterior, [FOCUS_COLOUR]))
    vectors, colours = [np.empty((0, 2, 2))], []
    for line, pattern in lines:
        points = shapely.get_coordinates(line)[:, ::-1] - 0.5  # from pixel edges to napari's pixel centres
        vectors.append(np.stack([points[:-1], np.diff(points, axis=0)], axis=1))
        colours += np.resize(pattern, len(points) - 1).tolist()
    return np.concatenate(vectors), colours


def caption(state: State, analysis: Analysis) -> str:
    """Says which map is showing, so that an adapted one is never taken for the unadapted one."""
    result, baseline, comparison = state.result, analysis.baseline, comparison_in_effect(state)
    if result and result.sweep and (size := context_in_effect(result, state.display)) is not None:
        return f"{baseline}, with {result.sweep.context_px[size]} px of context in the region"
    if not (result and result.report) or comparison in (None, Comparison.UNADAPTED):
        return baseline
    is_recoloured = any(colour_in_effect(state, pane) for pane in pane_comparisons(state))
    adapted = f"adapted ({result.report.method}{'; tissue recoloured' if is_recoloured else ''})"
    if comparison in (Comparison.CURTAIN, Comparison.SIDE_BY_SIDE):
        return f"Left: {baseline.lower()}\nRight, in the region: {adapted}"
    return f"Changed patches only, {adapted}" if comparison is Comparison.CHANGED else f"In the region: {adapted}"


def readout(analysis: Analysis, display: Display, x: float, y: float) -> list[str]:
    """The likeliest classes of the patch under a level-0 point, a line for each map that has it."""
    cell, class_map, result = analysis.grid.cell_at(x, y), analysis.class_map, analysis.selected
    rows = {}
    if result and (index := result.index_of(cell)) is not None:
        rows[analysis.baseline] = result.before.probabilities[index]
        if result.sweep and (size := context_in_effect(result, display)) is not None:
            rows[f"{result.sweep.context_px[size]} px of context"] = result.sweep.probabilities[size, index]
        elif result.after:
            rows["Adapted"] = result.after.probabilities[index]
    elif class_map and min(cell) >= 0 and np.less(cell, class_map.labels.shape).all() and class_map.labels[cell] >= 0:
        rows["This patch"] = class_map.probabilities[cell]
    lines, classes = [], analysis.model.classes
    for name, values in rows.items():
        shown = [label for label in np.argsort(-values)[:3] if values[label] >= 0.01]
        shown += [] if display.probability_of in (None, *shown) else [display.probability_of]
        lines.append(f"{name}: {', '.join(f'{classes[label]} {values[label]:.0%}' for label in shown)}")
    return lines


def _colour(labels: np.ndarray, probabilities: np.ndarray, display: Display) -> np.ndarray:
    if display.probability_of is None:
        opaque = np.pad(class_colours(probabilities.shape[-1]), ((0, 0), (0, 1)), constant_values=255)
        return np.pad(opaque, ((0, 1), (0, 0))).take(labels, axis=0)  # label -1 takes the added clear row
    stops = np.array([list(bytes.fromhex(code + "ff")) for code in RAMP])
    ramp = np.stack([np.interp(np.linspace(0, 2, 256), range(3), channel) for channel in stops.T], axis=1)
    values = probabilities[..., display.probability_of]
    image = ramp.round().astype(np.uint8).take((255 * values).round().astype(int), axis=0)
    image[..., 3] = np.where(values >= display.threshold, 255, _FAINT_ALPHA) * (labels >= 0)
    return image
