"""The Slide dock's menus: other ways to a region than a click, and export."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from napari_ttt.slides.annotations.reading import SUFFIXES
from napari_ttt.slides.annotations.shapes import Annotations
from napari_ttt.slides.region import Region
from napari_ttt.viewer.docks.base import as_menu_text
from napari_ttt.viewer.docks.dialogs import MatchingDialog
from napari_ttt.viewer.docks.legend import figure_key
from napari_ttt.viewer.plugin import Plugin
from napari_ttt.viewer.workspace import export_name

_CLICK_SIZES = (4, 8, 12, 16, 32)
_MAX_LISTED = 30
_UNCROPPED = "GeoJSON counted from level 0's corner, unlike QuPath's (*.geojson *.json)"


class RegionMenu(QMenu):
    def __init__(self, parent: QWidget, plugin: Plugin) -> None:
        super().__init__(parent)
        self._workspace = plugin.workspace
        draw = plugin.pointer.start_drawing
        self.addAction("Draw a rectangle", lambda: draw("add_rectangle"))
        self.addAction("Draw freehand", lambda: draw("add_polygon_lasso"))
        self.addAction(
            "The visible area", lambda: self._workspace.regions.select(plugin.canvas.camera.visible_region())
        )
        self.addAction("All tissue", lambda: self._workspace.regions.select_all())
        self._sizes = self.addMenu("Size of a Shift-click")
        for cells in _CLICK_SIZES:
            choose = partial(self._workspace.regions.set_click_size, cells)
            self._sizes.addAction(f"{cells} × {cells} patches", choose).setCheckable(True)
        self._removal = self.addAction("Remove the selected region", self._workspace.regions.remove)
        self.addSeparator()
        self.addAction("Import annotations…", self._browse)
        self.annotated = self.addMenu("An annotation")
        self._matching = self.addAction("Match their classes…", self._match)
        self._annotation_removal = self.addAction("Remove the annotations", self._workspace.files.remove_annotations)
        self.dialog: MatchingDialog | None = None
        self.aboutToShow.connect(self._refresh)

    def _refresh(self) -> None:
        state = self._workspace.state
        for action, cells in zip(self._sizes.actions(), _CLICK_SIZES, strict=True):
            action.setChecked(cells == state.click_cells)
        self._removal.setEnabled(state.region is not None)
        annotations = state.analysis.annotations if state.analysis else None
        for part in (self.annotated, self._matching, self._annotation_removal):
            part.setEnabled(annotations is not None)
        self.annotated.clear()
        if annotations:
            self._list_annotations(annotations)

    def _list_annotations(self, annotations: Annotations) -> None:
        add = self.annotated.addAction
        select = self._workspace.regions.select
        add("All of them", lambda: select(annotations.region()))
        for name in annotations.names[:_MAX_LISTED]:
            add(as_menu_text(f"All {name}"), lambda name=name: select(annotations.region(name)))
        self.annotated.addSeparator()
        for number, (geometry, name) in enumerate(annotations.shapes[:_MAX_LISTED], 1):
            add(as_menu_text(f"{number}: {name}"), partial(select, Region(geometry)))

    def _browse(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        file_types = f"QuPath, ASAP, ImageScope or HALO ({patterns});;{_UNCROPPED}"
        path, file_type = QFileDialog.getOpenFileName(self.parent(), "Import annotations", "", file_types)
        if path:
            self._workspace.files.import_annotations(Path(path), self._match_the_rest, cropped=file_type != _UNCROPPED)

    def _match_the_rest(self) -> None:
        analysis = self._workspace.state.analysis
        if analysis and analysis.annotations and analysis.annotations.unmatched(analysis.classes):
            self._match()

    def _match(self) -> None:
        analysis = self._workspace.state.analysis
        if analysis and analysis.annotations:
            classes = analysis.classes
            mapping = analysis.work.class_map_for(classes)
            use = self._workspace.files.match_classes
            self.dialog = MatchingDialog(self.parent(), analysis.annotations.names, classes, mapping, use)
            self.dialog.open()


class ExportMenu(QMenu):
    def __init__(self, parent: QWidget, plugin: Plugin) -> None:
        super().__init__(parent)
        self._workspace = plugin.workspace
        self._canvas = plugin.canvas
        self.addAction("All results, as a folder that reopens…", self._folder)
        self.addAction("A report (HTML)…", self._report)
        self.addAction("This map, for QuPath (GeoJSON)…", self._geojson)
        self.addAction("This view, as a figure…", self._figure)

    def _ask(self, ending: str, file_types: str) -> tuple[str, str]:
        """The dialog asks before it replaces a file."""
        slide = self._workspace.state.slide
        name = export_name(slide) + ending if slide else ""
        return QFileDialog.getSaveFileName(self.parent(), "Export", name, file_types)

    def _folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.parent(), "Export into"):
            self._workspace.files.export_folder(Path(folder))

    def _report(self) -> None:
        if path := self._ask(".html", "HTML (*.html)")[0]:
            self._workspace.files.export_report(Path(path))

    def _geojson(self) -> None:
        path, file_type = self._ask(".geojson", f"GeoJSON for QuPath (*.geojson);;{_UNCROPPED}")
        if path:
            self._workspace.files.export_geojson(Path(path), cropped=file_type != _UNCROPPED)

    def _figure(self) -> None:
        path, _ = self._ask("-view.png", "Figure (*.png *.pdf *.svg *.jpg)")
        if path and self._canvas.scene:
            key = figure_key(self._workspace.state, self._canvas.scene)
            self._workspace.files.export_figure(Path(path), self._canvas.screenshot(), key)
