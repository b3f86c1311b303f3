"""Reading a result folder as an analysis: one that an analysis saved, or one that commands wrote."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.first_release import infer_identity
from napari_ttt.analysis.records import ModelRecord, RunRecord, runs_in_folder_of
from napari_ttt.analysis.stored_results import StoredResults
from napari_ttt.analysis.work import Work
from napari_ttt.data.slide_patches import is_too_coarse
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.files import explaining_unusable_paths
from napari_ttt.inference.arguments import check_arguments, check_place
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.models.loading import load_model
from napari_ttt.models.model import Model
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.slide import Slide

Records = Mapping[Path, RunRecord]


@explaining_out_of_memory()
def load_results(folder: str | os.PathLike[str], slide: Slide, model: Model | None = None) -> Analysis:
    """Read what the viewer, a command or `Analysis.save` wrote of a slide.

    Parameters
    ----------
    folder : path
        The slide's result folder, or the one above it.
    slide : Slide
        It is known by its content, so a renamed copy will do. The results bring their own µm/px.
    model : Model, optional
        The one that made them. It is needed only for a segmenter's results from release 0.1.0.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> ttt.analyse(slide, model, region, centre=140).save("saved")
    >>> results = ttt.load_results("saved", slide)
    >>> len(results.regions), results.before.probabilities.shape
    (1, (9, 8))
    """
    if model is None:
        check_place(slide, None)
    else:
        check_arguments(slide, model, None)
    if not isinstance(folder, str | os.PathLike):
        raise Error(f"The folder cannot be a {type(folder).__name__}: pass its path.")
    records = read_records(Path(folder).expanduser(), slide)
    analysis = analysis_from(records, slide, model)
    for note in analysis.notes:
        logging.getLogger("napari_ttt").warning("%s: %s", slide.name, note)
    return analysis


@explaining_unusable_paths()
def read_records(folder: Path, slide: Slide) -> Records:
    return runs_in_folder_of(slide, folder)


def first_record(records: Records, slide: Slide) -> RunRecord:
    """Its model and grid are the ones that come into use."""
    return next(record for record in records.values() if record.slide.is_of(slide))


def missing_model(wanted: ModelRecord) -> Error:
    return Error(f"These results were made by {wanted.name} (SHA-256 {wanted.sha256[:8]}…): choose that model first.")


@explaining_unusable_paths()
def analysis_from(records: Records, slide: Slide, model: Model | None) -> Analysis:
    """A record never makes anything download."""
    first = first_record(records, slide)
    if model and model.fingerprint != first.model.sha256:
        raise missing_model(first.model)
    own = {path: record for path, record in records.items() if record.slide.is_of(slide)}
    groups = _by_basis(own, model)
    bases = [_basis_of(group, slide, model) for group in groups]
    notes = []
    if len(own) < len(records):
        notes.append(f"Results of another copy of the slide are left out: {len(records) - len(own)}.")
    analysis = Analysis(bases[0], first.work or Work().with_tissue_edits(first.slide.edits))
    for basis, group in zip(bases, groups, strict=True):
        stored = StoredResults(analysis.under(basis), group, has_own_work=first.work is not None)
        analysis = stored.analysis
        notes += stored.notes
    for basis in reversed(bases):  # so that the order of use is as it was
        analysis = analysis.under(basis)
    regions = analysis.work.regions
    selected = regions.get(first.selected or "") if first.work else next(reversed(regions.values()), None)
    return replace(analysis, selected=selected, notes=tuple(notes))


def _by_basis(records: Records, model: Model | None) -> list[Records]:
    """A command's unadapted map or sweep does not depend on the profile, so it joins the results that do."""
    has_own_work = any(record.work for record in records.values())
    with_profile = {path for path, record in records.items() if record.adaptation or path.name.startswith("shift")}
    profiles = {records[path].model.sha256: records[path].model.profile_sha256 for path in sorted(with_profile)}
    if model:
        profiles[model.fingerprint] = model.profile_fingerprint
    groups: dict[tuple, dict[Path, RunRecord]] = {}
    for path, record in records.items():
        if not (has_own_work or path in with_profile):
            profile = profiles.setdefault(record.model.sha256, record.model.profile_sha256)
            record = record.model_copy(update={"model": record.model.model_copy(update={"profile_sha256": profile})})
        groups.setdefault(record.basis_key, {})[path] = record
    return list(groups.values())


def _basis_of(records: Records, slide: Slide, model: Model | None) -> Basis:
    record = next(iter(records.values()))
    slide = slide.reopened(record.slide.mpp_xy, icc=record.slide.icc).with_tissue_edits(record.slide.edits)
    identity = _identity_of(records, slide, model)
    if is_too_coarse(slide, identity.config):  # whoever made them has insisted already
        slide = slide.allowing_coarse()
    return Basis(slide, identity, record.stride, record.tissue_only)


def _identity_of(records: Records, slide: Slide, model: Model | None) -> ModelIdentity:
    recorded = next(iter(records.values())).model
    if model and model.fingerprint == recorded.sha256:
        return recorded.identity(model.config)
    for record in records.values():
        if record.model.config:
            return recorded.identity(record.model.config)
    if recorded.name in BUNDLED_MODELS:
        bundled = load_model(recorded.name)
        if bundled.fingerprint == recorded.sha256:
            return recorded.identity(bundled.config)
    return infer_identity(records, slide)
