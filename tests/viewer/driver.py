"""Uses the window as a person does: by mouse events in, and screen pixels out."""

import numpy as np
from napari.layers import Vectors
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

from napari_ttt.analysis.colours import class_colours

LEFT, NO_BUTTON = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
SHIFT, NO_KEY = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.NoModifier


class Driver:
    def __init__(self, viewer, dock, qtbot):
        self.viewer = viewer
        self.dock = dock
        self.qtbot = qtbot
        self.workspace = dock.slide.workspace
        self.canvas = viewer.window._qt_viewer.canvas.native

    @property
    def state(self):
        return self.workspace.state

    @property
    def caption(self):
        return self.viewer.canvas.overlays.text.text

    @property
    def layer_names(self):
        return [layer.name for layer in self.viewer.layers]

    @property
    def message(self):
        return self.dock.slide.status.message.text()

    def wait(self):
        self.qtbot.wait(30)
        self.qtbot.waitUntil(lambda: not self.workspace.jobs.running, timeout=180_000)

    def on_screen(self, x, y, pane=0.5):
        """Where a level-0 point is drawn. `pane` is the middle of its pane, as a share of the canvas's width."""
        camera = self.viewer.scene.camera
        world = (np.array([x, y]) - 0.5) * (self.state.slide.mpp_xy or 1)
        middle = (self.canvas.width() * pane, self.canvas.height() / 2)
        return (world - camera.center[:0:-1]) * camera.zoom + middle

    def drag(self, *points, keys=NO_KEY):
        self._send(QEvent.Type.MouseButtonPress, points[0], LEFT, LEFT, keys)
        for point in points[1:]:
            self._send(QEvent.Type.MouseMove, point, NO_BUTTON, LEFT, keys)
        self._send(QEvent.Type.MouseButtonRelease, points[-1], LEFT, NO_BUTTON, keys)

    def shift_click(self, x, y):
        self.drag((x, y), keys=SHIFT)

    def hover(self, x, y):
        self.viewer.mouse_over_canvas = True
        self._send(QEvent.Type.MouseMove, (x, y), NO_BUTTON, NO_BUTTON, NO_KEY)

    def world_at(self, across, down):
        """napari's own (y, x) in µm, for a pixel of the canvas."""
        self._send_at(QEvent.Type.MouseMove, QPointF(across, down), NO_BUTTON, NO_BUTTON, NO_KEY)
        return self.viewer.cursor.position

    def press(self, button):
        self.qtbot.mouseClick(button, LEFT)

    def click_first(self, thumbnails):
        self.qtbot.mouseClick(thumbnails.viewport(), LEFT, pos=thumbnails.visualItemRect(thumbnails.item(0)).center())

    def choose(self, drop_down, text):
        index = drop_down.findText(text)
        assert index >= 0
        drop_down.setCurrentIndex(index)
        drop_down.activated.emit(index)

    def colours_at(self, points, pane=0.5):
        """The map's colours on screen at level-0 points, made opaque and with nothing over them."""
        self.viewer.layers["map"].opacity = 1
        self.workspace.changed.emit()
        self.viewer.canvas.overlays.text.visible = self.viewer.canvas.overlays.scale_bar.visible = False
        for layer in self.viewer.layers:
            layer.visible = not isinstance(layer, Vectors)
        self.qtbot.wait(50)
        picture = self.viewer.screenshot(canvas_only=True, flash=False)
        x, y = (np.array([self.on_screen(*point, pane) for point in points]) * self.canvas.devicePixelRatioF()).T
        return picture[y.astype(int), x.astype(int), :3]

    def _send(self, kind, point, button, held, keys):
        self._send_at(kind, QPointF(*self.on_screen(*point)), button, held, keys)

    def _send_at(self, kind, position, button, held, keys):
        event = QMouseEvent(kind, position, QPointF(self.canvas.mapToGlobal(position.toPoint())), button, held, keys)
        QApplication.sendEvent(self.canvas, event)
        self.qtbot.wait(30)  # napari drops moves that come faster than its frames


def centres(prediction):
    return prediction.boxes[:, :2] + prediction.boxes[:, 2:] / 2


def pick(window, menu, text):
    menu.aboutToShow.emit()
    next(action for action in menu.actions() if action.text().startswith(text)).trigger()
    window.wait()


def rows(table):
    columns = range(table.columnCount())
    return [[table.item(row, column).text() for column in columns] for row in range(table.rowCount())]


def assert_shows(window, prediction, labels=None, pane=0.5):
    """`labels` take the place of the prediction's own."""
    expected = class_colours(len(prediction.classes))[prediction.labels if labels is None else labels]
    np.testing.assert_array_equal(window.colours_at(centres(prediction), pane), expected)
