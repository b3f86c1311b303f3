"""A list of small pictures of patches."""

import numpy as np
from qtpy.QtCore import QSize
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_ttt.viewer.docks.base import as_tooltip

_OUTLINE = (0, 255, 255)


class ThumbnailList(QListWidget):
    def __init__(self, side_px: int) -> None:
        super().__init__()
        self.setViewMode(QListWidget.ViewMode.IconMode)
        self.setMovement(QListWidget.Movement.Static)
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.setIconSize(QSize(side_px, side_px))
        self.setGridSize(QSize(side_px + 6, side_px + self.fontMetrics().height() + 4))
        self.setStyleSheet("font-size: 8pt")

    def sizeHint(self) -> QSize:
        return self.gridSize() + QSize(6, 6)

    @property
    def chosen_row(self) -> int | None:
        """Not the current row, which a list also gets when it merely gains the focus."""
        return self.row(self.selectedItems()[0]) if self.selectedItems() else None

    def add(self, picture: np.ndarray, text: str, tip: str) -> None:
        side = len(picture)
        image = QImage(np.ascontiguousarray(picture).tobytes(), side, side, 3 * side, QImage.Format.Format_RGB888)
        icon = QIcon()
        for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # Qt would tint the very patch being judged
            icon.addPixmap(QPixmap.fromImage(image.copy()), mode)
        QListWidgetItem(icon, text, self).setToolTip(as_tooltip(tip))


def with_centre_outlined(pictures: np.ndarray, centre_share: float, width_px: int = 1) -> np.ndarray:
    """A copy of (n, side, side, 3) pictures, with a line just outside the centre."""
    outlined = pictures.copy()
    if margin := round(pictures.shape[1] / 2 * (1 - centre_share)):
        centre, ring = (slice(edge, pictures.shape[1] - edge) for edge in (margin, max(0, margin - width_px)))
        outlined[:, ring, ring] = _OUTLINE
        outlined[:, centre, centre] = pictures[:, centre, centre]
    return outlined
