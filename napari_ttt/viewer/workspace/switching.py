"""Showing the analysis of another slide, model or grid, and letting go of what is no longer shown."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from napari_ttt.errors import Error
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.state import Lane
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.scheduling import STEP_LANES

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.models.model import Model

# Of finished maps and sweeps that are not on show, so that going back to one does not take minutes.
MAX_HIDDEN_BYTES = 128 * 2**20


class GridChoice(NamedTuple):
    stride: int
    tissue_only: bool


def switch_analysis(core: Core, grid: GridChoice | None = None, stored: Analysis | None = None) -> None:
    """To the state's slide and model. By default the grid is the one that they last had. `stored` joins it."""
    try:
        _put_away(core)
        if core.state.slide:
            core.state.slide.require_mpp()
        if core.state.slide and core.state.model:
            _bring_forward(core, core.state.slide, core.state.model, grid, stored)
    except Error as error:
        core.no_analysis_cause = str(error)
        raise
    finally:
        _release_oldest(core)


def ask_for_adaptation(core: Core) -> None:
    """Of the selected region, with the chosen method and its settings."""
    from napari_ttt.analysis.region_steps import recipe_for

    state = core.state
    if state.region:
        core.change(recipe=recipe_for(state.method, state.method_settings, state.region.region))


def adapt_if_untried(core: Core) -> None:
    core.change(recipe=None)
    if core.state.region and not core.state.region.was_tried:
        ask_for_adaptation(core)


def _put_away(core: Core) -> None:
    core.jobs.cancel(*STEP_LANES, Lane.REFERENCE)
    core.end_simulation()
    put_away = dict(core.state.put_away)
    if analysis := core.state.analysis:
        put_away[analysis.slide.fingerprint] = analysis.released()
    core.change(analysis=None, put_away=put_away, new_region=None, recipe=None, failures={}, stopped=frozenset())


def _bring_forward(core: Core, slide: Slide, model: Model, grid: GridChoice | None, stored: Analysis | None) -> None:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.basis import Basis

    put_away = dict(core.state.put_away)
    earlier = put_away.pop(slide.fingerprint, None)
    basis = Basis.of(slide, model, *(grid or _usual_grid(slide, model, earlier)))
    analysis = (earlier or Analysis(basis)).with_work(core.saved_work.work_on(slide))
    if stored:
        analysis = analysis.merged(stored)
    core.change(analysis=analysis.under(basis), put_away=put_away)
    with suppress(Error):  # settings that cannot be used are named once the user adapts
        adapt_if_untried(core)


def _usual_grid(slide: Slide, model: Model, earlier: Analysis | None) -> GridChoice:
    for basis in reversed([*earlier.choices_by_basis] if earlier else []):
        if basis.model.fingerprint == model.fingerprint and basis.slide.mpp_xy == slide.mpp_xy:
            return GridChoice(basis.stride, basis.tissue_only)
    config = model.config
    # The samples are only ten patches wide, so their patches overlap to give the map some detail.
    if slide.path in SAMPLE_SLIDES.values() and not config.is_segmenter:
        return GridChoice(min(config.labelled_pixels, config.patch_size_pixels // 3), tissue_only=True)
    return GridChoice(config.labelled_pixels, tissue_only=True)


def _release_oldest(core: Core) -> None:
    shown = core.state.analysis
    room = MAX_HIDDEN_BYTES

    def trimmed(analysis: Analysis) -> Analysis:
        nonlocal room
        for basis in reversed([*analysis.choices_by_basis]):
            if shown and basis == shown.basis:
                continue
            size = analysis.bytes_under(basis)
            if size <= room:
                room -= size
            else:
                analysis = analysis.without_results_under(basis)
        return analysis

    analysis = shown and trimmed(shown)
    latest_first = {fingerprint: trimmed(each) for fingerprint, each in reversed([*core.state.put_away.items()])}
    core.change(analysis=analysis, put_away=dict(reversed(latest_first.items())))
