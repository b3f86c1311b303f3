"""What WSInfer's and timm's config.json, and the names of TIAToolbox's files, say of a model."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from napari_ttt.models.config import Normalize, PatchSide, Resize, ToTensor, input_size, normalisation_of
from napari_ttt.models.foreign.description import ModelDescription

_TIATOOLBOX_SETS: dict[str, dict[str, Any]] = {
    "kather100k": {"classes": "BACK, NORM, DEB, TUM, ADI, MUC, MUS, STR, LYM", "patch_px": 224, "mpp": 0.5},
    "pcam": {"classes": "no metastasis, metastasis", "patch_px": 96, "mpp": 1.0, "centre_px": 32},
}


class Described(NamedTuple):
    description: ModelDescription
    settings: dict[str, Any]  # further keys of our configuration


class _WSInfer(BaseModel):
    architecture: str
    class_names: tuple[str, ...]
    patch_size_pixels: PatchSide
    spacing_um_px: float
    transform: tuple[Annotated[Resize | ToTensor | Normalize, Field(discriminator="name")], ...]


class _TimmDefaults(BaseModel):
    input_size: tuple[int, int, int] | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None


class _Timm(BaseModel):
    architecture: str
    label_names: tuple[str, ...] | None = None
    global_pool: str | None = None
    model_args: dict[str, Any] = {}
    pretrained_cfg: _TimmDefaults


def describe_config(config: dict[str, Any]) -> Described:
    if "pretrained_cfg" in config:
        return _describe_timm(_Timm.model_validate(config))
    parsed = _WSInfer.model_validate(config)
    description = ModelDescription(
        architecture=parsed.architecture,
        classes=parsed.class_names,
        patch_px=parsed.patch_size_pixels,
        mpp=parsed.spacing_um_px,
        input_px=input_size(parsed.transform),
        **dict(normalisation_of(parsed.transform)),
    )
    return Described(description, {"declared_patch_pixels": parsed.patch_size_pixels})


def describe_file(stem: str, keys: Iterable[str]) -> Described:
    """TIAToolbox names its files backbone-dataset. So may anyone, so the keys must be its own too."""
    backbone, _, dataset = stem.lower().rpartition("-")
    if dataset not in _TIATOOLBOX_SETS or not any("feat_extract." in key for key in keys):
        return Described(ModelDescription.model_validate({}), {})
    return Described(
        ModelDescription(architecture=backbone, mean=(0, 0, 0), std=(1, 1, 1), **_TIATOOLBOX_SETS[dataset]), {}
    )


def _describe_timm(config: _Timm) -> Described:
    defaults = config.pretrained_cfg
    description = {
        "architecture": config.architecture,
        "classes": config.label_names,
        "mean": defaults.mean,
        "std": defaults.std,
        "input_px": defaults.input_size[-1] if defaults.input_size else None,
    }
    arguments = {**config.model_args, **config.model_dump(include={"global_pool"}, exclude_none=True)}
    return Described(ModelDescription.model_validate(description), {"architecture_arguments": arguments})
