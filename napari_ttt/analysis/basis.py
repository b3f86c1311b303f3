"""What every result depends on: the slide as it is read, the model and the grid."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from napari_ttt.data.slide_patches import SlidePatches, grid_for, is_too_coarse, select_patches
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.models.model import Model
from napari_ttt.records import FORMAT_VERSION, Record, software_versions
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, printable


@dataclass(frozen=True, eq=False)
class Basis:
    """Two are equal where their content is. It holds no weights, so results do not keep a model in memory."""

    slide: Slide
    model: ModelIdentity
    stride: int
    tissue_only: bool

    @classmethod
    def of(cls, slide: Slide, model: Model, stride: int | None = None, tissue_only: bool = True) -> Self:
        grid_for(slide, model.config, stride)  # says so if there can be none
        stride = model.config.labelled_pixels if stride is None else int(stride)
        return cls(slide, ModelIdentity.of(model), stride, bool(tissue_only))

    @cached_property
    def model_and_grid_digest(self) -> str:
        return _digest(self.model.fingerprint, self.model.profile_fingerprint, self.stride, self.tissue_only)

    @cached_property
    def scope(self) -> str:
        """What the methods tried on a region belong to. They outlive a correction of the tissue."""
        return _digest(self.slide.mpp_xy, self.slide.icc, self.model_and_grid_digest)

    @cached_property
    def digest(self) -> str:
        edits = [(region.digest, is_tissue) for region, is_tissue in self.slide.tissue_edits]
        return _digest(self.slide.fingerprint, edits, self.scope)

    def on_file_of(self, slide: Slide) -> Self:
        """An equal basis, which goes by the name of this copy of its slide."""
        own = self.slide
        return replace(self, slide=slide.reopened(own.mpp_xy, icc=own.icc).with_tissue_edits(own.tissue_edits))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Basis) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def grid(self) -> Grid:
        return grid_for(self.slide, self.model.config, self.stride)

    @cached_property
    def whole_slide(self) -> Region:
        return Region.box(0, 0, self.slide.width, self.slide.height)

    @property
    def is_too_coarse(self) -> bool:
        return is_too_coarse(self.slide, self.model.config)

    def select(self, region: Region | None) -> SlidePatches:
        return select_patches(self.slide, self.model.config, region, self.stride, self.tissue_only)

    def record(self, region: Region | None = None) -> Record:
        """The start of a result's record, to which its provenance is added."""
        slide = self.slide
        edits = [{"region": as_geojson(area), "is_tissue": is_tissue} for area, is_tissue in slide.tissue_edits]
        return {
            "format_version": FORMAT_VERSION,
            "versions": software_versions(),
            "model": self.model.record,
            "slide": {
                "name": printable(slide.path.name),
                "scene": slide.scene,
                "scene_count": slide.scene_count,
                "width": slide.width,
                "height": slide.height,
                "mpp": slide.mpp,
                "mpp_xy": slide.mpp_xy,
                "mpp_source": slide.mpp_source,
                "icc": slide.icc,
                "reader": slide.reader.name,
                "fingerprint": slide.fingerprint,
                "tissue_edits": edits,
            },
            "region": as_geojson(region),
            "stride": self.stride,
            "tissue_only": self.tissue_only,
        }


def as_geojson(region: Region | None) -> Record | None:
    return region.geometry.__geo_interface__ if region else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
