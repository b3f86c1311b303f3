"""The Slide dock's first two rows: which slide at what scale, and which model on what grid."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QFileDialog, QInputDialog, QLineEdit, QSpinBox, QWidget

from napari_ttt.errors import Error
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.slide import printable, scene_name
from napari_ttt.viewer.confirming import confirm
from napari_ttt.viewer.docks.base import as_menu_text, as_tooltip, chooser, menu_button, row, set_choices
from napari_ttt.viewer.docks.dialogs import FactsDialog
from napari_ttt.viewer.foreign_layers import foreign_layers, slide_of
from napari_ttt.viewer.workspace import Workspace
from napari_ttt.zoo import HUB_PREFIX, TIATOOLBOX_MODELS, WSINFER_MODELS


class SlideRow(QWidget):
    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self._viewer = viewer
        self._workspace = workspace
        self.slides = chooser("The open slides, each with its results, and other plugins' RGB layers", self._choose)
        self.mpp = QLineEdit(placeholderText="needed", maximumWidth=60)
        self.mpp.editingFinished.connect(self._set_mpp)
        self.opener, menu = menu_button("Open", "Open slides, or results that were saved")
        menu.addAction("Slides…", self._browse_slides)
        menu.addAction("A DICOM folder…", self._browse_folder)
        menu.addAction("This slide's results…", self._browse_results)
        self.recent = menu.addMenu("Recent slides")
        self.forgetting = menu.addMenu("Forget a slide")
        menu.aboutToShow.connect(self._list_recent)
        menu.addSeparator()
        self.scale_source = menu.addAction("")
        self.scale_source.setEnabled(False)
        self.icc = menu.addAction("Convert its ICC profile to sRGB", self._set_icc)
        self.icc.setCheckable(True)
        row("Slide", self.slides, self.mpp, "µm/px", self.opener, stretch=self.slides, within=self)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self.refresh)

    def refresh(self) -> None:
        state = self._workspace.state
        slide = state.slide
        names = [name for name, _ in self._choices()]
        set_choices(self.slides, names, state.slides.index(slide) if slide else -1)
        self.mpp.setEnabled(slide is not None)
        if not self.mpp.isModified():
            self.mpp.setText(f"{slide.mpp:.4g}" if slide and slide.mpp else "")
        source = "" if slide is None else "an estimate" if slide.path in SAMPLE_SLIDES.values() else slide.scale_note
        self.mpp.setToolTip(as_tooltip(f"The slide's µm per pixel: {source}"))
        self.scale_source.setText(f"µm/px: {source}")
        self.scale_source.setVisible(slide is not None)
        self.icc.setEnabled(bool(slide and slide.reader.icc_profile))
        self.icc.setChecked(bool(slide and slide.icc))

    def _choose(self, index: int) -> None:
        _, show = self._choices()[index]
        show()

    def _choices(self) -> list[tuple[str, Callable[[], None]]]:
        """The open slides, their files' other scenes, and other plugins' layers."""
        state = self._workspace.state
        slides = self._workspace.slides
        choices: list[tuple[str, Callable[[], None]]] = []
        for slide in state.slides:
            choices.append((state.name_of(slide), partial(slides.show, slide)))
        for sibling, scene in state.unopened_scenes():
            name = scene_name(sibling.path, scene, sibling.scene_count)
            choices.append((name, partial(slides.open_scene, sibling.path, scene)))
        for layer in foreign_layers(self._viewer):
            choices.append((f"Use the layer {layer.name}", partial(self._use_layer, layer)))
        return choices

    def _use_layer(self, layer: Image) -> None:
        with self._workspace.explaining_errors():
            slide = slide_of(layer)
            layer.visible = False  # it is drawn again, at the scale of its maps
            self._workspace.slides.show(slide)

    def _set_mpp(self) -> None:
        if self.mpp.isModified():
            self.mpp.setModified(False)
            with self._workspace.explaining_errors():
                self._workspace.slides.set_scale(_typed_mpp(self.mpp.text()))

    def _set_icc(self) -> None:
        if slide := self._workspace.state.slide:
            self._workspace.slides.set_icc(not slide.icc)

    def _list_recent(self) -> None:
        slides = self._workspace.slides
        shown = self._workspace.state.slide
        self.recent.clear()
        self.forgetting.clear()
        if shown:
            self.forgetting.addAction("This slide…", partial(self._forget, shown.fingerprint, shown.name))
        for recent in slides.recent():
            text = as_menu_text(f"{recent.name}, in {printable(recent.path.parent.name)}")
            self.recent.addAction(text, partial(slides.open_recent, recent))
            if not (shown and shown.fingerprint == recent.fingerprint):
                self.forgetting.addAction(f"{text}…", partial(self._forget, recent.fingerprint, recent.name))
        for menu in (self.recent, self.forgetting):
            menu.setEnabled(not menu.isEmpty())

    def _forget(self, fingerprint: str, name: str) -> None:
        text = f"Forget {name}? Your marks, regions and other work on it are deleted. Its file and your exports stay."
        if confirm(self, "Forget a slide", text, "Forget it", "Keep it"):
            self._workspace.slides.forget(fingerprint)

    def _browse_slides(self) -> None:
        if paths := QFileDialog.getOpenFileNames(self, "Open slides")[0]:
            self._workspace.slides.open(*paths)

    def _browse_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A DICOM slide's folder"):
            self._workspace.slides.open(folder)

    def _browse_results(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A result folder"):
            self._workspace.files.open_results(Path(folder))


def _typed_mpp(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        raise Error(f"{text!r} is not a number: enter the µm/px, such as 0.25.") from error


class ModelRow(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.models = chooser("The patch classifier", self._choose)
        self.stride = QSpinBox(minimum=1, maximum=4096, keyboardTracking=False, prefix="stride ")
        self.stride.setToolTip("Step between patches, in the model's pixels. Smaller is finer and slower.")
        # Several presses of + start one map, not one each.
        self._stride_settled = QTimer(self, singleShot=True, interval=400)
        self._stride_settled.timeout.connect(self._set_grid)
        self.stride.valueChanged.connect(lambda _: self._stride_settled.start())
        self.glass = QCheckBox("glass", toolTip="Also classify patches in which no tissue was found")
        self.glass.clicked.connect(self._set_grid)
        self._basis: object = None
        self.dialog: FactsDialog | None = None
        row("Model", self.models, self.stride, self.glass, stretch=self.models, within=self)

    def refresh(self) -> None:
        state = self._workspace.state
        sources = state.model_sources
        analysis = state.analysis
        names = [*map(state.model_name, sources), *self._other_choices()]
        set_choices(self.models, names, sources.index(state.model_source) if state.model_source else -1)
        if model := state.model:
            config = model.config
            mean, std = dict(config.normalisation).values()
            facts = f"{config.architecture}, {config.patch_size_pixels} px at {config.spacing_um_px:.4g} µm/px"
            self.models.setToolTip(as_tooltip(f"{model.name}: {facts}, mean {mean}, std {std}"))
        for widget in (self.stride, self.glass):
            widget.setEnabled(analysis is not None)
        if analysis:
            self.glass.setChecked(not analysis.basis.tissue_only)
            if analysis.basis != self._basis:
                self._basis = analysis.basis
                self.stride.setValue(analysis.basis.stride)

    def _other_choices(self) -> dict[str, Callable[[], str]]:
        """Each asks for a source, and gives nothing where the user thinks better of it."""
        return {
            "From a folder…": lambda: QFileDialog.getExistingDirectory(self, "Model folder"),
            "From a file of weights…": lambda: QFileDialog.getOpenFileName(self, "Weights")[0],
            "From Hugging Face…": self._ask_hub,
            "Download from TIAToolbox…": self._ask_tiatoolbox,
            **{
                f"Download from WSInfer: {name}": partial(str, name)
                for name in WSINFER_MODELS
                if name not in self._workspace.state.known_models
            },
        }

    def _ask_hub(self) -> str:
        name, is_chosen = QInputDialog.getText(self, "Download a model", "owner/name")
        return f"{HUB_PREFIX}{name.strip().removeprefix(HUB_PREFIX)}" if is_chosen and name.strip() else ""

    def _ask_tiatoolbox(self) -> str:
        name, is_chosen = QInputDialog.getItem(self, "Download a model", "TIAToolbox", TIATOOLBOX_MODELS, 0, False)
        return name if is_chosen else ""

    def _choose(self, index: int) -> None:
        sources = self._workspace.state.model_sources
        if index < len(sources):
            self._workspace.models.choose(sources[index])
        elif source := list(self._other_choices().values())[index - len(sources)]():
            self._load(source, {})
        self.refresh()

    def _load(self, source: str, facts: dict[str, Any]) -> None:
        def ask(text: str, known: dict[str, Any]) -> None:
            self.dialog = FactsDialog(self, text, known, partial(self._load, source))
            self.dialog.open()

        self._workspace.models.choose(source, facts, ask)

    def _set_grid(self) -> None:
        analysis = self._workspace.state.analysis
        chosen = (self.stride.value(), not self.glass.isChecked())
        if analysis and chosen != (analysis.basis.stride, analysis.basis.tissue_only):
            self._workspace.slides.set_grid(*chosen)
