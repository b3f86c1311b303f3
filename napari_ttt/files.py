"""Writing files and folders so that they appear whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_ttt.errors import Error


def folder_name(slide: Path) -> str:
    """For a slide's results."""
    return plain_name(slide.resolve().name if os.path.isdir(slide) else slide.stem)  # noqa: PTH112  (never raises)


def plain_name(name: str) -> str:
    """One file name on every system, whatever the text."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.+$', "_", name) or "_"


def require_vacant(folder: Path) -> None:
    """Fail now, not after the work, if `new_folder` would."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise Error(f"{folder} already exists and is never overwritten: move it or choose another folder.")
    require_writable(folder.parent)


def require_writable(folder: Path) -> None:
    with _scratch_in(folder):
        pass


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `folder` when the block succeeds."""
    folder = folder.resolve()
    require_vacant(folder)
    with _scratch_in(folder.parent) as scratch:
        draft = scratch / "contents"
        draft.mkdir()
        yield draft
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)


@contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a draft folder whose files of these names replace those in `folder` when the block succeeds.

    One that the block does not write is removed, so that no earlier run's file passes for this one's.
    """
    with _scratch_in(folder) as draft:
        yield draft
        for name in names:
            if (draft / name).exists():
                (draft / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as scratch:
            yield Path(scratch)
    except OSError as error:
        raise Error(f"Cannot write in {folder} ({error.strerror or error}): choose another folder.") from error
