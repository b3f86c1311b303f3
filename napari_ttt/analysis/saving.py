"""Writing an analysis as a result folder. The tables and records are those that the commands write."""

from __future__ import annotations

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter

from napari_ttt.analysis.basis import as_geojson
from napari_ttt.analysis.choices import ADAPTED
from napari_ttt.analysis.map_files import write_class_map
from napari_ttt.analysis.mark_files import write_marks
from napari_ttt.analysis.records import ANALYSIS_FILE, EVIDENCE_FILE, REFERENCE_FILE
from napari_ttt.analysis.references import encode_arrays, encode_reference, sample_arrays
from napari_ttt.analysis.region import RegionAnalysis
from napari_ttt.analysis.region_steps import usable_settings
from napari_ttt.analysis.work import Recipe, Work
from napari_ttt.context.files import write_context
from napari_ttt.errors import Error
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.records import Record, write_record
from napari_ttt.shift.files import write_score_map, write_shift
from napari_ttt.slides.region import Region
from napari_ttt.tables import EXACT_DIGITS

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis


def write_analysis(folder: Path, analysis: Analysis) -> None:
    """Into an empty folder. The results under each other model or grid get a folder of their own inside it."""
    work = TypeAdapter(Work).dump_python(_work_to_pass_on(analysis), mode="json")
    _write_results(folder, analysis, {"selected": analysis.selected and analysis.selected.digest, "work": work})
    if analysis.marks:
        write_marks(folder, analysis.marks, analysis.basis)
    for number, other in enumerate(analysis.others, 1):
        _write_results(folder / f"other-{number}", other, {})


def _work_to_pass_on(analysis: Analysis) -> Work:
    """Without a path to read the reference from, its statistics must be those for the model in use."""
    work = replace(analysis.work.without_paths(), marks={})  # they have a table
    if work.reference is None or analysis.chosen_reference is None:
        return work
    statistics = encode_reference(analysis.chosen_reference)
    reference = replace(work.reference, statistics=statistics, statistics_key=analysis.basis.model_and_grid_digest)
    return replace(work, reference=reference)


def _write_results(folder: Path, analysis: Analysis, further: Record) -> None:
    basis = analysis.basis
    folder.mkdir(exist_ok=True)
    versus = analysis.choices.versus
    choices = vars(analysis.choices) | {"versus": versus.record if isinstance(versus, ModelIdentity) else versus}
    write_record(folder / ANALYSIS_FILE, basis.record() | {"choices": choices} | further)
    class_map = analysis.complete(analysis.class_map_step)
    if class_map:
        write_class_map(folder, class_map, basis.record(), digits=EXACT_DIGITS)
    _write_scores(folder, analysis, None)
    shifts = (region.shift for region in analysis.regions if region.shift)
    reference = analysis.chosen_reference or next((shift.reference for shift in shifts if shift.reference), None)
    if reference:
        (folder / REFERENCE_FILE).write_bytes(encode_reference(reference))
    for number, region in enumerate(analysis.regions, 1):
        _write_region(folder / f"region-{number}", region)


def _write_scores(folder: Path, analysis: Analysis, region: Region | None) -> None:
    scores = analysis.scores_in(region)
    if scores is None:
        return
    choice = analysis.work.reference
    reference = {"reference": analysis.reference_name, "reference_sha256": choice and choice.digest}
    write_score_map(folder, scores, analysis.basis.record(region) | reference, EXACT_DIGITS)


def _write_region(folder: Path, found: RegionAnalysis) -> None:
    record = found.analysis.basis.record(found.region)
    if found.before:
        write_class_map(folder, found.before, record, digits=EXACT_DIGITS)
        record |= found.before.provenance
    _write_scores(folder, found.analysis, found.region)
    if found.shift:
        write_shift(folder, found.shift, found.likelihood, record)
    _write_evidence(folder, found, None)
    if found.sweeps:
        settings = {
            "most_patches": found.sweep_steps[0].most_patches,
            "is_versus_adapted": found.analysis.choices.versus == ADAPTED,
        }
        write_context(folder, found.sweeps, found.sweep_truth, record | settings, EXACT_DIGITS)
    for number, recipe in enumerate(found.trials.recipes, 1):
        _write_adaptation(folder / f"adapted-{number}", found, recipe)


def _write_adaptation(folder: Path, found: RegionAnalysis, recipe: Recipe) -> None:
    adaptation = found.adaptation_by(recipe)
    if adaptation is None:
        return
    record = found.analysis.basis.record(found.region) | {"adapted_on": as_geojson(recipe.region)}
    write_class_map(folder, adaptation.after, record, adaptation.report, digits=EXACT_DIGITS)
    _write_evidence(folder, found, recipe)
    if recipe.files:
        with suppress(Error):  # a file that is gone is asked for by whoever needs it
            usable_settings(recipe)
            _copy_weights(recipe.files, folder)


def _copy_weights(files: dict[str, str], folder: Path) -> None:
    """Such as a translator's, so that the adapted model can be made again. Its pictures of tissue stay behind."""
    for setting, given in files.items():
        source = Path(given).resolve()
        if source.is_file():
            source = source.parent
        copy = folder / setting / source.name
        copy.mkdir(parents=True)
        for weights in source.glob("*.safetensors"):
            shutil.copyfile(weights, copy / weights.name)


def _write_evidence(folder: Path, found: RegionAnalysis, recipe: Recipe | None) -> None:
    """The arrays behind the histograms."""
    arrays: dict[str, np.ndarray] = {}
    if sample := found.features_by(recipe):
        arrays |= sample_arrays(sample)
    likelihood = found.likelihood_by(recipe)
    if likelihood and likelihood.is_complete:
        arrays |= {"log_likelihoods": likelihood.values, "source_log_likelihoods": likelihood.source_values}
    if recipe is None and found.shift and found.shift.is_complete:
        arrays |= {f"distances/{layer}": values for layer, values in found.shift.distances_by_layer.items()}
        arrays["null_distribution"] = found.shift.null_distribution
    if arrays:
        folder.mkdir(exist_ok=True)
        (folder / EVIDENCE_FILE).write_bytes(encode_arrays(arrays))
