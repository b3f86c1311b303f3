"""Keeps the viewer's layers and camera in step with the workspace."""

from typing import Any

import napari
import numpy as np
from napari.layers import Image, Layer, Vectors
from qtpy.QtCore import QObject, QTimer

from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer import painting
from napari_ttt.viewer.reader import SLIDE_KEY, show_scale_bar, slide_layer
from napari_ttt.viewer.state import Analysis, Comparison
from napari_ttt.viewer.workspace import Workspace

_LEFT, _RIGHT = ("slide", "map", "region"), ("slide, right", "map, right", "region, right")
_MAP_OPACITY = 0.45


class Canvas(QObject):
    """One slide shows at a time. Our layers are updated in place, and made again if the user deletes them."""

    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.viewer, self.workspace = viewer, workspace
        self.hover: np.ndarray | None = None  # the pointer, in level-0 pixels
        self._layers: dict[str, Layer] = {}
        self._slide: Slide | None = None
        self._analysis: Analysis | None = None
        self._is_drawing = False
        self._camera_before_split: dict[str, Any] | None = None
        # Layers cannot be added or removed while napari is still announcing another change to them.
        self._adoption = QTimer(self, singleShot=True, interval=0)
        self._adoption.timeout.connect(self._follow_slide_layers)
        viewer.layers.events.inserted.connect(self._layers_changed)
        viewer.layers.events.removed.connect(self._layers_changed)
        viewer.scene.camera.events.center.connect(self._track_view)
        viewer.scene.camera.events.zoom.connect(self._track_view)
        viewer.events.mouse_over_canvas.connect(self.draw_text)
        workspace.changed.connect(self.draw)
        workspace.region_recalled.connect(self._go_to)
        self._follow_slide_layers()

    def to_slide(self, world: Any) -> np.ndarray:
        """From napari's (..., y, x) to level-0 (x, y), where pixel i spans i to i + 1."""
        return np.asarray(world)[..., :-3:-1] / self._mpp + 0.5

    @property
    def slide_px_per_screen_px(self) -> float:
        return 1 / (self.viewer.scene.camera.zoom * self._mpp)

    def visible_region(self) -> Region:
        self._track_view()
        middle, size = self.workspace.view
        return Region.box(*(middle - size / 2), *size)

    def draw(self) -> None:
        if self._adoption.isActive():  # the user's change to the slide layers comes first
            return
        state, self._is_drawing = self.workspace.state, True
        try:
            self._layers = {role: layer for role, layer in self._layers.items() if layer in self.viewer.layers}
            if state.analysis is not self._analysis:
                self._analysis = state.analysis
                self._remove(*_LEFT[1:], *_RIGHT)
            if state.slide is not self._slide:
                self._draw_slide(state.slide)
            self._draw_maps()
        finally:
            self._is_drawing = False
        self.draw_text()

    def draw_text(self) -> None:
        state, lines = self.workspace.state, []
        if state.analysis:
            lines = [painting.caption(state)]
            if self.hover is not None and self.viewer.mouse_over_canvas:
                lines += painting.readout(state.analysis, state.display, *self.hover)
        style = {"font_size": 9, "position": "top_left"}
        self.viewer.canvas.overlays.text.update({"text": "\n".join(lines), "visible": bool(lines), **style})

    @property
    def _mpp(self) -> float:
        return (self._slide and self._slide.mpp) or 1.0

    def _draw_slide(self, slide: Slide | None) -> None:
        self._slide = slide
        layers = self._slide_layers()
        kept = next((layer for layer in layers if layer.metadata[SLIDE_KEY] is slide), None)
        for layer in (layer for layer in layers if layer is not kept):
            self.viewer.layers.remove(layer)
        if slide:
            if kept is None:
                self.viewer.layers.insert(0, kept := Layer.create(*slide_layer(slide)))
            self._layers["slide"] = kept
            show_scale_bar(self.viewer)
            self.viewer.fit_to_view()
            self._track_view()

    def _draw_maps(self) -> None:
        state = self.workspace.state
        comparison = painting.comparison_in_effect(state)
        is_split = comparison is Comparison.SIDE_BY_SIDE
        if state.analysis:
            self._draw_pane(_LEFT, state.analysis, comparison)
            if is_split:
                self._draw_pane(_RIGHT, state.analysis, Comparison.ADAPTED)
        if not is_split:
            self._remove(*_RIGHT)
            return
        # napari fills panes by position in the layer list, three layers each.
        layers = self.viewer.layers
        for position, role in enumerate(_LEFT + _RIGHT):
            layers.move(layers.index(self._layers[role]), position)
        self._layers[_RIGHT[1]].opacity = self._layers[_LEFT[1]].opacity
        if self._camera_before_split is None and state.result:
            self._camera_before_split = self.viewer.scene.camera.model_dump(include={"center", "zoom"})
            self.viewer.canvas.grid.update({"stride": len(_LEFT), "shape": (1, 2), "spacing": 6, "enabled": True})
            self._go_to(state.result.region)

    def _draw_pane(self, roles: tuple[str, ...], analysis: Analysis, comparison: Comparison | None) -> None:
        slide_role, map_role, outline_role = roles
        state, units = self.workspace.state, ("um", "um")
        image = painting.paint_map(analysis, state.display, comparison)
        vectors, colours = painting.outlines(state, analysis.grid)
        if slide_role not in self._layers:
            data, settings, _ = slide_layer(analysis.slide)
            self._add(slide_role, Image(data, **settings | {"name": slide_role, "metadata": {}}))
        if map_role not in self._layers:
            placement = painting.map_placement(analysis.grid, self._mpp)
            self._add(
                map_role,
                Image(image, rgb=True, name=map_role, opacity=_MAP_OPACITY, units=units, **placement),
            )
        elif not np.array_equal(self._layers[map_role].data, image):
            self._layers[map_role].data[...] = image
            self._layers[map_role].refresh(extent=False)
        if outline_role not in self._layers:
            style = {"vector_style": "line", "edge_width": analysis.grid.stride_px / 8, "opacity": 1}
            self._add(outline_role, Vectors(ndim=2, name=outline_role, scale=[self._mpp] * 2, units=units, **style))
        outline = self._layers[outline_role]
        if not np.array_equal(outline.data, vectors):
            outline.data = vectors
            if colours:
                outline.edge_color = colours

    def _add(self, role: str, layer: Layer) -> None:
        self._layers[role] = layer
        self.viewer.layers.append(layer)
        # The map's controls hold its opacity, which is what users reach for.
        self.viewer.layers.selection.active = self._layers.get("map", layer)

    def _remove(self, *roles: str) -> None:
        if self._camera_before_split and _RIGHT[0] in roles:
            self.viewer.canvas.grid.update({"enabled": False, "stride": 1, "shape": (-1, -1), "spacing": 0})
            self.viewer.scene.camera.update(self._camera_before_split)
            self._camera_before_split = None
        for role in roles:
            if (layer := self._layers.pop(role, None)) is not None:
                self.viewer.layers.remove(layer)

    def _slide_layers(self) -> list[Layer]:
        return [layer for layer in self.viewer.layers if SLIDE_KEY in layer.metadata]

    def _layers_changed(self, event: Any) -> None:
        if SLIDE_KEY in event.value.metadata and not self._is_drawing:
            self._adoption.start()

    def _follow_slide_layers(self) -> None:
        """A slide that napari opened becomes the current one. Deleting its layer puts it away."""
        layers = self._slide_layers()
        newest = [layer for layer in layers if layer is not self._layers.get("slide")] or layers
        self._slide = None
        self.workspace.show_slide(newest[-1].metadata[SLIDE_KEY] if newest else None)

    def _track_view(self) -> None:
        size = np.array(self.viewer.canvas.size[::-1]).clip(min=1) * self.slide_px_per_screen_px
        self.workspace.view = (self.to_slide(self.viewer.scene.camera.center), size)

    def _go_to(self, region: Region) -> None:
        left, top, right, bottom = np.array(region.bounds) * self._mpp
        height, width = self.viewer.canvas.size
        panes = 2 if self.viewer.canvas.grid.enabled else 1
        camera = self.viewer.scene.camera
        camera.center = ((top + bottom) / 2, (left + right) / 2)
        camera.zoom = 0.6 * min(width / panes / (right - left), height / (bottom - top))
