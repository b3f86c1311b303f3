"""A cohort's summary table, and telling which of its slides are done."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from napari_ttt.errors import Error
from napari_ttt.files import replacing
from napari_ttt.results.tables import Record, as_cell_text, digest, write_table
from napari_ttt.text_tables import read_table

_FIRST_COLUMNS = ("folder", "slide", "status", "error")


class Outcome(NamedTuple):
    folder: Path
    slide: str
    line: str  # what was done, or what went wrong
    figures: Record | None = None  # None where it failed


def write_summary(path: Path, outcomes: Iterable[Outcome]) -> None:
    """Another run's row stays for each slide that is not in this one."""
    rows = {row["folder"]: row for row in read_summary(path)}
    for folder, slide, line, figures in outcomes:
        status = {"status": "failed", "error": line} if figures is None else {"status": "done", **figures}
        row = {name: _cell(value) for name, value in {"folder": folder.name, "slide": slide, **status}.items()}
        rows[row["folder"]] = row
    ordered = [rows[name] for name in sorted(rows)]
    header = list(dict.fromkeys([*_FIRST_COLUMNS, *(name for row in ordered for name in row)]))
    with replacing(path.parent, [path.name]) as draft:
        write_table(draft / path.name, header, ([row.get(name, "") for name in header] for row in ordered))


def read_summary(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    header, lines = read_table(path, _FIRST_COLUMNS, as_typed=True)
    header = [name.lower() if name.lower() in _FIRST_COLUMNS else name for name in header]
    return [{"folder": "", **dict(zip(header, cells, strict=False))} for _, cells in lines]


def _cell(value: object) -> str:
    if isinstance(value, str):
        return as_cell_text(value)
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def read_record(path: Path) -> Record | None:
    """None where it is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and {"model", "slide"} <= record.keys() else None


def is_whole(folder: Path, record: Record) -> bool:
    """Whether the tables beside a record are as it wrote them."""
    written: Mapping[str, str] = record.get("tables_sha256", {})
    return bool(written) and all(
        (folder / name).is_file() and digest(folder / name) == written[name] for name in written
    )


def set_aside(paths: Iterable[Path]) -> None:
    """A file that cannot be vouched for may still be someone's work."""
    for path in filter(Path.exists, paths):
        names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in range(1, 10**6))
        try:
            path.rename(next(name for name in names if not name.exists()))
        except OSError as error:
            raise Error(
                f"{path} cannot be moved aside ({error.strerror}): close it, or choose another --out."
            ) from error
