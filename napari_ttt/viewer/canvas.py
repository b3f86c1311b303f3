"""Keeps the viewer's layers in step with the workspace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import napari
import numpy as np
from napari.layers import Image, Layer, Vectors
from qtpy.QtCore import QObject, QTimer

from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.camera import Camera
from napari_ttt.viewer.foreign_layers import foreign_layers
from napari_ttt.viewer.keys import bind_digits
from napari_ttt.viewer.outlines import ANNOTATION_COLOUR, annotation_outlines, outlines
from napari_ttt.viewer.pinning import pin
from napari_ttt.viewer.pyramid import Recolour
from napari_ttt.viewer.reader import OWN_KEY, SLIDE_KEY, show_scale_bar, slide_layer
from napari_ttt.viewer.scene import Pane, Scene, curtain_x, paint, readout, scene_for
from napari_ttt.viewer.state import Comparison, ContextView
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.basis import Basis
    from napari_ttt.analysis.close_ups import Simulation

Role = tuple[str, int]  # what a layer is for, and its pane
_STACKING = ("slide", "recoloured", "map", "annotations", "region")  # from the bottom up
_SLIDE = ("slide", 0)
_SIMULATED = "SIMULATED tissue"
_MAP_OPACITY = 0.55


class Canvas(QObject):
    """One slide shows at a time. Our layers are updated in place, and made again if the user deletes them."""

    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self.viewer = viewer
        self.workspace = workspace
        self.camera = Camera(viewer)
        self.hover: np.ndarray | None = None  # the pointer, in level-0 pixels
        self._layers: dict[Role, Layer] = {}
        self.scene: Scene | None = None
        self._pane_count = 1
        self._basis: Basis | None = None
        self._recolour: Recolour | None = None
        self._is_drawing = False
        self._is_closed = False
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

    def close(self) -> None:
        """napari deletes the layers and then the canvas, on which nothing more may be drawn."""
        self._is_closed = True
        self._adoption.stop()
        self._repair.stop()

    def screenshot(self) -> np.ndarray:
        self.hover = None
        self.draw_text()
        return self.viewer.screenshot(canvas_only=True, flash=False)

    def select_map(self) -> None:
        """The map's controls hold its opacity, which is what users reach for."""
        if (layer := self._layers.get(("map", 0))) in self.viewer.layers:
            self.viewer.layers.selection.active = layer

    def draw(self) -> None:
        if self._is_closed or self._adoption.isActive():  # the user's change to the slide layers comes first
            return
        state = self.workspace.state
        basis = state.analysis.basis if state.analysis else None
        self._is_drawing = True
        try:
            self._layers = {role: layer for role, layer in self._layers.items() if layer in self.viewer.layers}
            if basis != self._basis or state.slide is not self.camera.slide:
                self._basis = basis
                self._recolour = None
                self.scene = None
                self._remove(*(role for role in self._layers if role != _SLIDE), ("slide", 1))
            if state.slide is not self.camera.slide:
                self._draw_slide(state.slide)
            self._draw_maps()
        finally:
            self._is_drawing = False
        self.draw_text()

    def draw_text(self) -> None:
        if self._is_closed:
            return
        state = self.workspace.state
        lines = []
        if self.scene:
            lines = [self.scene.caption, *state.notes]
            if self.hover is not None and self.viewer.mouse_over_canvas:
                lines += readout(self.scene, state, *self.hover)
        style = {"font_size": 9, "position": "top_left"}
        self.viewer.canvas.overlays.text.update({"text": "\n".join(lines), "visible": bool(lines), **style})

    def _draw_slide(self, slide: Slide | None) -> None:
        shown = self.camera.slide
        self.camera.slide = slide
        if slide and shown and slide.looks_like(shown) and _SLIDE in self._layers:  # the view stays where it is
            self._layers[_SLIDE].metadata[SLIDE_KEY] = slide
            return
        layers = self._slide_layers()
        kept = next((layer for layer in layers if layer.metadata[SLIDE_KEY] is slide), None)
        for layer in (layer for layer in layers if layer is not kept):
            self.viewer.layers.remove(layer)
        if slide:
            if kept is None:
                kept = Layer.create(*slide_layer(slide))
                self.viewer.layers.insert(0, kept)
            self._layers[_SLIDE] = kept
            self._take_charge_of(kept)
            show_scale_bar(self.viewer)
            self.viewer.fit_to_view()
            if slide.bounds[2:] != (slide.width, slide.height) or foreign_layers(self.viewer):
                self._go_to(Region.box(*slide.bounds), 0.95)
            self._track_view()

    def _draw_maps(self) -> None:
        state = self.workspace.state
        scene = self.scene = scene_for(state)
        if scene is None or state.analysis is None:
            return
        basis = state.analysis.basis
        self._remove(*(role for role in {*self._layers, ("slide", 1)} if role[1] >= len(scene.panes)))
        colour = next((pane.colour_map for pane in scene.panes if pane.colour_map), None)
        if colour is not (self._recolour and self._recolour.colour):
            self._recolour = Recolour(colour, basis.model.config.spacing_um_px) if colour else None
            self._remove(*(role for role in self._layers if role[0] == "recoloured"))
        if self._recolour and state.result:
            self._move_recolouring(self._recolour, scene, basis.grid, state.result.region)
        for number, pane in enumerate(scene.panes):
            self._draw_tissue(number, pane, basis.slide)
            self._draw_map(number, paint(scene, pane, state), basis.grid.painted)
            self._draw_annotations(number, basis.grid)
            self._draw_outlines(number, scene, basis.grid)
        self._draw_simulation(scene.simulation, basis.grid)
        if len(scene.panes) > 1 and state.result:
            self._split(len(scene.panes), state.result.region)

    def _split(self, panes: int, region: Region) -> None:
        """napari fills panes by position in the layer list, an equal number of layers each."""
        roles = [(name, number) for number in range(panes) for name in _STACKING if (name, number) in self._layers]
        for position, role in enumerate(roles):
            if (index := self.viewer.layers.index(self._layers[role])) != position:
                self.viewer.layers.move(index, position)
        for number in range(1, panes):
            self._layers["map", number].opacity = self._layers["map", 0].opacity
        camera = self.viewer.scene.camera.model_dump(include={"center", "zoom"})
        grid = self.viewer.canvas.grid
        is_new = not grid.enabled
        shape = (2, 2) if panes == 4 else (1, panes)
        grid.update({"stride": len(roles) // panes, "shape": shape, "spacing": 6, "enabled": True})
        self._camera_before_split = self._camera_before_split or camera
        self.viewer.canvas.overlays.scale_bar.position = "top_right"  # clear of the panes' titles
        if is_new or panes != self._pane_count:
            self._pane_count = panes
            self._go_to(region)

    def _move_recolouring(self, recolour: Recolour, scene: Scene, grid: Grid, region: Region) -> None:
        left, *others = region.bounds
        bounds = (curtain_x(grid, region, self.workspace.state.display) if scene.has_curtain else left, *others)
        if bounds != recolour.bounds:
            recolour.bounds = bounds  # type: ignore[assignment]
            for layer in (layer for role, layer in self._layers.items() if role[0] == "recoloured"):
                layer.refresh(extent=False)

    def _draw_tissue(self, number: int, pane: Pane, slide: Slide) -> None:
        if ("slide", number) not in self._layers:
            self._add(("slide", number), _tissue_layer(slide))
        if self._recolour:
            if ("recoloured", number) not in self._layers:
                self._add(("recoloured", number), _tissue_layer(slide, self._recolour), above=("slide", number))
            self._layers["recoloured", number].visible = pane.colour_map is not None

    def _draw_map(self, number: int, image: np.ndarray, grid: Grid) -> None:
        if (layer := self._layers.get(("map", number))) is None:
            placement = self.camera.placement(grid.stride_px, grid.margin_px)
            self._add(("map", number), Image(image, rgb=True, opacity=_MAP_OPACITY, **placement))
        elif not np.array_equal(layer.data, image):
            layer.data[...] = image
            layer.refresh(extent=False)

    def _draw_annotations(self, number: int, grid: Grid) -> None:
        role = ("annotations", number)
        analysis = self.workspace.state.analysis
        annotations = analysis.annotations if analysis else None
        if role in self._layers and self._layers[role].metadata["of"] is not annotations:
            self._remove(role)
        if annotations and role not in self._layers:
            style = {"vector_style": "line", "edge_width": grid.stride_px[0] / 6, "edge_color": ANNOTATION_COLOUR}
            placed = {"metadata": {"of": annotations}, **self.camera.placement(np.ones(2), np.zeros(2))}
            self._add(role, Vectors(annotation_outlines(annotations, grid), **style, **placed))

    def _draw_outlines(self, number: int, scene: Scene, grid: Grid) -> None:
        if ("region", number) not in self._layers:
            style = {"vector_style": "line", "edge_width": grid.stride_px[0] / 8, "opacity": 1}
            self._add(("region", number), Vectors(ndim=2, **style, **self.camera.placement(np.ones(2), np.zeros(2))))
            self._layers["region", number].events.visible.connect(self._repair_soon)
        layer = self._layers["region", number]
        vectors, colours = outlines(self.workspace.state, scene, grid)
        # napari does not slice a hidden layer's new vectors, and then fails to colour them.
        if layer.visible and (layer.metadata.get("colours") != colours or not np.array_equal(layer.data, vectors)):
            layer.data = vectors
            layer.metadata["colours"] = colours
            if colours:
                layer.edge_color = colours
        # A pane's title is the name of this layer.
        title = scene.panes[number].title if len(scene.panes) > 1 else "region"
        if layer.metadata.get("title", "region") != title:
            layer.name = layer.metadata["title"] = title
            layer.name_overlay.update({"visible": title != "region", "position": "bottom_right", "font_size": 8})

    def _draw_simulation(self, simulation: Simulation | None, grid: Grid) -> None:
        role = (_SIMULATED, 0)
        if simulation is None:
            self._remove(role)
        elif role not in self._layers:
            corner = simulation.first_cell[::-1] * grid.stride_px + grid.margin_px
            placement = self.camera.placement(grid.stride_px / simulation.cell_px, corner)
            self._add(role, Image(simulation.picture, rgb=True, interpolation2d="linear", **placement), above=_SLIDE)
        elif self._layers[role].data is not simulation.picture:
            self._layers[role].data = simulation.picture

    def _add(self, role: Role, layer: Layer, above: Role | None = None) -> None:
        name, number = role
        layers = self.viewer.layers
        self._layers[role] = layer
        layer.name = f"{name} {number + 1}" if number else name
        layer.metadata[OWN_KEY] = True
        self._take_charge_of(layer)
        layers.insert(layers.index(self._layers[above]) + 1 if above else len(layers), layer)
        self.select_map()

    def _take_charge_of(self, layer: Layer) -> None:
        pin(layer)
        bind_digits(layer, self.workspace)

    def _remove(self, *roles: Role) -> None:
        if self._camera_before_split and ("slide", 1) in roles:
            self.viewer.canvas.grid.update({"enabled": False, "stride": 1, "shape": (-1, -1), "spacing": 0})
            self.viewer.scene.camera.update(self._camera_before_split)
            self._camera_before_split = None
            show_scale_bar(self.viewer)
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

    def _repair_soon(self) -> None:
        self._repair.start()

    def _repair_panes(self) -> None:
        """Otherwise the adapted map could end up in the pane that the caption calls unadapted."""
        if self._camera_before_split and not self.viewer.canvas.grid.enabled:
            self.workspace.maps.show(comparison=Comparison.ADAPTED, context_view=ContextView.ONE, context_sizes=(0,))
        else:
            self.draw()

    def _follow_slide_layers(self) -> None:
        """A slide that napari opened becomes the current one. Deleting its layer puts it away."""
        layers = self._slide_layers()
        newest = [layer for layer in layers if layer is not self._layers.get(_SLIDE)] or layers
        self.camera.slide = None
        *others, shown = [layer.metadata[SLIDE_KEY] for layer in newest] or [None]  # several may be dropped at once
        self.workspace.slides.show(shown, also_listing=others)

    def _track_view(self) -> None:
        self.workspace.follow_view(self.camera.view)

    def _go_to(self, region: Region, share: float = 0.7) -> None:
        self.camera.fit(region, share, self.viewer.canvas.grid.shape if self._camera_before_split else (1, 1))


def _tissue_layer(slide: Slide, recolour: Recolour | None = None) -> Image:
    """Without the slide in its metadata, so that it is not taken for one that the user opened."""
    data, settings, _ = slide_layer(slide, recolour)
    return Image(data, **settings | {"metadata": {OWN_KEY: True}})
