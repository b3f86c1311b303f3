"""The analyses that a window has shown, so that going back to a slide, model and grid brings back its results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.state import Analysis

if TYPE_CHECKING:
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model

GridOptions = tuple[int, bool]  # the stride, and whether only tissue is taken


class Analyses:
    def __init__(self) -> None:
        self._shown: list[Analysis] = []  # the most recent first

    def __iter__(self) -> Iterator[Analysis]:
        return iter(self._shown)

    def bring_forward(
        self, slide: Slide, model: Model, runtime: Runtime, grid_options: GridOptions | None, like: Analysis | None
    ) -> Analysis:
        """The one that was shown before, or else a new one, which takes its reference from `like`."""
        analysis = self._take(slide, model, grid_options)
        if analysis is None:
            stride, tissue_only = grid_options or (_default_stride(slide, model), True)
            analysis = Analysis.of(slide, model, runtime, stride, tissue_only)
            if like:
                analysis.reference = like.reference
                analysis.pixelcnn = like.pixelcnn
        self._put_first(analysis)
        return analysis

    def adopt(self, restored: Analysis) -> None:
        """One that was read from files takes the place of any with its slide, model and grid."""
        if old := self._take(restored.slide, restored.model, (restored.stride, restored.tissue_only)):
            restored.take_over(old)
        self._put_first(restored)

    def known_slide(self, slide: Slide) -> Slide:
        """The one that has this slide's results, if it has been shown before."""
        for shown in (analysis.slide for analysis in self._shown):
            is_same = shown.looks_like(slide) and shown.tissue_edits == slide.tissue_edits
            is_as_permitted = shown.allow_coarse or not slide.allow_coarse
            if is_same and is_as_permitted:
                return shown
        return slide

    def _take(self, slide: Slide, model: Model, grid_options: GridOptions | None) -> Analysis | None:
        """With no `grid_options`, any grid will do."""
        for analysis in self._shown:
            has_grid = grid_options is None or grid_options == (analysis.stride, analysis.tissue_only)
            if analysis.slide is slide and analysis.model is model and has_grid:
                self._shown.remove(analysis)
                return analysis
        return None

    def _put_first(self, analysis: Analysis) -> None:
        self._share_marks(analysis)
        self._shown.insert(0, analysis)

    def _share_marks(self, analysis: Analysis) -> None:
        """A mark says what a patch shows, whatever is counted as tissue around it."""
        for other in self._shown:
            has_same_cells = other.slide.looks_like(analysis.slide) and other.stride == analysis.stride
            if has_same_cells and other.model is analysis.model:
                other.marks.update(analysis.marks)
                analysis.marks = other.marks
                return


def _default_stride(slide: Slide, model: Model) -> int:
    """The samples are only ten patches wide, so their patches overlap to give the map some detail."""
    config = model.config
    if slide.path in SAMPLE_SLIDES.values() and not config.is_segmenter:
        return min(config.labelled_pixels, config.patch_size_pixels // 3)
    return config.labelled_pixels
