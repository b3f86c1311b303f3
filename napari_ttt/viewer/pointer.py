"""The mouse on the canvas: Shift-click, drawn shapes, hovering and the curtain."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from napari.layers import Shapes
from qtpy.QtCore import QObject, QTimer

from napari_ttt.slides.region import Region
from napari_ttt.viewer.canvas import Canvas
from napari_ttt.viewer.outlines import ACCENT_COLOUR
from napari_ttt.viewer.scene import curtain_x

_CLICK_TRAVEL_PX = 4
_CURTAIN_GRIP_PX = 12


class Pointer(QObject):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._canvas = canvas
        self._viewer = canvas.viewer
        self._workspace = canvas.workspace
        self._sketch: Shapes | None = None
        self._use_sketch: Callable[[Region], None] = self._workspace.regions.select
        # napari is still using the layer when it announces a finished shape.
        self._sketch_removal = QTimer(self, singleShot=True, interval=0)
        self._sketch_removal.timeout.connect(self._remove_sketch)
        self._viewer.mouse_drag_callbacks.append(self._press)
        self._viewer.mouse_move_callbacks.append(self._hover)
        self._viewer.layers.events.inserted.connect(self._layer_added)
        for layer in self._viewer.layers:
            self._watch(layer)

    def start_drawing(self, mode: str, use: Callable[[Region], None] | None = None) -> None:
        """Give the user a Shapes layer, in one of its drawing modes, for a single shape. By default it is selected."""
        self._remove_sketch()
        self._use_sketch = use or self._workspace.regions.select
        if analysis := self._workspace.state.analysis:
            self._sketch = self._viewer.add_shapes(
                name="drawing",
                scale=analysis.slide.require_mpp_xy()[::-1],
                units=("um", "um"),
                face_color="transparent",
                edge_color=ACCENT_COLOUR,
                edge_width=3 * self._canvas.camera.slide_px_per_screen_px,
            )
            self._sketch.mode = mode

    def _remove_sketch(self) -> None:
        if self._sketch is not None and self._sketch in self._viewer.layers:
            self._sketch.mode = "pan_zoom"
            self._viewer.layers.remove(self._sketch)
            self._canvas.select_map()
        self._sketch = None

    def _layer_added(self, event: Any) -> None:
        self._watch(event.value)

    def _watch(self, layer: Any) -> None:
        if isinstance(layer, Shapes):
            layer.events.data.connect(self._shape_drawn)

    def _shape_drawn(self, event: Any) -> None:
        layer = event.source
        if event.action != "added" or not layer.nshapes or layer.shape_type[-1] in ("line", "path"):
            return
        if self._workspace.state.slide is None:
            return
        points = layer.data[-1]
        if layer.shape_type[-1] == "ellipse":  # stored as the corners of its box
            angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)[:, None]
            points = (
                points.mean(0)
                + (np.cos(angles) * (points[1] - points[0]) + np.sin(angles) * (points[3] - points[0])) / 2
            )
        use = self._use_sketch if layer is self._sketch else self._workspace.regions.select
        with self._workspace.explaining_errors():
            use(Region.polygon(self._canvas.camera.to_slide([layer.data_to_world(point) for point in points])))
        if layer is self._sketch:
            self._sketch_removal.start()

    def _hover(self, viewer: Any, event: Any) -> None:
        self._canvas.hover = self._canvas.camera.to_slide(event.position)
        self._canvas.draw_text()

    def _press(self, viewer: Any, event: Any) -> Iterator[None]:
        active = self._viewer.layers.selection.active
        if event.button != 1 or (active is not None and active.mode != "pan_zoom"):
            return
        x, y = self._canvas.camera.to_slide(event.position)
        start = np.array(event.pos)
        is_shifted = "Shift" in event.modifiers
        travel = 0.0
        if not is_shifted and self._is_on_curtain(x, y):
            yield from self._drag_curtain(event)
            return
        yield
        while event.type == "mouse_move":
            travel = max(travel, float(np.linalg.norm(event.pos - start)))
            yield
        if travel < _CLICK_TRAVEL_PX:
            (self._workspace.regions.click if is_shifted else self._workspace.regions.focus_at)(x, y)

    def _is_on_curtain(self, x: float, y: float) -> bool:
        state = self._workspace.state
        if not (state.analysis and state.result and self._canvas.scene and self._canvas.scene.has_curtain):
            return False
        grid = state.analysis.basis.grid
        region = state.result.region
        is_beside = region.bounds[1] - grid.stride_px[1] <= y <= region.bounds[3] + grid.stride_px[1]
        gap = abs(x - curtain_x(grid, region, state.display))
        return is_beside and gap <= _CURTAIN_GRIP_PX * self._canvas.camera.slide_px_per_screen_px

    def _drag_curtain(self, event: Any) -> Iterator[None]:
        camera = self._viewer.scene.camera
        camera.mouse_pan = False
        try:
            yield
            while event.type == "mouse_move" and (result := self._workspace.state.result):
                left, _, right, _ = result.region.bounds
                x, _ = self._canvas.camera.to_slide(event.position)
                self._workspace.maps.show(curtain=float(np.clip((x - left) / (right - left), 0, 1)))
                yield
        finally:
            camera.mouse_pan = True
