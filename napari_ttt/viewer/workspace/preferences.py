"""The model and settings that the viewer had last time.

The method is not among them: one that was only tried must not become the next start's default.
"""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from qtpy.QtCore import QSettings

from napari_ttt.sample_data import BUNDLED_MODELS, DEFAULT_MODEL
from napari_ttt.viewer.state import Display, State

_KEY = "preferences"


class Preferences(BaseModel):
    model: str = DEFAULT_MODEL
    facts: dict[str, Any] | None = None  # what the user said of that model
    click_cells: int = Field(default=8, ge=1, le=32)
    threshold: float = Field(default=0.5, ge=0, le=1)


class Memory:
    """Gives a state with last time's settings, and stores a state's whenever they differ."""

    def __init__(self) -> None:
        self._store = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-ttt", "viewer")
        try:
            self.last = Preferences.model_validate_json(str(self._store.value(_KEY, "{}")))
        except ValidationError:
            self.last = Preferences()

    def first_state(self) -> State:
        return State(click_cells=self.last.click_cells, display=Display(threshold=self.last.threshold))

    def save(self, state: State) -> None:
        now: dict[str, Any] = {"click_cells": state.click_cells, "threshold": state.display.threshold}
        if source := state.model_source:
            is_named = source in BUNDLED_MODELS or not Path(source).exists()
            now["model"] = source if is_named else str(Path(source).absolute())
            now["facts"] = state.known_models[source].facts
        self._update(now)

    def forget_model(self) -> None:
        self._update({"model": DEFAULT_MODEL, "facts": None})

    def _update(self, now: dict[str, Any]) -> None:
        if (preferences := self.last.model_copy(update=now)) != self.last:
            self.last = preferences
            self._store.setValue(_KEY, preferences.model_dump_json())
            self._store.sync()
