"""One slide's share of a cohort's work, once the slide is open."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_ttt.analysis.basis import Basis
from napari_ttt.cohort.settings import CohortSettings
from napari_ttt.data.annotation_files import annotations_file, log_account
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.progress import Progress
from napari_ttt.records import Record
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, Annotations
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


class Cancelled(BaseException):
    """It carries a progress callback's exception past the handlers that let a run outlive one slide."""


class Written(NamedTuple):
    """What a command has to say of the results that it has just written."""

    message: str
    provenances: list[Record]  # of each model that ran


@dataclass(frozen=True)
class Job:
    folder: Path  # where its results belong
    record: Record  # the start of each result's record
    progress: Progress


@dataclass(frozen=True)
class SlideJob(Job):
    basis: Basis
    region: Region | None
    annotations: Annotations | None
    settings: CohortSettings

    @property
    def slide(self) -> Slide:
        return self.basis.slide

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that every call on a slide takes."""
        return {
            "stride": self.basis.stride,
            "tissue_only": self.basis.tissue_only,
            "device": self.settings.device,
            "precision": self.settings.precision,
            "progress": self.progress,
        }

    def select_patches(self) -> SlidePatches:
        return self.basis.select(self.region)

    def labels_of(self, boxes: np.ndarray) -> np.ndarray | None:
        """The annotated class of each box, or None without annotations."""
        if self.annotations is None:
            return None
        return self.annotations.labels(boxes, self.basis.model.classes, self.settings.class_map)


def slide_job(basis: Basis, settings: CohortSettings, slide_count: int, folder: Path, progress: Progress) -> SlideJob:
    """Find the slide's region, which its annotations give where it has any."""
    region = settings.region
    annotations = None
    if settings.annotations:
        classes = basis.model.classes
        class_map = settings.class_map or {}
        path = annotations_file(basis.slide, settings.annotations, slide_count)
        annotations = read_annotations(path, basis.slide, cropped=settings.cropped)
        annotations.require_on_slide()
        annotations.painter(classes, class_map)  # a misspelt class fails now, and not after the work
        if not class_map.get(EVERYTHING_ELSE):
            region = annotations.region_for(classes, class_map)
        log_account(annotations, classes, class_map, "Not scored")
    return SlideJob(folder, basis.record(region), progress, basis, region, annotations, settings)
