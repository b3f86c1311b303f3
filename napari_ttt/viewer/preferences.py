"""The model and settings that the viewer had last time.

The method is not among them: one that was only tried must not become the next start's default.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from qtpy.QtCore import QSettings

from napari_ttt.sample_data import BUNDLED_MODELS, DEFAULT_MODEL
from napari_ttt.viewer.state import State

_KEY = "preferences"


class Preferences(BaseModel):
    model: str = DEFAULT_MODEL
    facts: dict[str, Any] | None = None  # what the user said of that model
    click_cells: int = Field(default=8, ge=1, le=32)
    threshold: float = Field(default=0.5, ge=0, le=1)


class Memory:
    """Puts last time's settings into the state, and stores the state's whenever they differ."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._store = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-ttt", "viewer")
        try:
            self.last = Preferences.model_validate_json(str(self._store.value(_KEY, "{}")))
        except ValidationError:
            self.last = Preferences()
        state.click_cells = self.last.click_cells
        state.display = replace(state.display, threshold=self.last.threshold)

    def save(self) -> None:
        state = self._state
        now: dict[str, Any] = {"click_cells": state.click_cells, "threshold": state.display.threshold}
        if source := state.model_source:
            is_named = source in BUNDLED_MODELS or not Path(source).exists()
            now |= {"model": source if is_named else str(Path(source).absolute()), "facts": state.facts.get(source)}
        self._update(now)

    def forget_model(self) -> None:
        self._update({"model": DEFAULT_MODEL, "facts": None})

    def _update(self, now: dict[str, Any]) -> None:
        if (preferences := self.last.model_copy(update=now)) != self.last:
            self.last = preferences
            self._store.setValue(_KEY, preferences.model_dump_json())
            self._store.sync()
