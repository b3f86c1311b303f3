"""Small forms: what a model's files do not say, and which class an annotation stands for."""

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QScrollArea, QWidget

from napari_ttt.names import find_class
from napari_ttt.slides.annotations.exclusions import means_outside
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, ClassMap
from napari_ttt.viewer.docks.base import as_tooltip, sentence, stack

_MAX_NAMES = 100
_LABELS = {
    "architecture": ("Architecture", "resnet18, densenet121, swin_t…"),
    "classes": ("Classes", "in output order: normal, tumour"),
    "patch_px": ("Patch size (px)", "as trained, such as 224"),
    "mpp": ("µm/px", "of those patches, such as 0.5"),
    "mean": ("Mean", "red, green, blue"),
    "std": ("Std", "red, green, blue"),
    "input_px": ("Resized to (px)", "optional"),
    "centre_px": ("Labelled centre (px)", "optional"),
    "activation": ("Activation", "optional: softmax or sigmoid"),
    "weights": ("Set of weights", "optional, such as state_dict"),
}
_NORMALISATIONS = {"ImageNet's": ("0.485, 0.456, 0.406", "0.229, 0.224, 0.225"), "none": ("0, 0, 0", "1, 1, 1")}


class _Form(QDialog):
    def __init__(self, parent: QWidget, title: str, text: str) -> None:
        super().__init__(parent, windowTitle=title, minimumWidth=460)
        rows = QWidget()
        outer = QFormLayout(self)
        self.message = sentence()
        self.message.setText(text)
        self.form = QFormLayout(rows)
        scroll = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
        scroll.setWidget(rows)
        scroll.setSizeAdjustPolicy(QScrollArea.SizeAdjustPolicy.AdjustToContents)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        outer.addRow(stack(self.message, scroll, buttons))
        self.finished.connect(self.deleteLater)

    def add(self, text: str, widget: QWidget) -> None:
        label = sentence()
        label.setText(text)
        label.setWordWrap(False)
        self.form.addRow(label, widget)


class FactsDialog(_Form):
    def __init__(self, parent: QWidget, text: str, known: dict[str, Any], then: Callable[[dict], None]) -> None:
        from napari_ttt.models.foreign.description import ModelDescription

        super().__init__(parent, "About this model", text)
        self.fields: dict[str, QLineEdit] = {}
        self.presets = QComboBox(placeholderText="fill in the two below…")
        self.presets.addItems(_NORMALISATIONS)
        self.presets.activated.connect(self._use_preset)
        for name, (label, example) in _LABELS.items():
            value = known.get(name)
            tip = as_tooltip(ModelDescription.model_fields[name].description or "")
            if isinstance(value, tuple):
                value = ("; " if any("," in str(each) for each in value) else ", ").join(map(str, value))
            if name == "mean":
                self.add("Normalisation", self.presets)
            self.fields[name] = QLineEdit("" if value is None else str(value), placeholderText=example, toolTip=tip)
            self.add(label, self.fields[name])
        self.accepted.connect(
            lambda: then({name: text for name, each in self.fields.items() if (text := each.text().strip())})
        )

    def _use_preset(self) -> None:
        for name, text in zip(("mean", "std"), _NORMALISATIONS[self.presets.currentText()], strict=True):
            self.fields[name].setText(text)


class MatchingDialog(_Form):
    def __init__(
        self,
        parent: QWidget,
        names: Sequence[str],
        classes: Sequence[str],
        mapping: ClassMap,
        then: Callable[[dict], None],
    ) -> None:
        super().__init__(parent, "Match the annotations' classes", "Which of the model's classes does each stand for?")
        self.choices: dict[str, QComboBox] = {}
        for name in [*names[:_MAX_NAMES], EVERYTHING_ELSE]:
            self.choices[name] = choice = QComboBox()
            choice.addItems(["(as all other tissue)" if means_outside(name) else "(not scored)", *classes])
            choice.setCurrentIndex(1 + find_class(mapping.get(name, name) or "", classes))
            self.add("all other tissue" if name == EVERYTHING_ELSE else name, choice)
        self.accepted.connect(lambda: then(self._mapping()))

    def _mapping(self) -> dict[str, str | None]:
        chosen = {name: each.currentText() if each.currentIndex() else None for name, each in self.choices.items()}
        return {name: to for name, to in chosen.items() if to or not means_outside(name)}
