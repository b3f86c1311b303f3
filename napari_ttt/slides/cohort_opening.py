"""Opening a cohort's slides, so that a scale given for some of them never replaces the true scale of others."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Self

from napari_ttt.errors import Error, option_name
from napari_ttt.slides.cohort import Listed
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.slide import Slide

_SAME_SCALE = 0.01  # as between a nominal 0.5 and a scanner's 0.499


@dataclass(frozen=True)
class Opening:
    """What a user asks of every slide."""

    mpp: float | None = None
    missing_mpp: float | None = None
    icc: bool = False
    scene: int | None = None  # None is all of them
    allow_coarse: bool = False
    mpp_option: str | None = None  # how the user gives `mpp`, where the call takes one
    has_several: bool = False

    def among(self, slide_count: int) -> Self:
        return replace(self, has_several=self.has_several or slide_count > 1)

    def open(self, listed: Listed) -> Slide:
        """The scale is the list's for this slide, else `mpp`, else the file's, else `missing_mpp`."""
        if listed.problem:
            raise Error(listed.problem)
        mpp = listed.mpp_or(self.mpp)
        slide = open_slide(listed.path, mpp, icc=self.icc, scene=listed.scene, allow_coarse=self.allow_coarse)
        if self.mpp is not None and not listed.mpp:
            self._check_override(slide, self.mpp)
        if slide.mpp is not None:
            return slide
        if self.missing_mpp is None:
            raise Error(f"{slide.name} has no plausible µm/px ({slide.mpp_source}): {self._advice_on_scale}.")
        return slide.reopened((self.missing_mpp, self.missing_mpp), icc=self.icc)

    @property
    def _advice_on_scale(self) -> str:
        usual = "(about 0.25 at 40×, 0.5 at 20×)"
        if self.mpp_option is None:
            return f"open it with mpp= {usual}"
        if self.has_several:
            return f"pass {option_name('missing_mpp')} {usual}, or give it in a slide list's mpp column"
        return f"pass {self.mpp_option} {usual}"

    def _check_override(self, slide: Slide, mpp: float) -> None:
        recorded = slide.reopened(None, icc=False)
        if recorded.mpp_xy is None or all(math.isclose(each, mpp, rel_tol=_SAME_SCALE) for each in recorded.mpp_xy):
            return
        conflict = f"{slide.name} records {recorded.mpp:.4g} µm/px and {self.mpp_option} is {mpp:g}"
        if self.has_several:
            raise Error(
                f"{conflict}: pass {option_name('missing_mpp')} instead, which is for just the slides that record none. "
                "If the file is wrong, give its scale in a slide list's mpp column, or run it alone."
            )
        logging.getLogger("napari_ttt").warning("%s, which is used.", conflict)
