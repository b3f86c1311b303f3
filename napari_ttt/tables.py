"""Writing tables, and reading them as people save them: with any separator, letter case, empty rows or title."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.names import name_key

BOX_COLUMNS = ("minx", "miny", "width", "height")
USUAL_DIGITS = 6
EXACT_DIGITS = 9  # a float32 reads back as it was
LIST_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_LINE = 100_000


def read_table(
    path: Path, needed: Sequence[str], *, as_typed: bool = False
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, as keys unless `as_typed`, and each row that is not empty with its line number, on demand."""
    rows = _rows(path, needed)
    _, header = next(rows)
    return header if as_typed else [name_key(cell) for cell in header], rows


def _rows(path: Path, needed: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(_MAX_LINE), "")
            start, separator, header = _find_header(lines, path, needed)
            yield start, header
            reader = csv.reader(lines, delimiter=separator)
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    yield start + reader.line_num, cells
    except (UnicodeDecodeError, csv.Error) as error:
        raise Error(f"{path} cannot be read as a table of UTF-8 text: save it as CSV UTF-8.") from error
    except OSError as error:
        raise Error(f"{path} cannot be read ({error.strerror}): check the path.") from error


def _find_header(lines: Iterator[str], path: Path, needed: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
            if set(map(name_key, needed)) <= set(map(name_key, header)):
                return number, separator, header
    raise Error(f"{path} has no header row with {' and '.join(needed)}: add one.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(header)
        table.writerows(rows)


def numeric_rows(whole: np.ndarray, fractional: np.ndarray, digits: int = USUAL_DIGITS) -> Iterable[list]:
    as_text = f"{{:.{digits}g}}".format
    return ([*left.tolist(), *map(as_text, right.tolist())] for left, right in zip(whole, fractional, strict=True))


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"prob_{name}" for name in classes]  # the prefix also keeps a spreadsheet from running a name


def as_cell_text(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def number_cell(value: float | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:.6g}"
