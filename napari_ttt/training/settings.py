"""The settings of training a model, a PixelCNN or a translator. The commands' options derive from these records."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from napari_ttt.data.settings import MaskSettings, OneOrMore, OpeningSettings, Settings, SlideName, UserPath
from napari_ttt.errors import Error, option_name, option_with
from napari_ttt.names import name_key

_THESIS: dict[str, Any] = {
    "mpp": 0.25,
    "patch_px": 526,
    "encoder": "resnet18",
    "stages": 4,
    "weights": "random",
    "optimiser": "adam",
    "learning_rate": 1e-3,
    "schedule": "halving",
    "validate_every": 250,
    "validation_steps": 120,
    "keep": "best",
}
# What --segment changes, where it is not given. Two stages see about 64 px around a pixel, which is the patch's margin.
_SEGMENTING = {"patch_px": 256, "stages": 2, "batch_size": 8, "task": "none"}
PRESETS: dict[str, dict[str, Any]] = {
    "thesis-simclr": {**_THESIS, "task": "simclr", "steps": 20_000, "batch_size": 144},
    "thesis-rsp": {**_THESIS, "task": "rsp", "steps": 10_000, "batch_size": 24},
    "dgm-dr": {
        "encoder": "resnet50.tv_in1k",
        "stages": 4,
        "task": "none",
        "miro": True,
        "miro_weight": 1.0,
        "swad": True,
        "optimiser": "adam",
        "learning_rate": 5e-5,
        "schedule": "constant",
        "steps": 5000,
        "batch_size": 32,
        "validate_every": 200,
        "validation": 0.2,
        "augment": "photograph",
        "resize": 224,
    },
}


class JobSettings(Settings):
    """What is trained on, where the result goes, and what its card says."""

    data: OneOrMore[UserPath]
    out: UserPath
    preset: str | None = None
    credit: str | None = None

    @field_validator("preset")
    @classmethod
    def _check_preset(cls, preset: str) -> str:
        if preset not in PRESETS:
            raise ValueError(f"choose from {', '.join(PRESETS)}")
        return preset


class DataSettings(OpeningSettings, MaskSettings):
    """How the labelled data are read, and what is held out to test on."""

    domains: bool = False
    annotations: UserPath | None = None
    class_map: dict[str, str | None] = Field(default_factory=dict)
    no_crop: bool = False
    stride: int | None = None
    translate: UserPath | None = None
    test: UserPath | None = None
    test_slides: OneOrMore[SlideName] | None = None

    @field_validator("class_map")
    @classmethod
    def _check_class_map(cls, class_map: dict[str, str | None]) -> dict[str, str | None]:
        """An empty class drops a name's shapes, as None does."""
        class_keys: dict[str, str] = {}
        for name, to in class_map.items():
            class_key = name_key(to or "")
            if not name.strip():
                raise ValueError("a name is empty")
            if class_keys.setdefault(name_key(name), class_key) != class_key:
                raise ValueError(f"{name!r} is there in two spellings, so give it one class")
        return {name.strip(): (to or "").strip() or None for name, to in class_map.items()}

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.class_map and not self.annotations:
            raise ValueError(f"{option_name('class_map')} is for annotations, so give {option_name('annotations')} too")
        return self


