"""Context sweeps as tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_ttt.charts.drawing import plot_charts
from napari_ttt.context.accuracy import METRICS, first_changes_by_kind, metrics_by_size
from napari_ttt.context.charts import context_charts, labels_for_each
from napari_ttt.context.stability import KINDS
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.patches import FilePatches
from napari_ttt.files import replacing, unused_path
from napari_ttt.records import Record, read_json, write_record
from napari_ttt.tables import BOX_COLUMNS, as_cell_text, number_cell, probability_columns, write_table

CONTEXT_FILES = (
    "context.csv",
    "context-versus.csv",
    "context-patches.csv",
    "context-sizes.csv",
    "context-first-changes.csv",
    "context.png",
    "context.json",
)


def write_context(folder: Path, sweeps: Mapping[str, ContextSweep], labels: np.ndarray | None, run: Record) -> None:
    """`sweeps` is one by its model's name, and perhaps a second on the same patches. −1 is no label."""
    first, *others = sweeps.values()
    place_columns = ["file"] if isinstance(first.patches, FilePatches) else list(BOX_COLUMNS)
    named = [
        (as_cell_text(name), sweep, truth)
        for (name, sweep), truth in zip(sweeps.items(), labels_for_each(sweeps, labels), strict=True)
    ]
    record = {**run, **first.provenance, **_describe(first), "fill": first.borders.fill}
    for name, other in list(sweeps.items())[1:]:
        shared = first.stability.swinging_in_both(other.stability)
        record["versus"] = {
            "name": name,
            "sha256": other.model.fingerprint,
            **_describe(other),
            "swinging_in_both": shared,
        }
    with replacing(folder, CONTEXT_FILES) as draft:
        for name, sweep in zip(CONTEXT_FILES, (first, *others), strict=False):
            header = [*place_columns, "context_px", *probability_columns(sweep.classes)]
            write_table(draft / name, header, _probability_rows(sweep))
        header = ["model", *place_columns, "stability", "changes", "first_change_px"]
        write_table(draft / "context-patches.csv", header, (row for each in named for row in _patch_rows(*each[:2])))
        header = ["model", "context_px", "context_um", "differ_from_full", "first_changes"]
        if has_labels := labels is not None:
            header += [*METRICS, *(f"{name}_gap" for name in METRICS)]
        write_table(draft / "context-sizes.csv", header, (row for each in named for row in _size_rows(*each)))
        if has_labels:
            header = ["model", "context_px", "kind", "true", "from", "to", "patches"]
            write_table(
                draft / "context-first-changes.csv", header, (row for each in named for row in _kind_rows(*each))
            )
        plot_context(sweeps, labels).savefig(draft / "context.png", dpi=110)
        write_record(draft / "context.json", record)


def cancelled_folder(folder: Path) -> Path:
    """A new one, for the part of a sweep that was finished."""
    return unused_path(folder, "cancelled")


def move_cancelled_aside(folder: Path) -> None:
    """A sweep that was cut short is kept, and does not stand in the way of a whole one."""
    record = read_json(folder / CONTEXT_FILES[-1])
    if record is None or all(each.get("is_complete", True) for each in (record, record.get("versus", {}))):
        return
    aside = cancelled_folder(folder)
    aside.mkdir()
    for name in CONTEXT_FILES:
        if (folder / name).exists():
            (folder / name).rename(aside / name)


def plot_context(sweeps: Mapping[str, ContextSweep], labels: np.ndarray | None) -> Figure:
    shares = ", ".join(f"{name} {sweep.stability.consistent_share:.1%}" for name, sweep in sweeps.items())
    first = next(iter(sweeps.values()))
    title = f"{len(first.patches):,} patches with a {first.borders.fill} border. Consistent: {shares}"
    return plot_charts(context_charts(sweeps, labels), title)


def _describe(sweep: ContextSweep) -> Record:
    stability = sweep.stability
    return {
        "centre_px": sweep.centre_px,
        "is_complete": sweep.is_complete,
        "consistent_share": stability.consistent_share,
        "patches_by_changes": stability.patches_by_changes.tolist(),
    }


def _places(sweep: ContextSweep) -> Sequence:
    if isinstance(sweep.patches, FilePatches):
        return [[as_cell_text(name)] for name in sweep.patches.names]
    return sweep.boxes  # type: ignore[return-value]


def _probability_rows(sweep: ContextSweep) -> Iterator[list]:
    places = _places(sweep)
    for size, probabilities, is_done in zip(sweep.context_px, sweep.probabilities, sweep.is_done, strict=True):
        for index in np.flatnonzero(is_done).tolist():
            yield [*places[index], size, *map("{:.6g}".format, probabilities[index].tolist())]


def _patch_rows(name: str, sweep: ContextSweep) -> Iterator[list]:
    places, stability = _places(sweep), sweep.stability
    for place, kind, changes, first in zip(
        places, stability.kinds, stability.changes, stability.first_change, strict=True
    ):
        if kind >= 0:
            yield [name, *place, KINDS[kind], changes, sweep.context_px[first] if changes else ""]


def _size_rows(name: str, sweep: ContextSweep, labels: np.ndarray | None) -> Iterator[list]:
    sweep = sweep.finished_sizes()
    if len(sweep.context_px) == 0:
        return
    columns = [
        sweep.context_px,
        sweep.context_um,
        sweep.differing,
        sweep.stability.first_changes(len(sweep.context_px)),
    ]
    if labels is not None:
        metrics = metrics_by_size(sweep, labels).values()
        columns += [*metrics, *(values - values[0] for values in metrics)]
    yield from ([name, *map(number_cell, row)] for row in zip(*columns, strict=True))


def _kind_rows(name: str, sweep: ContextSweep, labels: np.ndarray | None) -> Iterator[list]:
    counts = first_changes_by_kind(sweep, labels) if labels is not None else {}
    for (size, kind, *classes), count in sorted(counts.items(), reverse=True):
        yield [name, size, kind, *(as_cell_text(sweep.classes[label]) for label in classes), count]
