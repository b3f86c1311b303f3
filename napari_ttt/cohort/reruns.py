"""What a rerun finds in a slide's folder, and adding to it without losing a file."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_ttt.analysis.records import read_run, record_paths
from napari_ttt.errors import Error, option_name
from napari_ttt.records import Record, digest, read_json
from napari_ttt.slides.slide import Slide, printable

_CHECKSUMS = "tables_sha256"
_REQUEST = "request_sha256"
_START_OF_RECORD = ("format_version", "model", "slide", "patches", "region", "stride", "tissue_only")


@dataclass(frozen=True)
class ResultFiles:
    """The names of one result's files. The first is always written, and the last records how all were made."""

    names: Sequence[str]

    @property
    def main(self) -> str:
        return self.names[0]

    @property
    def record(self) -> str:
        return self.names[-1]


@dataclass(frozen=True)
class Request:
    """The settings and labels that a result depends on, where its record holds only their checksum."""

    settings: Record
    labels: np.ndarray | None
    precision: str | None

    def added_to(self, record: Record) -> Record:
        return {**record, _REQUEST: self._checksum(record, None)}

    def is_answered_by(self, record: Record, folder: Path) -> bool:
        if _REQUEST not in record:
            raise Error(f"{folder} holds a result whose record lacks some of its settings: {way_out()}.")
        # Format 1 allows a checksum that covers the precision as it was typed.
        return record[_REQUEST] in (self._checksum(record, None), self._checksum(record, self.precision))

    def _checksum(self, record: Record, precision: str | None) -> str:
        start = {name: record[name] for name in _START_OF_RECORD if name in record}
        labels = None if self.labels is None else self.labels.tolist()
        text = json.dumps([start, self.settings, precision, labels], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def way_out() -> str:
    """What a user can do about results that are in the way."""
    return f"choose another {option_name('out')}, or pass {option_name('overwrite')}"


def read_record(path: Path) -> Record | None:
    """Give None where the record is missing or damaged."""
    record = read_json(path) or {}
    names_its_tissue = "slide" in record or isinstance(record.get("patches"), str)
    return record if "model" in record and names_its_tissue else None


def differing(asked: Record, recorded: Record) -> list[str]:
    """Name the recorded settings that are not as asked. They are compared as JSON, where a tuple is a list."""
    return [name for name, value in recorded.items() if _as_json(value) != _as_json(asked[name])]


def is_whole(folder: Path, files: ResultFiles, record: Record) -> bool:
    """Whether the files beside a record are as they were written."""
    checksums = record.get(_CHECKSUMS)
    if not checksums:  # format 1 allows a sweep or a report without them
        return _REQUEST in record and (folder / files.main).is_file()
    return all(_checksum_of(folder / name) == checksum for name, checksum in checksums.items())


def is_of_damaged_copy(record: Record) -> bool:
    return bool(record.get("missing_patches") or record.get("is_partial"))


def require_same_slide(folder: Path, slide: Slide, own_records: Sequence[str]) -> None:
    """A command's own records decide, where it has any, since overwriting leaves those of other commands behind."""
    own = [folder / name for name in own_records]
    deciding = [path for path in own if read_record(path)]
    if not deciding:
        deciding = [path for path in record_paths(folder) if path not in own]
    for path in deciding:
        recorded = read_run(path).slide
        if recorded.is_of(slide):
            continue
        has_same_name = recorded.name == printable(slide.path.name)
        has_same_size = (recorded.width, recorded.height) == (slide.width, slide.height)
        if not (has_same_name and has_same_size and is_of_damaged_copy(read_json(path) or {})):
            raise Error(
                f"{folder} holds the results of another slide of this name, or of a copy that differs from this one: "
                f"choose another {option_name('out')} or, if it was copied again, run it alone with "
                f"{option_name('overwrite')}."
            )


def add_result(draft: Path, folder: Path, files: ResultFiles) -> None:
    """Move a result's files from the draft into the slide's folder.

    An earlier file stays where it is the same, or belongs with the same main file. Otherwise it gets another name.
    """
    earlier = read_record(folder / files.record) or {}
    earlier_checksums = (_checksum_of(folder / files.main), earlier.get(_CHECKSUMS, {}).get(files.main))
    has_same_main = digest(draft / files.main) in earlier_checksums
    has_same_record = _says_the_same(earlier, read_json(draft / files.record) or {})
    if has_same_main and has_same_record and is_whole(folder, files, earlier):
        return
    for name in files.names:
        is_made = (draft / name).exists()
        if _checksum_of(draft / name) == _checksum_of(folder / name) or (has_same_main and not is_made):
            continue
        if (folder / name).exists():
            _set_aside(folder / name)
        if is_made:
            (draft / name).rename(folder / name)


def _as_json(value: object) -> object:
    return json.loads(json.dumps(value))


def _says_the_same(earlier: Record, new: Record) -> bool:
    """The checksums do not count, since each GeoJSON file has ids of its own."""
    return all(earlier.get(name) == value for name, value in new.items() if name != _CHECKSUMS)


def _checksum_of(path: Path) -> str | None:
    return digest(path) if path.is_file() else None


def _set_aside(path: Path) -> None:
    """A file that cannot be vouched for may still be someone's work."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in itertools.count(1))
    try:
        path.rename(next(name for name in names if not name.exists()))
    except OSError as error:
        raise Error(
            f"{path} cannot be moved aside ({error.strerror}): close it, or choose another {option_name('out')}."
        ) from error
