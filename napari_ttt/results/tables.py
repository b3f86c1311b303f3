"""Writing tables and records."""

import csv
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
Record = dict[str, Any]
BOX_COLUMNS = ("minx", "miny", "width", "height")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(header)
        table.writerows(rows)


def write_record(path: Path, record: Record) -> None:
    path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> Record | None:
    """None where it is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def write_sealed_record(path: Path, record: Record) -> None:
    """With a checksum of each file beside it, by which a rerun tells that they are whole."""
    write_record(path, {**record, "tables_sha256": {each.name: digest(each) for each in sorted(path.parent.iterdir())}})


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def numeric_rows(whole: np.ndarray, fractional: np.ndarray) -> Iterable[list]:
    return (
        [*left.tolist(), *map("{:.6g}".format, right.tolist())] for left, right in zip(whole, fractional, strict=True)
    )


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"prob_{name}" for name in classes]  # the prefix also keeps a spreadsheet from running a name


def as_cell_text(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def number_cell(value: float | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:.6g}"
