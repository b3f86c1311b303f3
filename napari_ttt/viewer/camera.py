"""Between napari's world, which is in µm, and the slide's level-0 pixels."""

from typing import Any

import napari
import numpy as np

from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.workspace import View


class Camera:
    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        self.slide: Slide | None = None  # the one on the canvas

    @property
    def _mpp(self) -> np.ndarray:
        """In x and y."""
        return np.array((self.slide and self.slide.mpp_xy) or (1.0, 1.0))

    def to_slide(self, world: Any) -> np.ndarray:
        """From napari's (..., y, x) to level-0 (x, y), where pixel i spans i to i + 1."""
        return np.asarray(world)[..., :-3:-1] / self._mpp + 0.5

    def placement(self, pixel_px: np.ndarray, corner: np.ndarray) -> dict[str, Any]:
        """For pixels this wide from a level-0 (x, y) corner. napari places the centres of pixels, not their edges."""
        centre = (corner + (pixel_px - 1) / 2) * self._mpp
        return {"scale": tuple(pixel_px * self._mpp)[::-1], "translate": tuple(centre)[::-1], "units": ("um", "um")}

    @property
    def slide_px_per_screen_px(self) -> float:
        return 1 / (self._viewer.scene.camera.zoom * self._mpp[0])

    @property
    def view(self) -> View:
        camera = self._viewer.scene.camera
        height, width = self._turned(np.clip(self._viewer.canvas.size, 1, None) / camera.zoom)
        return View(self.to_slide(self._turned(camera.center)), np.array([width, height]) / self._mpp)

    def _turned(self, values: Any) -> np.ndarray:
        """The last two, between the screen's (down, across) and the world's (y, x). The user may swap the axes."""
        first, second = self._viewer.dims.displayed[-2:]
        pair = np.asarray(values)[-2:]
        return pair[::-1] if first > second else pair

    def visible_region(self) -> Region:
        middle, size = self.view
        return Region.box(*(middle - size / 2), *size)

    def fit(self, region: Region, share: float, panes: tuple[int, int]) -> None:
        """So that it fills this share of one of (rows, columns) panes."""
        left, top, right, bottom = np.array(region.bounds) * np.tile(self._mpp, 2)
        height, width = self._turned(np.divide(self._viewer.canvas.size, panes))
        camera = self._viewer.scene.camera
        camera.center = tuple(self._turned(((top + bottom) / 2, (left + right) / 2)))
        camera.zoom = share * min(width / (right - left), height / (bottom - top))
