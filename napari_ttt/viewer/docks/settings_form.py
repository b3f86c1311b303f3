"""A magicgui form for a method's settings."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, Container, FileEdit, LineEdit, SpinBox, Widget
from pydantic import BaseModel
from pydantic.fields import FieldInfo


def settings_form(record: type[BaseModel], values: dict[str, Any]) -> Container:
    widgets = [_widget(name, field, values.get(name, field.default)) for name, field in record.model_fields.items()]
    form = Container(widgets=widgets)
    form.margins = (0, 0, 0, 0)
    return form


def _widget(name: str, field: FieldInfo, value: Any) -> Widget:
    common: dict[str, Any] = {"name": name, "tooltip": field.description}
    if get_origin(field.annotation) is Literal:
        return ComboBox(value=value, choices=get_args(field.annotation), **common)
    if field.annotation is Path:
        return FileEdit(value=value, mode=FileDialogMode.EXISTING_DIRECTORY, **common)
    if field.annotation is int:
        limits = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
        return SpinBox(value=value, min=limits["ge"], max=limits["le"], **common)
    return LineEdit(value=str(value), **common)  # step sizes span decades, and are typed as 1e-4