class TrainingSettings(Settings):
    """All that decides the weights, apart from the data. A checkpoint and training.json hold it."""

    mpp: float = Field(gt=0, description="µm per pixel of the patches; required, unless a preset gives it")
    patch_px: int | None = Field(None, ge=8, le=4096, description="side of the patches to cut from slides")
    resize: int | None = Field(None, ge=8, le=4096, description="squash images of any size to this side")
    centre: int | None = Field(None, ge=1, description="side in pixels of the middle square that a label describes")

    encoder: str = Field("resnet18.a1_in1k", description="any timm model, or hf-hub:owner/name")
    stages: int = Field(3, ge=1, description="stages to keep after the stem, of an encoder in the ResNet family")
    weights: Literal["imagenet", "random"] = Field(
        "imagenet", description="where the encoder starts; imagenet is its published weights, downloaded once"
    )
    input_px: int | None = Field(None, ge=8, le=4096, description="side to which the encoder's input is resized")
    segment: bool = Field(False, description="train a U-Net on this encoder, which gives each pixel a class")
    freeze: bool = Field(False, description="train the heads alone, as on a foundation model")

    steps: int = Field(2000, ge=1, description="optimiser steps")
    batch_size: int = Field(48, ge=2, le=4096, description="patches a step, shared equally among the classes")
    optimiser: Literal["adamw", "adam"] = Field("adamw", description="adamw has a weight decay of 0.05")
    learning_rate: float | None = Field(
        None,
        gt=0,
        description="the peak rate (default: 0.001; 0.0003 with --miro; 0.0001 to fine-tune other than a ResNet)",
    )
    schedule: Literal["cosine", "halving", "constant"] = Field(
        "cosine", description="a warm-up and a cosine, or halving every 5,000 steps"
    )
    augment: Literal["mild", "stain", "strong", "photograph"] = Field(
        "mild",
        description="mild is flips and slight colour jitter; stain adds H&E amounts; strong also rotation and "
        "sharpness; photograph is strong without the stain",
    )

    task: Literal["simclr", "rsp", "none"] = Field("simclr", description="the self-supervised task; rsp needs slides")
    task_weight: float = Field(0.01, ge=0, lt=1, description="λ in (1 − λ)·primary + λ·secondary")
    pretrain_steps: int = Field(0, ge=0, description="steps on the self-supervised task alone, before the others")
    miro: bool = Field(False, description="keep the features near a frozen pretrained oracle's")
    miro_weight: float = Field(0.1, gt=0, description="the weight of that term")
    oracle: str | None = Field(None, description="any timm model (default: the encoder as it starts)")
    swad: bool = Field(False, description="average the weights over the steps where the validation loss is low")

    validation: float = Field(0.1, ge=0, le=0.5, description="share of each class kept out of training, and scored")
    validation_by: Literal["slide", "region"] = Field("slide", description="what stays whole, where both are known")
    validate_every: int = Field(100, ge=1, description="steps between validations and checkpoints")
    validation_steps: int = Field(8, ge=1, description="batches in a validation")
    keep: Literal["last", "best"] = Field("last", description="the last step's weights, or the best validation loss's")
    pixelcnn_steps: int = Field(0, ge=0, description="steps of a PixelCNN for the likelihood; 4000 is usual")
    seed: int = Field(0, ge=0, description="seed of the split, the first weights, the batches and the augmentation")

    @classmethod
    def from_preset(cls, preset: str | None, given: Mapping[str, Any]) -> Self:
        """What is given overrides the preset, which overrides the defaults of a classifier or a U-Net."""
        values = {**(PRESETS[preset] if preset else {}), **given}
        if "mpp" not in values:
            raise Error(f"The scale is missing: give the patches' µm per pixel with {option_name('mpp')}.")
        if _Segmenting.from_keywords(values).segment:
            values = {**_SEGMENTING, **values}
        return cls.from_keywords(values)

    def changed(self, **changes: Any) -> Self:
        return self.from_keywords({**self.model_dump(), **changes})

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        miro = option_with("miro", True)
        if self.pretrain_steps and self.task == "none":
            raise ValueError(f"pretraining needs a {option_name('task')}")
        if self.oracle and not self.miro:
            raise ValueError(f"an oracle needs {miro}")
        if self.miro and (self.freeze or (self.weights == "random" and not self.oracle)):
            raise ValueError(
                f"{miro} needs an encoder that trains, and pretrained weights or an {option_name('oracle')}"
            )
        if self.segment and (self.task == "rsp" or self.freeze or self.resize or self.input_px):
            raise ValueError(
                f"{option_with('segment', True)} takes none of {option_with('task', 'rsp')}, "
                f"{option_with('freeze', True)}, {option_name('resize')} and {option_name('input_px')}"
            )
        if self.segment and (self.patch_px or 0) % 32:
            raise ValueError(f"a U-Net's {option_name('patch_px')} is a multiple of 32")
        return self


class _Segmenting(Settings):
    """This setting decides the defaults of others, so it is checked before them."""

    segment: bool = False


class SweepSettings(Settings):
    task_weights: OneOrMore[Annotated[float, Field(ge=0, lt=1)]]


class DomainStudySettings(Settings):
    seeds: OneOrMore[Annotated[int, Field(ge=0)]] = Field(default=[0])


class PixelCNNSettings(Settings):
    mpp: float = Field(gt=0, lt=1000, description="µm per pixel of the patches, or at which to read slides; required")
    steps: int = Field(4000, ge=1, description="optimiser steps")
    seed: int = Field(0, ge=0, description="seed of the first weights and the crops")


class TranslatorSettings(Settings):
    mpp: float = Field(
        gt=0, lt=1000, description="the model's µm per pixel: of the patches, or at which to read slides"
    )
    steps: int = Field(15_000, ge=1, description="optimiser steps")
    batch_size: int = Field(8, ge=1, le=1024, description="crops of each stain a step")
    learning_rate: float = Field(2e-4, gt=0, description="Adam's, which falls to 0 over the second half")
    cycle_weight: float = Field(10, ge=0, description="of the loss on a crop translated there and back")
    identity_weight: float = Field(5, ge=0, description="of the loss on a crop that already has the wanted stain")
    seed: int = Field(0, ge=0, description="seed of the first weights and the crops")
