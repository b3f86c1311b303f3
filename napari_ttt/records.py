"""The JSON records that say how a result was made."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import napari_ttt

FORMAT_VERSION = 1
Record = dict[str, Any]
_LIBRARIES = ("torch", "timm", "openslide-python", "tifffile")


@cache
def software_versions() -> dict[str, str]:
    return {"napari-ttt": napari_ttt.__version__, **{name: version(name) for name in _LIBRARIES}}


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
