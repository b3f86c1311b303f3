"""The settings of a training run. The command line's options derive from this record."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mpp: float = Field(gt=0, description="µm per pixel of the patches")
    steps: int = Field(2000, ge=1, description="optimiser steps")
    batch_size: int = Field(48, ge=2, le=4096, description="patches a step, shared equally among the classes")
    learning_rate: float = Field(1e-3, gt=0, description="AdamW's peak rate, with warm-up and cosine decay")
    task: Literal["simclr", "none"] = Field("simclr", description="the self-supervised task trained alongside")
    task_weight: float = Field(0.01, ge=0, lt=1, description="λ in (1 − λ)·primary + λ·secondary")
    augment: Literal["mild", "strong"] = Field(
        "mild",
        description="mild is flips and slight colour jitter; strong adds rotation, stain and sharpness",
    )
    encoder: str = Field("resnet18.a1_in1k", description="a model of timm's ResNet family")
    stages: int = Field(3, ge=1, description="encoder stages to keep after the stem")
    weights: Literal["imagenet", "random"] = Field(
        "imagenet", description="where the encoder starts; imagenet is downloaded from Hugging Face once"
    )
    centre: int | None = Field(None, ge=1, description="side in pixels of the middle square that a label describes")
    validation: float = Field(0.1, ge=0, le=0.5, description="share of each class kept out of training, and scored")
    pixelcnn_steps: int = Field(0, ge=0, description="steps of a PixelCNN for the likelihood; 4000 is usual")
    seed: int = Field(0, ge=0, description="seed of the split, the first weights, the batches and the augmentation")
