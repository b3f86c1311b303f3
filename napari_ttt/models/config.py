"""A model's config.json: WSInfer's keys, then ours."""

import operator
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

FORMAT_VERSION = 1
MAX_CLASSES = 254
MAX_VIEWS = 256
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir")
_Word = Annotated[str, Field(pattern=r"^\w*$")]  # never a path
PatchSide = Annotated[int, Field(ge=8, le=4096)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def _one_side(size: object) -> object:
    return size[0] if isinstance(size, list) and size and size == size[:1] * len(size) else size


class ResizeArguments(_Frozen):
    model_config = ConfigDict(extra="forbid")  # another filter would give other answers
    size: Annotated[PatchSide, BeforeValidator(_one_side)]
    antialias: Literal[True] = Field(default=True, exclude=True)


class Resize(_Frozen):
    name: Literal["Resize"] = "Resize"
    arguments: ResizeArguments


class ToTensor(_Frozen):
    name: Literal["ToTensor"] = "ToTensor"


class NormalizeArguments(_Frozen):
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)


class Normalize(_Frozen):
    name: Literal["Normalize"] = "Normalize"
    arguments: NormalizeArguments


class PatchStep(_Frozen):
    """MEMO's step, which the model takes anew for each patch."""

    views: int = Field(ge=2, le=MAX_VIEWS)
    step_size: PositiveFloat
    seed: int = Field(ge=0)


class ModelConfig(_Frozen):
    spec_version: Literal["1.0"] = "1.0"
    architecture: str = Field(pattern=r"^[\w.]+$")  # a timm name, never a hub or file address
    num_classes: int = Field(ge=2, le=MAX_CLASSES)
    class_names: tuple[str, ...]
    patch_size_pixels: PatchSide
    spacing_um_px: PositiveFloat
    transform: tuple[Annotated[Resize | ToTensor | Normalize, Field(discriminator="name")], ...]

    format_version: int = FORMAT_VERSION
    encoder_stages: PositiveInt | None = None  # stages kept after the stem; None keeps all
    centre_pixels: PositiveInt | None = None  # the middle square that a label describes; None is all
    secondary_task: Literal["simclr", "rsp"] | None = None
    adapted_by: tuple[str, ...] = ()  # the methods that made it from the trained model
    has_colour_map: bool = False
    patch_step: PatchStep | None = None
    # These are left out where empty, so that a model's fingerprint does not depend on them.
    library: Literal["timm", "torchvision", "tiatoolbox", "wsinfer", "python"] | None = Field(
        default=None, exclude_if=operator.not_
    )  # whose whole classifier it is; None is an encoder of timm's ResNet family
    architecture_arguments: dict[str, bool | int | float | _Word | tuple[int, ...] | None] = Field(
        default={}, exclude_if=operator.not_
    )
    declared_patch_pixels: PatchSide | None = Field(default=None, exclude_if=operator.not_)  # in WSInfer's file
    has_translator: bool = Field(default=False, exclude_if=operator.not_)
    is_segmenter: bool = Field(default=False, exclude_if=operator.not_)
    spares_blank_patches: bool = Field(default=False, exclude_if=operator.not_)
    # The outputs are independent sigmoids, and the last class, which has no output, stands for none of them.
    has_none_class: bool = Field(default=False, exclude_if=operator.not_)

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if not self.num_classes == len(self.class_names) == len(set(self.class_names)):
            raise ValueError("class_names must hold num_classes different names")
        if any(name.startswith(_LOADING_ARGUMENTS) for name in self.architecture_arguments):
            raise ValueError("the architecture's arguments must not load weights")
        if self.labelled_pixels > self.patch_size_pixels:
            raise ValueError("the centre is larger than the patch")
        return self

    @property
    def output_count(self) -> int:
        return self.num_classes - 1 if self.has_none_class else self.num_classes

    @property
    def labelled_pixels(self) -> int:
        return self.centre_pixels or self.patch_size_pixels

    @property
    def input_pixels(self) -> int:
        return input_size(self.transform) or self.patch_size_pixels

    @property
    def normalisation(self) -> NormalizeArguments:
        return normalisation_of(self.transform)


def input_size(transform: Sequence[Resize | ToTensor | Normalize]) -> int | None:
    return next((step.arguments.size for step in reversed(transform) if isinstance(step, Resize)), None)


def normalisation_of(transform: Sequence[Resize | ToTensor | Normalize]) -> NormalizeArguments:
    return next((step.arguments for step in transform if isinstance(step, Normalize)), NormalizeArguments())
