"""Keeps the viewer's layers and camera in step with the workspace."""

from typing import Any

import napari
import numpy as np
from napari.layers import Image, Layer, Vectors
from qtpy.QtCore import QObject, QTimer

from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer import painting
from napari_ttt.viewer.pyramid import Recolour
from napari_ttt.viewer.reader import SLIDE_KEY, show_scale_bar, slide_layer
from napari_ttt.viewer.state import Analysis, Comparison
from napari_ttt.viewer.workspace import Workspace

_LEFT = ("slide", "recoloured", "map", "region")
_RIGHT = tuple(f"{role}, right" for role in _LEFT)
_MAP_OPACITY = 0.55


class Canvas(QObject):
    """One slide shows at a time. Our layers are updated in place, and made again if the user deletes them."""

    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.viewer, self.workspace = viewer, workspace
        self.hover: np.ndarray | None = None  # the pointer, in level-0 pixels
        self._layers: dict[str, Layer] = {}
        self._slide: Slide | None = None
        self._analysis: Analysis | None = None
        self._colour: Any = None
        self._is_drawing = False
        self._camera_before_split: dict[str, Any] | None = None
        # Layers cannot be added or removed while napari is still announcing another change to them.
        self._adoption = QTimer(self, singleShot=True, interval=0)
        self._adoption.timeout.connect(self._follow_slide_layers)
        self._repair = QTimer(self, singleShot=True, interval=0)
        self._repair.timeout.connect(self._repair_panes)
        for event in (viewer.layers.events.removed, viewer.layers.events.reordered, viewer.canvas.grid.events):
            event.connect(self._panes_disturbed)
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

    def select_map(self) -> None:
        """The map's controls hold its opacity, which is what users reach for."""
        if (layer := self._layers.get("map")) in self.viewer.layers:
            self.viewer.layers.selection.active = layer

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
            lines = [painting.caption(state, state.analysis)]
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
        panes = dict(zip((_LEFT, _RIGHT), painting.pane_comparisons(state), strict=False))
        if _RIGHT not in panes:
            self._remove(*_RIGHT)
        colour = next(filter(None, (painting.colour_in_effect(state, pane) for pane in panes.values())), None)
        if colour is not self._colour:
            self._colour = colour
            self._remove(_LEFT[1], _RIGHT[1])
        if state.analysis is None:
            return
        for roles, comparison in panes.items():
            self._draw_pane(roles, state.analysis, comparison)
        if _RIGHT in panes and state.result:
            self._split(state.result.region)

    def _split(self, region: Region) -> None:
        """napari fills panes by position in the layer list, an equal number of layers each."""
        layers, ours = self.viewer.layers, [self._layers[role] for role in _LEFT + _RIGHT if role in self._layers]
        for position, layer in enumerate(ours):
            layers.move(layers.index(layer), position)
        self._layers[_RIGHT[2]].opacity = self._layers[_LEFT[2]].opacity
        camera_before = self.viewer.scene.camera.model_dump(include={"center", "zoom"})
        self.viewer.canvas.grid.update({"stride": len(ours) // 2, "shape": (1, 2), "spacing": 6, "enabled": True})
        if self._camera_before_split is None:
            self._camera_before_split = camera_before
            self._go_to(region)

    def _draw_pane(self, roles: tuple[str, ...], analysis: Analysis, comparison: Comparison | None) -> None:
        slide_role, recoloured_role, map_role, outline_role = roles
        state, units = self.workspace.state, ("um", "um")
        image = painting.paint_map(analysis, state.display, comparison)
        vectors, colours = painting.outlines(state, analysis.grid)
        if slide_role not in self._layers:
            self._add(slide_role, _tissue_layer(slide_role, analysis.slide))
        if self._colour and recoloured_role not in self._layers:
            layer = self._layers[recoloured_role] = _tissue_layer(
                recoloured_role, analysis.slide, self._colour.recolour
            )
            self.viewer.layers.insert(self.viewer.layers.index(self._layers[slide_role]) + 1, layer)
        if self._colour:
            self._layers[recoloured_role].visible = painting.colour_in_effect(state, comparison) is not None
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
        self.select_map()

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

    def _panes_disturbed(self) -> None:
        if self._camera_before_split and not self._is_drawing:
            self._repair.start()

    def _repair_panes(self) -> None:
        """Otherwise the adapted map could end up in the pane that the caption calls unadapted."""
        if self._camera_before_split and not self.viewer.canvas.grid.enabled:
            self.workspace.show(comparison=Comparison.ADAPTED)
        else:
            self.draw()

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


def _tissue_layer(name: str, slide: Slide, recolour: Recolour | None = None) -> Image:
    """Without the slide in its metadata, so that it is not taken for one that the user opened."""
    data, settings, _ = slide_layer(slide, recolour)
    return Image(data, **settings | {"name": name, "metadata": {}})
