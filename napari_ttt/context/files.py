"""Context sweeps as tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.context.accuracy import METRICS, first_changes_by_outcome, metrics_by_size
from napari_ttt.context.charts import context_charts, labels_for_each
from napari_ttt.context.stability import CATEGORIES
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.patches import FilePatches
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.files import replacing, unused_path
from napari_ttt.records import Record, read_json, write_sealed_record
from napari_ttt.tables import BOX_COLUMNS, USUAL_DIGITS, as_cell_text, number_cell, probability_columns, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONTEXT_FILES = (
    "context.csv",
    "context-versus.csv",
    "context-patches.csv",
    "context-sizes.csv",
    "context-first-changes.csv",
    "context.png",
    "context.json",
)
_CANCELLED_FOLDER = "cancelled"


def write_context(
    folder: Path, sweeps: Sequence[ContextSweep], labels: np.ndarray | None, run: Record, digits: int = USUAL_DIGITS
) -> None:
    """`sweeps` is the model's, and perhaps a second one's on the same patches. −1 is no label."""
    first = sweeps[0]
    position_columns = ["file"] if isinstance(first.patches, FilePatches) else list(BOX_COLUMNS)
    labelled = list(zip(sweeps, labels_for_each(sweeps, labels), strict=True))
    record = {**run, **first.provenance, **_describe(first), "fill": first.borders.fill}
    record["is_partial"] = bool(first.is_missing.any())
    if isinstance(first.patches, SlidePatches):
        record["inked_patches"] = first.patches.inked_count
    for second in sweeps[1:]:
        record["versus"] = {
            "name": second.name,
            "sha256": second.model.fingerprint,
            "model": second.model.record,
            "provenance": second.provenance,
            **_describe(second),
            "swinging_in_both": first.stability.swinging_in_both(second.stability),
        }
    with replacing(folder, CONTEXT_FILES) as draft:
        for name, sweep in zip(CONTEXT_FILES, sweeps, strict=False):
            header = [*position_columns, "context_px", *probability_columns(sweep.classes)]
            write_table(draft / name, header, _probability_rows(sweep, digits))
        header = ["model", *position_columns, "stability", "changes", "first_change_px"]
        write_table(draft / "context-patches.csv", header, (row for sweep in sweeps for row in _patch_rows(sweep)))
        header = ["model", "context_px", "context_um", "differ_from_full", "first_changes"]
        if labels is not None:
            header += [*METRICS, *(f"{name}_gap" for name in METRICS)]
        write_table(draft / "context-sizes.csv", header, (row for each in labelled for row in _size_rows(*each)))
        if labels is not None:
            header = ["model", "context_px", "kind", "true", "from", "to", "patches"]
            rows = (row for each in labelled for row in _first_change_rows(*each))
            write_table(draft / "context-first-changes.csv", header, rows)
        plot_context(sweeps, labels).savefig(draft / "context.png", dpi=110)
        write_sealed_record(draft / "context.json", record)


def write_cancelled(folder: Path, sweeps: Sequence[ContextSweep], labels: np.ndarray | None, run: Record) -> Path:
    """Write what was finished before a cancel, and return where. It never takes the place of an earlier file."""
    if any((folder / name).exists() for name in CONTEXT_FILES):
        folder = unused_path(folder, _CANCELLED_FOLDER)
    write_context(folder, sweeps, labels, run)
    return folder


def move_cancelled_aside(folder: Path) -> None:
    """A sweep that was cut short is kept, and does not stand in the way of a whole one."""
    record = read_json(folder / CONTEXT_FILES[-1])
    if record is None or all(each.get("is_complete", True) for each in (record, record.get("versus", {}))):
        return
    aside = unused_path(folder, _CANCELLED_FOLDER)
    aside.mkdir()
    for name in CONTEXT_FILES:
        if (folder / name).exists():
            (folder / name).rename(aside / name)


def plot_context(sweeps: Sequence[ContextSweep], labels: np.ndarray | None) -> "Figure":
    from napari_ttt.charts.drawing import plot_charts  # the viewer's first map must not wait for matplotlib

    shares = ", ".join(f"{sweep.name} {sweep.stability.consistent_share:.1%}" for sweep in sweeps)
    title = f"{len(sweeps[0].patches):,} patches with a {sweeps[0].borders.fill} border. Consistent: {shares}"
    return plot_charts(context_charts(sweeps, labels), title)


def _describe(sweep: ContextSweep) -> Record:
    stability = sweep.stability
    return {
        "centre_px": sweep.centre_px,
        "is_complete": sweep.is_complete,
        "consistent_share": stability.consistent_share,
        "patches_by_changes": stability.patches_by_changes.tolist(),
    }


def _positions(sweep: ContextSweep) -> Sequence:
    if isinstance(sweep.patches, FilePatches):
        return [[as_cell_text(name)] for name in sweep.patches.names]
    return sweep.boxes  # type: ignore[return-value]


def _probability_rows(sweep: ContextSweep, digits: int) -> Iterator[list]:
    positions = _positions(sweep)
    as_text = f"{{:.{digits}g}}".format
    for size, probabilities, is_done in zip(sweep.context_px, sweep.probabilities, sweep.is_done, strict=True):
        for index in np.flatnonzero(is_done).tolist():
            yield [*positions[index], size, *map(as_text, probabilities[index].tolist())]


def _patch_rows(sweep: ContextSweep) -> Iterator[list]:
    stability = sweep.stability
    name = as_cell_text(sweep.name)
    columns = (_positions(sweep), stability.categories, stability.changes, stability.first_change)
    for position, category, changes, first_change in zip(*columns, strict=True):
        if category >= 0:
            yield [name, *position, CATEGORIES[category], changes, sweep.context_px[first_change] if changes else ""]


def _size_rows(sweep: ContextSweep, labels: np.ndarray | None) -> Iterator[list]:
    sweep = sweep.finished_sizes()
    if len(sweep.context_px) == 0:
        return
    first_changes = sweep.stability.first_changes(len(sweep.context_px))
    columns = [sweep.context_px, sweep.context_um, sweep.differing, first_changes]
    if labels is not None:
        metrics = metrics_by_size(sweep, labels).values()
        columns += [*metrics, *(values - values[0] for values in metrics)]
    yield from ([as_cell_text(sweep.name), *map(number_cell, row)] for row in zip(*columns, strict=True))


def _first_change_rows(sweep: ContextSweep, labels: np.ndarray | None) -> Iterator[list]:
    counts = first_changes_by_outcome(sweep, labels) if labels is not None else {}
    for (size, outcome, *classes), count in sorted(counts.items(), reverse=True):
        names = [as_cell_text(sweep.classes[label]) for label in classes]
        yield [as_cell_text(sweep.name), size, outcome, *names, count]
