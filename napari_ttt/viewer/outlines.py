"""The lines drawn over the map: the region, the curtain, the clicked patch and annotations."""

import numpy as np
import shapely

from napari_ttt.slides.annotations.shapes import Annotations
from napari_ttt.slides.grid import Grid
from napari_ttt.viewer.scene import Scene, curtain_x
from napari_ttt.viewer.state import State

ACCENT_COLOUR = "#00ffff"
ANNOTATION_COLOUR = "#39ff14"
_MAX_SHAPES = 2000
_DASHES = ["#ffffff", "#000000"]  # black and white show on glass and on tissue alike
_SIMULATED_DASHES = ["#ffea00", "#000000"]


def outlines(state: State, scene: Scene, grid: Grid) -> tuple[np.ndarray, list[str]]:
    """Line segments as napari vectors, in slide pixels, and a colour for each."""
    result = state.result
    lines = []
    if state.region:
        region = state.region.region
        dashed = region.geometry.segmentize(max(grid.stride_px[0] / 2, region.geometry.length / 400))
        pattern = _SIMULATED_DASHES if scene.simulation else _DASHES
        lines += [(ring, pattern) for ring in shapely.get_rings(shapely.get_parts(dashed))]
    if result:
        if scene.has_curtain:
            x = curtain_x(grid, result.region, state.display)
            _, top, _, bottom = result.region.bounds
            reach = grid.stride_px[1] / 2
            lines.append((shapely.LineString([(x, top - reach), (x, bottom + reach)]), [ACCENT_COLOUR]))
        centre = grid.centres(result.class_map.patches.cells[[result.focus]])[0]
        cell = shapely.box(*(centre - grid.stride_px / 2), *(centre + grid.stride_px / 2))
        lines.append((cell.exterior, [ACCENT_COLOUR]))
    return _as_vectors(lines)


def annotation_outlines(annotations: Annotations, grid: Grid) -> np.ndarray:
    """Of the largest shapes, where there are more than napari draws smoothly."""
    shapes = np.array([shape.geometry for shape in annotations.shapes], object)
    simple = shapely.simplify(shapes[np.argsort(-shapely.area(shapes))[:_MAX_SHAPES]], grid.stride_px[0] / 16)
    return _as_vectors([(ring, [ANNOTATION_COLOUR]) for ring in shapely.get_rings(shapely.get_parts(simple))])[0]


def _as_vectors(lines: list[tuple[shapely.Geometry, list[str]]]) -> tuple[np.ndarray, list[str]]:
    vectors = [np.empty((0, 2, 2))]
    colours = []
    for line, pattern in lines:
        points = shapely.get_coordinates(line)[:, ::-1] - 0.5  # from pixel edges to napari's pixel centres
        vectors.append(np.stack([points[:-1], np.diff(points, axis=0)], axis=1))
        colours += np.resize(pattern, len(points) - 1).tolist()
    return np.concatenate(vectors), colours
