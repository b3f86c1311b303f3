"""Class colours, with each class's area before and after adapting."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem

from napari_ttt.viewer.painting import class_colours
from napari_ttt.viewer.state import Analysis

_MAX_ROWS_SHOWN = 9


class Legend(QTableWidget):
    def __init__(self) -> None:
        super().__init__(0, 3)
        self.setToolTip("Area of each class in the selected region, or on the whole slide")
        self.setShowGrid(False)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setStyleSheet("QHeaderView::section { padding: 0px }")
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)

    def show_areas(self, analysis: Analysis | None) -> None:
        self.setVisible(analysis is not None)
        if analysis is None:
            return
        classes, result, class_map = analysis.model.classes, analysis.selected, analysis.class_map
        if result:
            areas = [result.before.areas_mm2, result.after.areas_mm2 if result.after else None]
        else:
            areas = [class_map.counts * analysis.cell_mm2 if class_map else None, None]
        is_partial = not result and not (class_map and class_map.is_complete)
        scope = "In the region" if result else "Mapped so far" if is_partial else "Whole slide"
        self.setHorizontalHeaderLabels([scope, "Unadapted", "Adapted"])
        self.setRowCount(len(classes))
        for index, (name, colour) in enumerate(zip(classes, class_colours(len(classes)), strict=True)):
            item = QTableWidgetItem(name)
            item.setData(Qt.ItemDataRole.DecorationRole, QColor(*colour.tolist()))
            self.setItem(index, 0, item)
            for column, values in enumerate(areas, 1):
                item = QTableWidgetItem(_area_text(values, index))
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.setItem(index, column, item)
        line = self.fontMetrics().height() + 2
        self.verticalHeader().setDefaultSectionSize(line)
        self.horizontalHeader().setFixedHeight(line + 2)
        self.setFixedHeight((min(len(classes), _MAX_ROWS_SHOWN) + 1) * line + 2 * self.frameWidth() + 2)


def _area_text(areas_mm2: np.ndarray | None, index: int) -> str:
    if areas_mm2 is None:
        return ""
    if areas_mm2[index] == 0:
        return "–"
    return f"{areas_mm2[index]:.{4 if areas_mm2.sum() < 1 else 2}f} mm²  {areas_mm2[index] / areas_mm2.sum():.0%}"
