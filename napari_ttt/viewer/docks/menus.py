"""The Slide dock's menus: other ways to a region than a click, and export."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from napari_ttt.slides.annotations.reading import SUFFIXES
from napari_ttt.slides.region import Region
from napari_ttt.viewer import file_actions
from napari_ttt.viewer.docks.base import as_menu_text
from napari_ttt.viewer.docks.dialogs import MatchingDialog
from napari_ttt.viewer.docks.legend import figure_key
from napari_ttt.viewer.plugin import Plugin

_CLICK_SIZES = (4, 8, 12, 16, 32)
_MAX_LISTED = 30
_UNCROPPED = "GeoJSON counted from level 0's corner, unlike QuPath's (*.geojson *.json)"


class RegionMenu(QMenu):
    def __init__(self, parent: QWidget, plugin: Plugin) -> None:
        super().__init__(parent)
        self._workspace, self._state, draw = plugin.workspace, plugin.workspace.state, plugin.pointer.start_drawing
        self.addAction("Draw a rectangle", lambda: draw("add_rectangle"))
        self.addAction("Draw freehand", lambda: draw("add_polygon_lasso"))
        self.addAction("The visible area", lambda: self._workspace.select(plugin.canvas.camera.visible_region()))
        self.addAction("All tissue", lambda: self._workspace.select_all())
        self._sizes = self.addMenu("Size of a Shift-click")
        for cells in _CLICK_SIZES:
            choose = partial(setattr, self._state, "click_cells", cells)
            self._sizes.addAction(f"{cells} × {cells} patches", choose).setCheckable(True)
        self.addSeparator()
        self.addAction("Import annotations…", self._browse)
        self.annotated = self.addMenu("An annotation")
        self._matching = self.addAction("Match their classes…", self._match)
        self.dialog: MatchingDialog | None = None
        self.aboutToShow.connect(self._refresh)

    def _refresh(self) -> None:
        for action, cells in zip(self._sizes.actions(), _CLICK_SIZES, strict=True):
            action.setChecked(cells == self._state.click_cells)
        labelling = self._state.labelling
        for part in (self.annotated, self._matching):
            part.setEnabled(labelling is not None)
        self.annotated.clear()
        if labelling:
            annotations, add, select = labelling.annotations, self.annotated.addAction, self._workspace.select
            add("All of them", lambda: select(annotations.region()))
            for name in annotations.names[:_MAX_LISTED]:
                add(as_menu_text(f"All {name}"), lambda name=name: select(annotations.region(name)))
            self.annotated.addSeparator()
            for number, (geometry, name) in enumerate(annotations.shapes[:_MAX_LISTED], 1):
                add(as_menu_text(f"{number}: {name}"), partial(select, Region(geometry)))

    def _browse(self) -> None:
        kinds = f"QuPath, ASAP, ImageScope or HALO ({' '.join(f'*{suffix}' for suffix in SUFFIXES)});;{_UNCROPPED}"
        path, kind = QFileDialog.getOpenFileName(self.parent(), "Import annotations", "", kinds)
        if path:
            file_actions.import_annotations(
                self._workspace, Path(path), self._match_the_rest, cropped=kind != _UNCROPPED
            )

    def _match_the_rest(self) -> None:
        labelling, model = self._state.labelling, self._state.model
        if labelling and model and labelling.annotations.unmatched(model.classes):
            self._match()

    def _match(self) -> None:
        labelling, model = self._state.labelling, self._state.model
        if labelling and model:

            def use(mapping: dict[str, str | None]) -> None:
                labelling.match(model.classes, mapping)
                self._workspace.changed.emit()

            self.dialog = MatchingDialog(self.parent(), labelling, model.classes, use)
            self.dialog.open()


class ExportMenu(QMenu):
    def __init__(self, parent: QWidget, plugin: Plugin) -> None:
        super().__init__(parent)
        self._workspace, self._canvas = plugin.workspace, plugin.canvas
        self.addAction("All results, as a folder that reopens…", self._folder)
        self.addAction("A report (HTML)…", self._report)
        self.addAction("This map, for QuPath (GeoJSON)…", self._geojson)
        self.addAction("This view, as a figure…", self._figure)

    def _ask(self, ending: str, kinds: str) -> tuple[str, str]:
        """The dialog asks before it replaces a file."""
        slide = self._workspace.state.slide
        name = file_actions.export_name(slide) + ending if slide else ""
        return QFileDialog.getSaveFileName(self.parent(), "Export", name, kinds)

    def _folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.parent(), "Export into"):
            file_actions.export_folder(self._workspace, Path(folder))

    def _report(self) -> None:
        if path := self._ask(".html", "HTML (*.html)")[0]:
            file_actions.export_report(self._workspace, Path(path))

    def _geojson(self) -> None:
        path, kind = self._ask(".geojson", f"GeoJSON for QuPath (*.geojson);;{_UNCROPPED}")
        if path:
            file_actions.export_geojson(self._workspace, Path(path), cropped=kind != _UNCROPPED)

    def _figure(self) -> None:
        path, analysis = self._ask("-view.png", "Figure (*.png *.pdf *.svg *.jpg)")[0], self._workspace.state.analysis
        if path and analysis and self._canvas.scene:
            key = figure_key(analysis, self._canvas.scene, self._workspace.state.display)
            file_actions.export_figure(self._workspace, Path(path), self._canvas.screenshot(), key)
