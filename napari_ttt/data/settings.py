"""The settings that say how data are read, and what all settings records of training and evaluation share."""

import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from napari_ttt.errors import Error, explaining_invalid, option_name
from napari_ttt.progress import Progress, silent
from napari_ttt.slides.cohort_opening import Opening

LEFT_OUT = "-"  # as the name of a mask's value, it leaves those pixels unlabelled
Item = TypeVar("Item")
PathLike = str | os.PathLike[str]


def _as_list(value: object) -> object:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    values = value if is_several else [value]
    return [each.item() if isinstance(each, np.generic) else each for each in values]  # type: ignore[attr-defined]


def _as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError(f"give a path, not this {type(value).__name__}")
    return Path(os.path.expanduser(value))  # noqa: PTH111  (never raises)


def _as_value_names(value: object) -> object:
    return [f"{level}={name}" for level, name in value.items()] if isinstance(value, Mapping) else value


def _require_some(values: list) -> list:
    if not values:
        raise ValueError("give at least one")
    return values


UserPath = Annotated[Path, BeforeValidator(_as_path)]
# One value stands for a list of one.
Several = Annotated[list[Item], BeforeValidator(_as_list)]
OneOrMore = Annotated[Several[Item], AfterValidator(_require_some)]
SlideName = Annotated[str, Field(coerce_numbers_to_str=True)]


class Settings(BaseModel):
    """A record whose fields are both a function's keywords and a command's options."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Take this record's own keywords. None stands for the default."""
        own = {name: value for name, value in keywords.items() if name in cls.model_fields and value is not None}
        with explaining_invalid("These settings"):
            return cls(**own)


def require_known(function: str, keywords: Iterable[str], *records: type[Settings]) -> None:
    known = [name for record in records for name in record.model_fields]
    for keyword in keywords:
        if keyword not in known:
            alike = difflib.get_close_matches(keyword, known, n=1)
            way_out = f"did you mean {alike[0]}?" if alike else f"its settings are {', '.join(known)}."
            raise Error(f"{function} has no setting {keyword!r}: {way_out}")


class RunSettings(Settings):
    """Where the work runs, and who hears of its progress."""

    device: Annotated[str, BeforeValidator(str)] | None = None
    precision: str | None = None
    progress: Progress = silent


def checked_path(name: str, value: object) -> Path:
    try:
        return _as_path(value)
    except ValueError as error:
        raise Error(f"{name} cannot be used: {error}.") from error


class OpeningSettings(Settings):
    """How slides that are given by their paths are opened."""

    slide_mpp: float | None = None
    missing_mpp: float | None = None
    scene: int | None = None
    allow_coarse: bool = False

    @property
    def opening(self) -> Opening:
        return Opening(
            mpp=self.slide_mpp,
            missing_mpp=self.missing_mpp,
            scene=self.scene,
            allow_coarse=self.allow_coarse,
            mpp_option=option_name("slide_mpp"),
        )


class MaskSettings(Settings):
    """How images with masks are read."""

    masks: UserPath | None = None
    classes: Annotated[OneOrMore[str], BeforeValidator(_as_value_names)] | None = None
    slide_mpp: float | None = None
    allow_coarse: bool = False
