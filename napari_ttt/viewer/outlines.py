"""The lines drawn over the map: the region, the curtain and the clicked patch."""

import numpy as np
import shapely

from napari_ttt.slides.grid import Grid
from napari_ttt.viewer.scene import Scene, curtain_x
from napari_ttt.viewer.state import State

ACCENT_COLOUR = "#00ffff"
_DASHES = ["#ffffff", "#000000"]  # black and white show on glass and on tissue alike
_SIMULATED_DASHES = ["#ffea00", "#000000"]


def outlines(state: State, scene: Scene, grid: Grid) -> tuple[np.ndarray, list[str]]:
    """Line segments as napari vectors, in slide pixels, and a colour for each."""
    result, lines = state.result, []
    if region := state.pending_region or (result and result.region):
        dashed = region.geometry.segmentize(max(grid.stride_px / 2, region.geometry.length / 400))
        pattern = _SIMULATED_DASHES if scene.simulation else _DASHES
        lines += [(ring, pattern) for ring in shapely.get_rings(shapely.get_parts(dashed))]
    if result and not state.pending_region:
        if scene.has_curtain:
            x, (_, top, _, bottom) = curtain_x(grid, result.region, state.display), result.region.bounds
            reach = grid.stride_px / 2
            lines.append((shapely.LineString([(x, top - reach), (x, bottom + reach)]), [ACCENT_COLOUR]))
        centre = shapely.Point(grid.centres(result.before.patches.cells[[result.focus]])[0])
        lines.append((centre.buffer(grid.stride_px / 2).envelope.exterior, [ACCENT_COLOUR]))
    vectors, colours = [np.empty((0, 2, 2))], []
    for line, pattern in lines:
        points = shapely.get_coordinates(line)[:, ::-1] - 0.5  # from pixel edges to napari's pixel centres
        vectors.append(np.stack([points[:-1], np.diff(points, axis=0)], axis=1))
        colours += np.resize(pattern, len(points) - 1).tolist()
    return np.concatenate(vectors), colours
