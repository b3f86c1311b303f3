"""Opening a result folder on the slide that is shown."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from napari_ttt.analysis.work import Work
from napari_ttt.errors import Error
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.marks import marked_cells
from napari_ttt.viewer.state import Display, Lane, State
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.jobs import Job
from napari_ttt.viewer.workspace.models import ModelRequest, use_model
from napari_ttt.viewer.workspace.slides import list_slide
from napari_ttt.viewer.workspace.switching import GridChoice, switch_analysis

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.records import ModelRecord
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model


def start_opening(core: Core, folder: Path) -> None:
    state = core.state
    if state.slide is None:
        raise Error("Results go on their slide: open that first.")
    requests = {source: ModelRequest.of(core, source) for source in state.model_sources}

    def read(job: Job) -> None:
        from napari_ttt.analysis.loading import analysis_from, first_record, read_records

        assert state.slide is not None
        records = read_records(folder, state.slide)
        request = requests[_source_of(first_record(records, state.slide).model, state)]
        is_in_use = request.source == state.model_source
        model, runtime = (
            (state.model, state.runtime) if is_in_use and state.model and state.runtime else request.load(job)
        )
        stored = analysis_from(records, state.slide, model)
        job.post(_adopt, core, folder, stored, request, model, runtime)

    core.jobs.start(Lane.RESULTS, "Opening the results", read)


def _source_of(wanted: ModelRecord, state: State) -> str:
    """The model with those weights, and with that profile if any has it. A record never makes anything download."""
    from napari_ttt.analysis.loading import missing_model

    known = state.known_models
    with_weights = [source for source in known if known[source].fingerprint == wanted.sha256]
    with_weights.sort(key=lambda source: source != state.model_source)
    with_profile = [source for source in with_weights if known[source].profile_fingerprint == wanted.profile_sha256]
    bundled = [wanted.name] if wanted.name in BUNDLED_MODELS and wanted.name not in known else []
    sources = [*with_profile, *bundled, *with_weights]
    if not sources:
        raise missing_model(wanted)
    return sources[0]


def _adopt(core: Core, folder: Path, stored: Analysis, request: ModelRequest, model: Model, runtime: Runtime) -> None:
    own = core.saved_work.work_on(stored.slide)
    use_model(core, request, model, runtime)
    display = Display(topic=core.state.display.topic, threshold=core.state.display.threshold)
    core.change(slide=list_slide(core, stored.slide), display=display)
    notes = [*stored.notes, *_disagreements(own, stored), *_hidden(stored, model)]
    core.report(" ".join([f"Opened the results in {folder.name}.", *notes]))
    switch_analysis(core, GridChoice(stored.basis.stride, stored.basis.tissue_only), stored)


def _hidden(stored: Analysis, model: Model) -> list[str]:
    models = [each.basis.model for each in (stored, *stored.others)]
    if any(
        each.fingerprint == model.fingerprint and each.profile_fingerprint != model.profile_fingerprint
        for each in models
    ):
        return ["Those that were made with another profile of this model are not shown."]
    return ["Those under another model or grid show when you choose it."] if models[1:] else []


def _disagreements(own: Work, stored: Analysis) -> list[str]:
    """What the user should know of how the two were joined."""
    notes = []
    theirs = stored.work
    if own.reference and own.reference != theirs.reference:
        notes.append(f"The reference stays {own.reference.name}.")
    elif theirs.reference and not own.reference:
        notes.append(f"The reference is now theirs, {theirs.reference.name}.")
    if own.annotations and theirs.annotations and own.annotations.shapes != theirs.annotations.shapes:
        notes.append(f"The annotations stay {own.annotations.file_name}.")
    joined = own.merged(theirs)
    before, after = (marked_cells(work.marks.values(), stored.basis.grid, stored.classes) for work in (own, joined))
    if disputed := len(before.keys() - after.keys()):
        notes.append(f"Their marks and yours disagree on {disputed:,} patches, which count as unmarked.")
    if joined.tissue_edits != stored.slide.tissue_edits:
        notes.append(
            "They have other corrections of the tissue than yours, which return when you choose the slide again."
        )
    elif joined.tissue_edits != own.tissue_edits:
        notes.append("Their corrections of the tissue are now yours.")
    return notes
