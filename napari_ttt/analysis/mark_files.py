"""marks.csv: each mark's patch and class number under one model and grid, and then the mark itself."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.records import damaged
from napari_ttt.names import find_class, name_key
from napari_ttt.records import write_record
from napari_ttt.slides.marks import Mark
from napari_ttt.tables import BOX_COLUMNS, as_cell_text, read_table, write_table


def write_marks(folder: Path, marks: Sequence[Mark], basis: Basis) -> None:
    """Classes are numbered from 1, as in the legend. One that the model lacks has only its name."""
    grid = basis.grid
    boxes = grid.boxes(np.array([grid.cell_at(mark.x, mark.y) for mark in marks])).tolist()
    rows = [
        [*box, find_class(mark.name, basis.model.classes) + 1 or "", mark.x, mark.y, _as_cell(mark.name)]
        for box, mark in zip(boxes, marks, strict=True)
    ]
    write_table(folder / "marks.csv", [*BOX_COLUMNS, "class", "x", "y", "name"], rows)
    write_record(folder / "marks.json", basis.record())


def read_marks(path: Path, classes: Sequence[str]) -> list[Mark]:
    """A row of release 0.1.0 has no point or name, and stands for the centre of its patch."""
    header, rows = read_table(path, [*BOX_COLUMNS, "class"])
    marks = []
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        try:
            marks.append(Mark(*_point(row), _class_name(row, classes)))
        except (KeyError, ValueError) as error:
            raise damaged(path, f"line {line} has no point, or no one class") from error
    return marks


def _point(row: dict[str, str]) -> tuple[float, float]:
    def number(column: str) -> float:
        value = float(row[column].replace(",", "."))
        if not math.isfinite(value):
            raise ValueError(column)
        return value

    if row.get("x"):
        return number("x"), number("y")
    return number("minx") + number("width") / 2, number("miny") + number("height") / 2


def _class_name(row: dict[str, str], classes: Sequence[str]) -> str:
    name = row.get("name", "").removeprefix("'")
    if not row.get("class"):
        if not name:
            raise ValueError("class")
        return name
    number = float(row["class"].replace(",", "."))
    if number not in range(1, len(classes) + 1):
        raise ValueError("class")
    numbered = classes[int(number) - 1]
    if name and name_key(name) != name_key(numbered):
        raise ValueError("name")
    return numbered if name in ("", numbered.strip()) else name


def _as_cell(name: str) -> str:
    """Reading takes off one apostrophe, so a name's own gets another."""
    return f"'{name}" if name.startswith("'") else as_cell_text(name)
