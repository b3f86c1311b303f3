"""The ranking of many slides by their shift."""

import itertools
import json
import operator
from pathlib import Path

from matplotlib.figure import Figure

from napari_ttt.errors import Error
from napari_ttt.files import claimed, replacing
from napari_ttt.records import Record
from napari_ttt.shift.files import SHIFT_FILES
from napari_ttt.shift.verdict import STRONG_RATIO
from napari_ttt.slides.slide import printable, scene_name
from napari_ttt.tables import as_cell_text, number_cell, write_table

RANKING_TABLE = "shift-ranking.csv"
_RANKING_PLOT = "shift-ranking.png"
RANKED_NUMBERS = ("ratio", "adjusted_dsm", "dsm", "pixelcnn_distance", "patches")
_VERDICT_COLOURS = {"strong": "#d55e00", "mild": "#e69f00", "none": "#0072b2", "too-few-patches": "#999999"}
_MAX_PLOTTED = 60


def write_ranking(out: Path, newest: Path) -> list[str]:
    """Rank every result under `out`. Plot those that can be compared with the one in `newest`, and name them."""
    with claimed(out / RANKING_TABLE):  # or a run that read the folder earlier could write later, and lose rows
        return [_slide_name(record) for record in _rank(out, newest)]


def _slide_name(record: Record) -> str:
    slide = record["slide"]
    return scene_name(Path(slide["name"]), slide.get("scene", 1), slide.get("scene_count", 1))


def _rank(out: Path, newest: Path) -> list[Record]:
    records = sorted((_read(path) for path in out.glob(f"*/{SHIFT_FILES[1]}")), key=_most_shifted_first)
    groups = {key: list(group) for key, group in itertools.groupby(sorted(records, key=_comparison), _comparison)}
    rows = [
        [
            rank,
            as_cell_text(_slide_name(record)),
            record["verdict"],
            *(number_cell(record[name]) for name in RANKED_NUMBERS),
            *map(as_cell_text, (record["model"]["name"], record["reference"], record["layer"])),
        ]
        for group in groups.values()
        for rank, record in enumerate(group, 1)
    ]
    comparable = groups[_comparison(_read(newest / SHIFT_FILES[1]))]
    with replacing(out, (RANKING_TABLE, _RANKING_PLOT)) as draft:
        write_table(
            draft / RANKING_TABLE, ["rank", "slide", "verdict", *RANKED_NUMBERS, "model", "reference", "layer"], rows
        )
        _plot_ranking(comparable).savefig(draft / _RANKING_PLOT, dpi=110)
    return comparable


def _read(path: Path) -> Record:
    """Try all that the ranking takes from a record, so that a damaged one is named."""
    try:
        record = json.loads(path.read_bytes())
        _comparison(record)
        _most_shifted_first(record)
        _slide_name(record)
        operator.itemgetter(*RANKED_NUMBERS, "reference")(record)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(
            f"{path} is damaged, so the slides cannot be ranked: delete it, or run that slide again."
        ) from error
    return record


def _comparison(record: Record) -> tuple[str, str, str]:
    """Scores can be compared only where they share a model, a reference and a layer."""
    return record["model"]["sha256"], record["reference_sha256"], record["layer"]


def _most_shifted_first(record: Record) -> tuple[int, float, float]:
    verdicts = list(_VERDICT_COLOURS)
    return verdicts.index(record["verdict"]), -(record["adjusted_dsm"] or 0), -(record["ratio"] or 0)


def _plot_ranking(records: list[Record]) -> Figure:
    shown = records[:_MAX_PLOTTED]
    first = records[0]
    titles = {
        "ratio": "Shift ratio (1 is the usual limit)",
        "adjusted_dsm": "DSM beyond size and class mix",
        "dsm": f"Raw DSM at {first['layer']}",
    }
    if first["pixelcnn_distance"] is not None:
        titles["pixelcnn_distance"] = "PixelCNN distance (nats)"
    figure = Figure((2 + 2.7 * len(titles), 1.7 + 0.25 * len(shown)), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True)
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        for verdict, colour in _VERDICT_COLOURS.items():
            rows = [row for row, record in enumerate(shown) if record["verdict"] == verdict]
            if rows:
                axes.barh(rows, [shown[row][name] or 0 for row in rows], color=colour, label=verdict)
        axes.set_xlabel(title, parse_math=False)
    for limit in (1, STRONG_RATIO):
        panels[0].axvline(limit, color="black", linestyle=":", linewidth=1)
    panels[0].set_yticks(range(len(shown)), [_slide_name(record) for record in shown], parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", title="Verdict")
    part = f": the first {len(shown)} of {len(records)}" if len(shown) < len(records) else ""
    title = f"Shift from {first['reference']}, for {first['model']['name']}{part}"
    figure.suptitle(printable(title), parse_math=False)
    return figure
