"""A cohort's summary table, to which several runs add, and which people edit in a spreadsheet."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_ttt.cohort.outcomes import SlideOutcome
from napari_ttt.errors import Error
from napari_ttt.files import claimed, explaining_unusable_paths, replacing
from napari_ttt.names import name_key
from napari_ttt.records import Record
from napari_ttt.slides.cohort import PassedOver
from napari_ttt.slides.slide import printable
from napari_ttt.tables import as_cell_text, read_table, write_table

_FIRST_COLUMNS = ("folder", "slide", "status", "error")
_TEXT_COLUMNS = (*_FIRST_COLUMNS, "model", "reference", "versus")
_CLASS_COLUMNS = ("mm2_", "percent_")
_ANY_FOLDERS = r"(?:[A-Za-z]:)?[\\/](?:[^\s\\/'\"]+[\\/])+"
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
Row = dict[str, str]


@dataclass(frozen=True)
class Summary:
    path: Path
    record_name: str  # of the file in a slide's folder that its figures come from
    given_paths: Sequence[Path]  # which an error may name

    def read(self) -> list[Row]:
        with explaining_unusable_paths():
            if not self.path.exists():
                return []
        header, lines = read_table(self.path, _FIRST_COLUMNS, as_typed=True)
        own = {name_key(name): name for name in _TEXT_COLUMNS}
        header = [own.get(name_key(name), name) for name in header]
        rows = []
        for number, cells in lines:
            row = dict.fromkeys(filter(None, header), "")
            for name, cell in itertools.zip_longest(header, cells, fillvalue=""):
                if cell and (not name or row[name]):
                    raise Error(f"Line {number} of {self.path} has {cell!r} in a column that needs a name of its own.")
                if cell:
                    row[name] = cell
            rows.append(row)
        return rows

    def add(self, outcomes: Sequence[SlideOutcome], passed_over: Sequence[PassedOver] = ()) -> None:
        """The rows of other slides stay, and so does that of a slide whose results outlast a failed rerun."""
        with claimed(self.path):
            table = _Table(self.read())
            figures = [pair for outcome in outcomes for pair in outcome.figures.items()]
            table.restore_decimal_points({name for name, value in figures if isinstance(value, float)})
            for row in _skipped_rows(passed_over):
                table.skip(row)
            for outcome in outcomes:
                has_results = os.path.exists(outcome.folder / self.record_name)  # noqa: PTH110  (never raises)
                table.put(self._row(outcome), has_results=has_results)
            self._write(sorted(table.rows, key=lambda row: (not row["folder"], row["folder"])))

    def _row(self, outcome: SlideOutcome) -> Row:
        row: Record = {"folder": outcome.folder.name, "slide": outcome.name}
        if outcome.status == "failed":
            error = without_folders(outcome.message, [outcome.path, outcome.folder / "_", *self.given_paths])
            row |= {"status": "failed", "error": error}
        else:
            row |= {"status": "done", "error": "", **outcome.figures}
        return {name: _cell(value) for name, value in row.items()}

    def _write(self, rows: Sequence[Row]) -> None:
        header = list(dict.fromkeys([*_FIRST_COLUMNS, *(name for row in rows for name in row)]))
        for row in rows:
            # A spreadsheet may have dropped the apostrophe that keeps a name from being run.
            row.update({name: as_cell_text(row[name]) for name in _TEXT_COLUMNS if name in row})
        with replacing(self.path.parent, [self.path.name]) as draft:
            write_table(draft / self.path.name, header, ([row.get(name, "") for name in header] for row in rows))


class _Table:
    """A row is found by its folder, or else by its slide, since a spreadsheet saves the folder 007 as 7."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self._columns = set(rows[0] if rows else ())
        self._spellings = {name_key(name): name for name in self._columns}
        self._by_folder = {_key(row["folder"]): row for row in rows if row["folder"]}
        self._by_slide = {_key(row["slide"]): row for row in rows}

    def restore_decimal_points(self, columns: Iterable[str]) -> None:
        """A spreadsheet's decimal commas would otherwise lie in one column with the points of new rows."""
        for name in filter(None, (self._spellings.get(name_key(name)) for name in columns)):
            for row in self.rows:
                if _DECIMAL_COMMA.fullmatch(row[name]):
                    row[name] = row[name].replace(",", ".")

    def skip(self, row: Row) -> None:
        if _key(row["slide"]) not in self._by_slide:
            self.rows.append(row)

    def put(self, row: Row, *, has_results: bool) -> None:
        row = {self._spelling_of(name): cell for name, cell in row.items()}
        earlier = self._by_slide.get(_key(row["slide"]))
        if earlier and earlier["status"].lower() == "skipped":
            self.rows.remove(earlier)
            earlier = None
        earlier = earlier or self._by_folder.get(_key(row["folder"]))
        if earlier is None:
            self.rows.append(row)
            return
        if row["status"] == "failed" and earlier["status"].lower() != "failed":
            if has_results:
                return
            earlier.update(dict.fromkeys(earlier, ""))
        # Other columns are the user's notes. Those of classes may be another model's.
        earlier.update({name: "" for name in earlier if name.lower().startswith(_CLASS_COLUMNS)})
        earlier.update(row)

    def _spelling_of(self, column: str) -> str:
        """A user may have changed the case or the spacing of a column's name."""
        return column if column in self._columns else self._spellings.get(name_key(column), column)


def adaptation_cell(method: str, *, declined: bool) -> str:
    return f"{method} (declined)" if declined else method


def without_folders(text: str, paths: Iterable[Path]) -> str:
    """Cut each path in the text down to its last name, since a folder's name can identify a patient or a user.

    Where a path with spaces ends can be told only for these `paths` and their folders.
    """
    folders: set[str] = set()
    for path in paths:
        for form in (path, path.absolute(), Path(os.path.realpath(path))):
            folders.update(f"{folder}{os.sep}" for folder in (form, *form.parents) if folder.name)
    known = [re.escape(folder) for folder in sorted(folders, key=len, reverse=True)]
    deeper = r"(?:[^\s\\/'\"]+[\\/])*"
    return re.sub(rf"(?<![\w./\\])(?:{'|'.join([*known, _ANY_FOLDERS])}){deeper}", "", text)


def _skipped_rows(passed_over: Sequence[PassedOver]) -> Iterator[Row]:
    """Files of one name, such as each case's thumbnail.png, share a row."""
    counts = Counter((each.path.name, each.reason) for each in passed_over)
    for (name, reason), count in counts.items():
        note = f"{count:,} files have this name. {reason}" if count > 1 else reason
        yield {"folder": "", "slide": _cell(name), "status": "skipped", "error": note}


def _key(cell: str) -> str:
    return as_cell_text(cell).strip()


def _cell(value: object) -> str:
    if isinstance(value, str):
        return as_cell_text(printable(value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else str(value)
