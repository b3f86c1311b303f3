"""What a rerun finds in a slide's folder, and adding to it without losing a file."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_ttt.analysis.records import read_run, record_paths
from napari_ttt.errors import Error
from napari_ttt.records import Record, digest, read_json
from napari_ttt.slides.slide import Slide, printable


def read_record(path: Path) -> Record | None:
    """None where it is missing or damaged."""
    record = read_json(path)
    return record if record and {"model", "slide"} <= record.keys() else None


def is_whole(folder: Path, record: Record) -> bool:
    """Whether the tables beside a record are as it wrote them."""
    written: Mapping[str, str] = record.get("tables_sha256", {})
    return bool(written) and all(_checksum(folder / name) == written[name] for name in written)


def is_of_damaged_copy(record: Record) -> bool:
    return bool(record.get("missing_patches") or record.get("is_partial"))


def require_same_slide(folder: Path, slide: Slide, own_records: Sequence[str]) -> None:
    """A command's own records decide, where it has any: --overwrite leaves those of the other commands behind."""
    own = [folder / name for name in own_records]
    intact = [path for path in own if read_record(path)]
    for path in intact or [path for path in record_paths(folder) if path not in own]:
        recorded = read_run(path).slide
        if recorded.is_of(slide):
            continue
        has_same_name = recorded.name == printable(slide.path.name)
        has_same_size = (recorded.width, recorded.height) == (slide.width, slide.height)
        if not (has_same_name and has_same_size and is_of_damaged_copy(read_json(path) or {})):
            raise Error(
                f"{folder} holds the results of another slide of this name, or of a copy that differs from this one: "
                "choose another --out or, if it was copied again, run it alone with --overwrite."
            )


def add_result(draft: Path, folder: Path, files: Sequence[str]) -> None:
    """Move in a result's files, of which the first is its table and the last its record.

    An earlier file stays where it is the same, or belongs with the same table. Otherwise it gets another name.
    """
    table = files[0]
    earlier = read_record(folder / files[-1]) or {}
    earlier_tables = (_checksum(folder / table), earlier.get("tables_sha256", {}).get(table))
    has_same_table = digest(draft / table) in earlier_tables
    if has_same_table and is_whole(folder, earlier) and _says_the_same(earlier, read_json(draft / files[-1]) or {}):
        return
    for name in files:
        is_made = (draft / name).exists()
        if _checksum(draft / name) == _checksum(folder / name) or (has_same_table and not is_made):
            continue
        if (folder / name).exists():
            _set_aside(folder / name)
        if is_made:
            (draft / name).rename(folder / name)


def _says_the_same(first: Record, second: Record) -> bool:
    """The checksums do not count, since each GeoJSON file has ids of its own."""
    return all(first.get(name) == value for name, value in second.items() if name != "tables_sha256")


def _checksum(path: Path) -> str | None:
    return digest(path) if path.is_file() else None


def _set_aside(path: Path) -> None:
    """A file that cannot be vouched for may still be someone's work."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in itertools.count(1))
    try:
        path.rename(next(name for name in names if not name.exists()))
    except OSError as error:
        raise Error(f"{path} cannot be moved aside ({error.strerror}): close it, or choose another --out.") from error
