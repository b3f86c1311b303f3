"""A model's config.json: WSInfer's keys, then ours."""

import operator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

FORMAT_VERSION = 1
MAX_CLASSES = 254
MAX_VIEWS = 256
PatchSide = Annotated[int, Field(ge=8, le=4096)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ResizeArguments(_Frozen):
    size: PatchSide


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
    secondary_task: Literal["simclr"] | None = None
    adapted_by: tuple[str, ...] = ()  # the methods that made it from the trained model
    has_colour_map: bool = False
    patch_step: PatchStep | None = None
    # Left out where false, so that a model's fingerprint does not depend on it.
    spares_blank_patches: bool = Field(default=False, exclude_if=operator.not_)

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if not self.num_classes == len(self.class_names) == len(set(self.class_names)):
            raise ValueError("class_names must hold num_classes different names")
        if self.labelled_pixels > self.patch_size_pixels:
            raise ValueError("the centre is larger than the patch")
        return self

    @property
    def labelled_pixels(self) -> int:
        return self.centre_pixels or self.patch_size_pixels

    @property
    def input_pixels(self) -> int:
        sizes = [step.arguments.size for step in self.transform if isinstance(step, Resize)]
        return sizes[-1] if sizes else self.patch_size_pixels

    @property
    def normalisation(self) -> NormalizeArguments:
        steps = (step.arguments for step in self.transform if isinstance(step, Normalize))
        return next(steps, NormalizeArguments())
