"""Class colours and numbers, with each class's area before and after adapting."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor

from napari_ttt.viewer.colours import Ramp, Swatches, class_colours
from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.scene import Scene
from napari_ttt.viewer.state import Analysis

_MAX_ROWS_SHOWN = 9


class Legend(Table):
    def __init__(self) -> None:
        super().__init__("Area of each class in the selected region, or on the whole slide")
        self.verticalHeader().show()  # its numbers are the gallery's keys

    def show_key(self, analysis: Analysis | None, scene: Scene | None) -> None:
        self.setVisible(scene is not None and not isinstance(scene.key, Ramp))
        if scene and isinstance(key := scene.key, Swatches):
            shares = key.counts / max(key.counts.sum(), 1)
            rows = [
                [name, f"{n:,} ({share:.0%})"] for name, n, share in zip(key.names, key.counts, shares, strict=True)
            ]
            self._show([key.title, "Patches"], rows, key.colours)
        elif analysis and scene:
            self._show_areas(analysis, scene)

    def _show_areas(self, analysis: Analysis, scene: Scene) -> None:
        classes, result, class_map = analysis.model.classes, analysis.selected, analysis.class_map
        if result:
            after = scene.simulation.prediction if scene.simulation else result.after
            areas = [result.before.areas_mm2, after.areas_mm2 if after else None]
        else:
            areas = [class_map.counts * analysis.cell_mm2 if class_map else None, None]
        scope = "In the region" if result else "Whole slide" if class_map and class_map.is_complete else "So far"
        rows = [[name, *(_area_text(values, index) for values in areas)] for index, name in enumerate(classes)]
        titles = (analysis.baseline.partition(" (")[0], "Simulated" if scene.simulation else "Adapted")
        self._show([scope, *(f"{title} mm²" for title in titles)], rows, class_colours(len(classes)))

    def _show(self, header: list[str], rows: list[list[str]], colours: np.ndarray) -> None:
        self.fill(header, rows)
        for index, colour in enumerate(colours):
            self.item(index, 0).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour.tolist()))
        self.setFixedHeight((min(len(rows), _MAX_ROWS_SHOWN) + 1) * self.line_px + 2 * self.frameWidth() + 2)


def _area_text(areas_mm2: np.ndarray | None, index: int) -> str:
    if areas_mm2 is None:
        return ""
    if areas_mm2[index] == 0:
        return "–"
    return f"{areas_mm2[index]:.{4 if areas_mm2.sum() < 1 else 2}f} ({areas_mm2[index] / areas_mm2.sum():.0%})"
