"""The settings of a training run. The command line's options derive from this record."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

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
SEGMENTING = {"patch_px": 256, "stages": 2, "batch_size": 8, "task": "none"}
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


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.pretrain_steps and self.task == "none":
            raise ValueError("pretraining needs a --task")
        if self.oracle and not self.miro:
            raise ValueError("an oracle needs --miro")
        if self.miro and (self.freeze or (self.weights == "random" and not self.oracle)):
            raise ValueError("--miro needs an encoder that trains, and pretrained weights or an --oracle")
        if self.segment and (self.task == "rsp" or self.freeze or self.resize or self.input_px):
            raise ValueError("--segment takes none of --task rsp, --freeze, --resize and --input-px")
        if self.segment and (self.patch_px or 0) % 32:
            raise ValueError("a U-Net's --patch-px is a multiple of 32")
        return self
