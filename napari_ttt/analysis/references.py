"""Tissue that a user chose as the reference, under whichever model and grid are in use."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.steps import Run, Step
from napari_ttt.analysis.work import Correction, Origin, ReferenceChoice, as_tissue_edits
from napari_ttt.data.collection import TissueSource, collect
from napari_ttt.errors import Error
from napari_ttt.files import explaining_unusable_paths
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample, Reference
from napari_ttt.progress import Progress
from napari_ttt.shift.reference import profile_reference, tissue_reference
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@dataclass(frozen=True)
class ReadReference(Step[Reference]):
    choice: ReferenceChoice

    def run(self, run: Run) -> Reference:
        choice = self.choice
        if choice.statistics and choice.statistics_key == self.basis.model_and_grid_digest:
            return decode_reference(choice.statistics)
        tissue = choice.open_tissue or _reopened(choice)
        return replace(_measured(tissue, self.basis, run.model, run.runtime, run.progress), name=choice.name)


def need_reference(run: Run, basis: Basis, choice: ReferenceChoice | None) -> Reference:
    return run.need(ReadReference(basis, choice)) if choice else profile_reference(run.model)


def choose_reference(
    tissue: TissueSource, name: str | None, basis: Basis, model: Model, runtime: Runtime, progress: Progress
) -> ReferenceChoice:
    reference = _measured(tissue, basis, model, runtime, progress)
    reference = replace(reference, name=name or reference.name)
    statistics = encode_reference(reference)
    open_tissue = None if isinstance(tissue, str | os.PathLike) else tissue  # a path is checked before each reading
    return ReferenceChoice(
        reference.name, reference.digest, basis.model_and_grid_digest, statistics, _origin_of(tissue), open_tissue
    )


def _measured(tissue: TissueSource, basis: Basis, model: Model, runtime: Runtime, progress: Progress) -> Reference:
    patches = collect(tissue, model.config, basis.stride, basis.tissue_only)
    return tissue_reference(patches, model, runtime, progress, with_likelihoods=True)


def _origin_of(tissue: TissueSource) -> Origin | None:
    if isinstance(tissue, str | os.PathLike):
        path = Path(tissue).expanduser().absolute()
        return Origin(str(path), _listing_digest(path))
    slide, region = tissue if isinstance(tissue, tuple) and len(tissue) == 2 else (tissue, None)
    if not (isinstance(slide, Slide) and isinstance(region, Region | None)):
        return None
    corrections = tuple(Correction(*edit) for edit in slide.tissue_edits)
    return Origin(
        path=str(slide.path.absolute()),
        fingerprint=slide.fingerprint,
        is_slide=True,
        scene=slide.scene,
        mpp_xy=slide.mpp_xy,
        icc=slide.icc,
        corrections=corrections,
        region=region,
    )


def _reopened(choice: ReferenceChoice) -> TissueSource:
    origin = choice.origin
    way_out = "choose it again under Against, or another reference."
    if origin is None:
        raise Error(f"The results do not hold the reference {choice.name} for this model and grid: {way_out}")
    if not os.path.exists(origin.path):  # noqa: PTH110  (never raises)
        raise Error(f"The reference {choice.name} is no longer at {origin.path}: {way_out}")
    slide = open_slide(origin.path, scene=origin.scene) if origin.is_slide else None
    if origin.fingerprint != (slide.fingerprint if slide else _listing_digest(Path(origin.path))):
        raise Error(f"{origin.path} has changed since it was chosen as the reference: {way_out}")
    if slide is None:
        return origin.path
    slide = slide.reopened(origin.mpp_xy, icc=origin.icc)
    return slide.with_tissue_edits(as_tissue_edits(origin.corrections)), origin.region


@explaining_unusable_paths()
def _listing_digest(path: Path) -> str:
    """It changes with any file at the path, and reads none of them."""
    files = [path] if path.is_file() else sorted(each for each in path.rglob("[!.]*") if each.is_file())
    listing = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def sample_arrays(sample: FeatureSample) -> dict[str, np.ndarray]:
    """A layer's name is numbered, since a safetensors file keeps no order."""
    arrays = {"strata": sample.strata, "independent_count": np.array([sample.independent_count])}
    for number, (layer, values) in enumerate(sample.features.items()):
        halved = values.astype(np.float16) if np.abs(values).max() < np.finfo(np.float16).max else values
        arrays[f"features/{number:04}/{layer}"] = halved if np.array_equal(halved, values) else values
    return arrays


def sample_from(arrays: dict[str, np.ndarray]) -> FeatureSample:
    names = sorted(name for name in arrays if name.startswith("features/"))
    features = {name.split("/", 2)[2]: arrays[name].astype(np.float32) for name in names}
    return FeatureSample(features, arrays["strata"], int(arrays["independent_count"][0]))


def encode_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})


def encode_reference(reference: Reference) -> bytes:
    """What a comparison takes of it."""
    facts = {"name": reference.name, "margin": reference.margin, "pixels_sha256": reference.digest}
    arrays = {"slides": reference.slides, "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
    if reference.log_likelihoods is not None:
        arrays["log_likelihoods"] = reference.log_likelihoods
    return encode_arrays(sample_arrays(reference) | arrays)


def decode_reference(content: bytes) -> Reference:
    try:
        arrays = safetensors.numpy.load(content)
        facts: dict[str, Any] = json.loads(arrays["facts"].tobytes())
        sample = vars(sample_from(arrays))
        return Reference(**sample, **facts, slides=arrays["slides"], log_likelihoods=arrays.get("log_likelihoods"))
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise Error("The reference's stored statistics are damaged: choose it again.") from error
