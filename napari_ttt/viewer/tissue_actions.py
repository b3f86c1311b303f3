"""Showing which patches count as tissue, and correcting that."""

from napari_ttt.slides.region import Region, TissueEdit
from napari_ttt.viewer.workspace import Workspace


def show_tissue(workspace: Workspace) -> None:
    with workspace.action():
        workspace.require_analysis()
        workspace.end_simulation()
        workspace.show(shows_tissue=True, measure=None, probability_of=None)
        workspace.start_maps()


def correct_tissue(workspace: Workspace, region: Region, *, is_tissue: bool) -> None:
    with workspace.action():
        edits = workspace.require_analysis().slide.tissue_edits
        _use(workspace, (*edits, TissueEdit(region, is_tissue)))


def undo_correction(workspace: Workspace) -> None:
    with workspace.action():
        _use(workspace, workspace.require_analysis().slide.tissue_edits[:-1])


def _use(workspace: Workspace, edits: tuple[TissueEdit, ...]) -> None:
    """The results so far are of other tissue, so they stay with it."""
    before = workspace.require_analysis()
    workspace.amend_slide(before.slide.with_tissue_edits(edits), (before.stride, before.tissue_only))
    after = workspace.require_analysis()
    if before.regions and not after.regions:
        workspace.state.message = "The slide is being mapped again. Undo brings back its earlier regions."
