"""The records of release 0.1.0 lack their model's configuration. Their tables show as much of it as results need."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_ttt.analysis.records import ModelRecord, RunRecord
from napari_ttt.analysis.stored_tables import read_numbers
from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig, Resize, ResizeArguments
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.slides.slide import Slide
from napari_ttt.tables import BOX_COLUMNS, read_table

UNKNOWN_ARCHITECTURE = "unknown"
_Rounding = tuple[int, float, float]  # a length in the model's pixels, in the slide's, and the slide's µm/px
_COARSE_STEPS = (2, 3)


def infer_identity(records: Mapping[Path, RunRecord], slide: Slide) -> ModelIdentity:
    """The records share a model and a grid. A sweep gives the patch exactly, and a map to within its rounding."""
    by_name = {path.name: (path, record) for path, record in records.items()}
    model = next(iter(records.values())).model
    if "run.json" in by_name:
        path, record = by_name["run.json"]
        boxes = _boxes(path.with_name("predictions.csv"))
        if len(boxes) != record.patches:
            raise Error(f"{path} is a segmenter's, and does not describe its grid: pass model=, which is {model.name}.")
    if "context.json" in by_name:
        path, record = by_name["context.json"]
        return model.identity(_from_sweep(path.with_suffix(".csv"), record.centre_px or 1, model, slide))
    mpp_x, mpp_y = slide.require_mpp_xy()
    if "run.json" in by_name:
        stride_px = round(np.sqrt(sum(record.area_mm2.values()) / len(boxes) / mpp_x**2) * 1000)
    elif "shift-map.json" in by_name:
        path, record = by_name["shift-map.json"]
        boxes = _boxes(path.with_suffix(".csv"))
        stride_px = int(np.gcd.reduce(boxes[:, : 1 + (mpp_x == mpp_y)].astype(int), axis=None)) or record.stride
    else:
        stride = next(iter(records.values())).stride
        return model.identity(_config(model, max(8, stride), mpp_x))  # no result lies on a grid
    side_px = max(8, round(boxes[0, 2] * record.stride / stride_px))
    roundings = [*_patch_roundings(boxes[0, 2:], side_px, slide), (record.stride, stride_px, mpp_x)]
    return model.identity(_config(model, side_px, _spacing_that_gives(roundings)))


def _patch_roundings(patch_px: np.ndarray, side_px: int, slide: Slide) -> list[_Rounding]:
    return [(side_px, size, mpp) for size, mpp in zip(patch_px, slide.require_mpp_xy(), strict=True)]


def _spacing_that_gives(roundings: list[_Rounding]) -> float:
    """Any µm/px will do that rounds each length as it was rounded."""
    lowest = max((slide_px - 0.5) * mpp / model_px for model_px, slide_px, mpp in roundings)
    highest = min((slide_px + 0.5) * mpp / model_px for model_px, slide_px, mpp in roundings)
    return (lowest + highest) / 2


def infer_rival(path: Path, record: RunRecord, slide: Slide) -> ModelIdentity:
    """From the table of its sweep."""
    assert record.versus is not None
    header, _ = read_table(path, BOX_COLUMNS, as_typed=True)
    classes = [name.removeprefix("prob_") for name in header if name.startswith("prob_")]
    model = ModelRecord(name=record.versus.name, sha256=record.versus.sha256, classes=classes)
    return model.identity(_from_sweep(path, record.versus.centre_px, model, slide))


def _from_sweep(path: Path, centre_px: int, model: ModelRecord, slide: Slide) -> ModelConfig:
    numbers = np.concatenate(list(read_numbers(path, ["width", "height", "context_px"])))
    sizes = np.unique(numbers[:, 2]).astype(int)
    side_px = int(2 * sizes.max() + centre_px)
    # A network that resizes its input is swept in steps that are whole in both sizes.
    steps = (step for step in _COARSE_STEPS if np.array_equal(sizes, np.r_[sizes.max() : 0 : -step, 0][::-1]))
    input_px = next((side_px * (step + 1) // step for step in steps if side_px % step == 0), side_px)
    return _config(model, side_px, _spacing_that_gives(_patch_roundings(numbers[0, :2], side_px, slide)), input_px)


def _config(model: ModelRecord, side_px: int, spacing_um_px: float, input_px: int | None = None) -> ModelConfig:
    with explaining_invalid(f"What these results show of {model.name}"):
        return ModelConfig(
            architecture=UNKNOWN_ARCHITECTURE,
            num_classes=len(model.classes),
            class_names=tuple(model.classes),
            patch_size_pixels=side_px,
            spacing_um_px=float(spacing_um_px),
            transform=(Resize(arguments=ResizeArguments(size=input_px or side_px)),),
            adapted_by=model.adapted_by,
        )


def _boxes(path: Path) -> np.ndarray:
    return np.concatenate(list(read_numbers(path, BOX_COLUMNS)))
