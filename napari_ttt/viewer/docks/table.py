"""A compact read-only table."""

from collections.abc import Sequence

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem


class Table(QTableWidget):
    def __init__(self, tip: str) -> None:
        super().__init__(toolTip=tip, showGrid=False, wordWrap=False)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setStyleSheet("QHeaderView::section { padding: 0px 1px }")
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().hide()

    def sizeHint(self) -> QSize:
        return QSize(200, 80)

    @property
    def line_px(self) -> int:
        return self.fontMetrics().height() + 2

    def fill(self, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
        """The columns after the first `text_columns` hold numbers, and line up on the right."""
        self.setColumnCount(len(header))
        self.setHorizontalHeaderLabels(header)
        for column in range(len(header)):
            mode = QHeaderView.ResizeMode.Stretch if column < text_columns else QHeaderView.ResizeMode.ResizeToContents
            self.horizontalHeader().setSectionResizeMode(column, mode)
        self.setRowCount(len(rows))
        for row, texts in enumerate(rows):
            for column, text in enumerate(texts):
                item = QTableWidgetItem(text)
                if column >= text_columns:
                    item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.setItem(row, column, item)
        self.verticalHeader().setDefaultSectionSize(self.line_px)
        self.horizontalHeader().setFixedHeight(self.line_px + 2)
