"""Class colours and numbers, with each class's area before and after adapting."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor

from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.painting import class_colours
from napari_ttt.viewer.state import Analysis

_MAX_ROWS_SHOWN = 9


class Legend(Table):
    def __init__(self) -> None:
        super().__init__("Area of each class in the selected region, or on the whole slide")
        self.verticalHeader().show()  # its numbers are the gallery's keys

    def show_areas(self, analysis: Analysis | None) -> None:
        self.setVisible(analysis is not None)
        if analysis is None:
            return
        classes, result, class_map = analysis.model.classes, analysis.selected, analysis.class_map
        if result:
            areas = [result.before.areas_mm2, result.after.areas_mm2 if result.after else None]
        else:
            areas = [class_map.counts * analysis.cell_mm2 if class_map else None, None]
        scope = "In the region" if result else "Whole slide" if class_map and class_map.is_complete else "So far"
        rows = [[name, *(_area_text(values, index) for values in areas)] for index, name in enumerate(classes)]
        self.fill([scope, f"{analysis.baseline.partition(' (')[0]} mm²", "Adapted mm²"], rows)
        for index, colour in enumerate(class_colours(len(classes))):
            self.item(index, 0).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour.tolist()))
        self.setFixedHeight((min(len(classes), _MAX_ROWS_SHOWN) + 1) * self.line_px + 2 * self.frameWidth() + 2)


def _area_text(areas_mm2: np.ndarray | None, index: int) -> str:
    if areas_mm2 is None:
        return ""
    if areas_mm2[index] == 0:
        return "–"
    return f"{areas_mm2[index]:.{4 if areas_mm2.sum() < 1 else 2}f} ({areas_mm2[index] / areas_mm2.sum():.0%})"
