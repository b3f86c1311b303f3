"""Maps as matplotlib figures."""

from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from napari_ttt.analysis.colours import Key, by_label, by_share, by_tissue_kind, class_colours, tissue_key
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_PICTURE_PX = 1200
_MAP_OPACITY = 0.5


def plot_maps(
    slide: Slide, maps: Mapping[str, PatchMap | None], bounds: Sequence[float], outlines: Sequence[Region] = ()
) -> Figure:
    """The tissue in level-0 `bounds` (left, top, right, bottom), once under each map. `outlines` are numbered."""
    pixels, extent = _tissue(slide, bounds)
    left, top, right, bottom = bounds
    mpp_x, mpp_y = slide.require_mpp_xy()
    width = 12 / max(2, len(maps))
    height = float(np.clip(width * (bottom - top) * mpp_y / (right - left) / mpp_x, 1.5, 8))
    figure = Figure((width * len(maps), height + 0.7), layout="constrained")
    for axes, (title, class_map) in zip(figure.subplots(1, len(maps), squeeze=False)[0], maps.items(), strict=True):
        axes.imshow(pixels, extent=extent)
        if class_map:
            _draw_map(axes, class_map)
        for number, region in enumerate(outlines, 1):
            for ring in shapely.get_rings(shapely.get_parts(region.geometry)):
                axes.plot(*ring.xy, color="black", linewidth=1)
            axes.annotate(str(number), region.bounds[:2], va="top", bbox={"facecolor": "white", "pad": 2})
        axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], aspect=mpp_y / mpp_x)
        axes.set_xlabel(f"{(right - left) * mpp_x / 1000:.3g} mm across")
        axes.set_title(title, parse_math=False)
    return figure


def plot_tissue(slide: Slide, grid: Grid, kinds: np.ndarray) -> Figure:
    """`kinds` has each patch's, for the whole grid."""
    x, y, width, height = slide.bounds
    figure = plot_maps(slide, {"Kept and left out": None}, (x, y, x + width, y + height))
    figure.set_figwidth(figure.get_figwidth() + 3)
    axes = figure.axes[0]
    axes.autoscale(False)
    _draw_cells(axes, by_tissue_kind(kinds), grid, np.zeros(2))
    _draw_legend(figure, tissue_key(kinds))
    return figure


def plot_view(screenshot: np.ndarray, key: Key, title: str) -> Figure:
    height, width = np.array(screenshot.shape[:2]) / 100
    figure = Figure((width + 3.5, height + 0.5), layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(screenshot)
    axes.set_axis_off()
    axes.set_title(title, parse_math=False)
    if key.scale:
        ramp = ListedColormap(by_share(np.linspace(0, 1, 256)) / 255)
        bar = figure.colorbar(ScalarMappable(Normalize(key.scale.low, key.scale.high), ramp), ax=axes, shrink=0.6)
        bar.set_label(key.scale.title, parse_math=False)
    else:
        _draw_legend(figure, key)
    return figure


def _draw_legend(figure: Figure, key: Key) -> None:
    swatches = [Patch(facecolor=colour / 255, edgecolor="grey") for colour in key.colours]
    title, *names = (f"{name}: {' | '.join(values)}" if values else name for name, *values in (key.header, *key.rows))
    legend = figure.legend(swatches, names, title=title, loc="outside right center", fontsize=8)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(parse_math=False, fontsize=8)


def _draw_map(axes: Axes, class_map: PatchMap) -> None:
    grid = class_map.patches.grid.painted
    cells = class_map.patches.painted_cells
    first = cells.min(0)
    end = cells.max(0) + 1
    labels = np.full(end - first, -1, np.int16)
    labels[tuple((cells - first).T)] = class_map.labels
    _draw_cells(axes, by_label(labels, class_colours(len(class_map.classes))), grid, first)


def _draw_cells(axes: Axes, colours: np.ndarray, grid: Grid, first_cell: np.ndarray) -> None:
    corners = np.array([first_cell, first_cell + colours.shape[:2]])
    (left, top), (right, bottom) = corners[:, ::-1] * grid.stride_px + grid.margin_px
    axes.imshow(colours, extent=(left, right, bottom, top), alpha=_MAP_OPACITY, interpolation="nearest")


def _tissue(slide: Slide, bounds: Sequence[float]) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """Pixels of the finest level that is small enough, and their left, right, bottom and top in level-0 pixels."""
    corners = np.reshape(bounds, (2, 2))
    for number, level in enumerate(slide.levels):
        downsample = np.array([slide.width / level.width, slide.height / level.height])
        first = np.floor(corners[0] / downsample).astype(int)
        end = np.ceil(corners[1] / downsample).astype(int)
        if max(end - first) <= _PICTURE_PX or number == len(slide.levels) - 1:
            break
    left, top = first * downsample
    right, bottom = end * downsample
    x, y, width, height = np.r_[first, end - first].tolist()
    return slide.read_for_viewing(x, y, width, height, number), (left, right, bottom, top)
