"""What a user asks of each command. The fields are the keywords of `run_cohort`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationError, model_validator

from napari_ttt.adaptation.api import configure
from napari_ttt.adaptation.method import Method
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.context.border import Fill
from napari_ttt.errors import Error, option_name
from napari_ttt.inference.arguments import check_seed
from napari_ttt.models.model import Model
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.region import Region


def _expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (never raises)


def _as_model_source(value: object) -> object:
    if not isinstance(value, str | os.PathLike | Model):
        raise ValueError("give a model's name or path, or what load_model returns")
    return Path(value) if isinstance(value, os.PathLike) else value


def _as_region(value: object) -> object:
    if not isinstance(value, Region):
        raise ValueError("give Region.box(x, y, width, height), or None")
    return value


def _as_tissue(value: object) -> object:
    """`collect` checks the items that are not paths."""
    is_region = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Region | None)
    items = value if isinstance(value, list | tuple) and not is_region else [value]
    return [_expanded(item) if isinstance(item, str | os.PathLike) else item for item in items]


_Path = Annotated[Path, AfterValidator(_expanded)]
_ModelSource = Annotated[str | Path | Model, PlainValidator(_as_model_source)]


class CohortSettings(BaseModel):
    """The settings that every command has."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    model: _ModelSource
    out: _Path
    overwrite: bool = False
    stride: int | None = None
    tissue_only: bool = True
    region: Annotated[Region, PlainValidator(_as_region)] | None = None
    annotations: _Path | None = None
    class_map: dict[str, str | None] | None = None
    cropped: bool = True
    mpp: float | None = None
    missing_mpp: float | None = None
    scene: int | None = None
    icc: bool = False
    allow_coarse: bool = False
    device: Annotated[str, PlainValidator(str)] | None = None  # which takes a torch.device too
    precision: str | None = None

    @classmethod
    def of(cls, command: str, keywords: Mapping[str, Any]) -> Self:
        """Check a user's keywords, and explain the first that is wrong."""
        try:
            return cls(**keywords)
        except ValidationError as error:
            problem = error.errors()[0]
            keyword = option_name(str(problem["loc"][0]))
            if problem["type"] == "extra_forbidden":
                known = ", ".join(name for name in cls.model_fields if name not in ("model", "out", "method_settings"))
                raise Error(f"{command} takes no {keyword}: choose from {known}.") from error
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "give")
            raise Error(f"{keyword} cannot be {_described(problem['input'])}: {reason}.") from error

    @model_validator(mode="after")
    def _check_annotations(self) -> Self:
        annotations = option_name("annotations")
        if self.region and self.annotations:
            raise Error(f"The annotations give the region: leave out either {option_name('region')} or {annotations}.")
        if self.class_map and not self.annotations:
            raise Error(f"{option_name('class_map')} names the classes of annotations: give {annotations} too.")
        return self

    @property
    def paths(self) -> list[Path]:
        """Every path among the settings, since an error may name any of them."""
        return [path for name, value in self for path in _paths_in(_as_path_if_model(name, value))]

    def for_workers(self) -> Self:
        """The same settings for a process that has another working folder, and none of this one's objects."""
        return self.model_copy(update={name: _portable(name, _as_path_if_model(name, value)) for name, value in self})


class AdaptingSettings(CohortSettings):
    """The settings of a command that can adapt the model to each slide."""

    adapt: str | None = None
    method_settings: dict[str, Any] = {}

    @classmethod
    def of(cls, command: str, keywords: Mapping[str, Any]) -> Self:
        """A method's settings are given among the command's own."""
        of_methods = {name for method in METHODS.values() for name in method.model_fields} - cls.model_fields.keys()
        given = {name: value for name, value in keywords.items() if name in of_methods}
        if "method_settings" in keywords:
            raise Error(f"{command} takes no method_settings=: give each as a keyword of its own.")
        settings = super().of(command, {name: value for name, value in keywords.items() if name not in given})
        if settings.adapt is None:
            if given:
                first = option_name(next(iter(given)))
                raise Error(f"{first} is a setting of a method: name one with {option_name('adapt')}.")
            return settings
        method = configure(settings.adapt, given)
        return settings.model_copy(update={"method_settings": {name: getattr(method, name) for name in given}})

    @property
    def method(self) -> Method | None:
        return configure(self.adapt, self.method_settings) if self.adapt else None


class PredictSettings(AdaptingSettings):
    seed: int = 0
    geojson: bool = False

    @model_validator(mode="after")
    def _check_seed(self) -> Self:
        if self.adapt:
            check_seed(self.seed)
        return self


class ShiftSettings(CohortSettings):
    layer: str | None = None
    reference: Annotated[list[Any], PlainValidator(_as_tissue)] | None = None
    reference_mpp: float | None = None
    reference_scene: int | None = None
    map: bool = False


class ContextSettings(AdaptingSettings):
    centre: int | None = None
    fill: Fill = "black"
    versus: _ModelSource | None = None

    @model_validator(mode="after")
    def _check_second_model(self) -> Self:
        if self.versus and self.adapt:
            options = f"{option_name('versus')} and {option_name('adapt')}"
            raise Error(f"{options} both give the second model: leave one out.")
        return self


class ReportSettings(AdaptingSettings):
    adapt: str = "auto"


def _described(value: object) -> str:
    return repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"


def _as_path_if_model(keyword: str, value: object) -> object:
    """A model's name is a path where something lies there, unless it is a bundled model's."""
    if keyword not in ("model", "versus") or not isinstance(value, str) or value in BUNDLED_MODELS:
        return value
    return _expanded(value) if os.path.exists(_expanded(value)) else value  # noqa: PTH110  (never raises)


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [item for item in items if isinstance(item, Path)]
    return [value] if isinstance(value, Path) else []


def _portable(keyword: str, value: object) -> object:
    if isinstance(value, Model):
        raise Error(
            f"A loaded model cannot be sent to workers: store it with save_model, and give {option_name(keyword)} "
            "its folder."
        )
    if isinstance(value, dict):
        return {name: _portable(keyword, item) for name, item in value.items()}
    if isinstance(value, list):
        if not all(isinstance(item, Path) for item in value):
            raise Error(f"An open slide cannot be sent to workers: give {option_name(keyword)} its path.")
        return [item.absolute() for item in value]
    return value.absolute() if isinstance(value, Path) else value
