"""The size and scale of the patches to cut."""

from dataclasses import dataclass
from typing import Self

from napari_ttt.models.config import ModelConfig
from napari_ttt.models.pixelcnn import CROP_PX, PixelCNN


@dataclass(frozen=True)
class PatchShape:
    patch_size_pixels: int
    labelled_pixels: int  # the side of the middle square that a label describes
    spacing_um_px: float
    declared_patch_pixels: int | None = None  # the side of the training patches, where WSInfer enlarges them
    is_segmenter: bool = False
    takes_crops: bool = False  # so that larger patches fit too

    @classmethod
    def of_crops(cls, side_px: int, spacing_um_px: float) -> Self:
        return cls(side_px, side_px, spacing_um_px, takes_crops=True)

    @property
    def middle(self) -> slice:
        """The rows, and also the columns, that a label describes."""
        start = (self.patch_size_pixels - self.labelled_pixels) // 2
        return slice(start, start + self.labelled_pixels)

    @property
    def trained_mpp(self) -> float:
        """The scale of the training patches as they were cut, before any enlarging."""
        if self.declared_patch_pixels:
            return self.spacing_um_px * self.patch_size_pixels / self.declared_patch_pixels
        return self.spacing_um_px


Shaped = PatchShape | ModelConfig | PixelCNN


def shape_of(source: Shaped) -> PatchShape:
    if isinstance(source, PatchShape):
        return source
    if isinstance(source, PixelCNN):
        return PatchShape.of_crops(CROP_PX, source.spacing_um_px)
    return PatchShape(
        source.patch_size_pixels,
        source.labelled_pixels,
        source.spacing_um_px,
        source.declared_patch_pixels,
        source.is_segmenter,
    )
