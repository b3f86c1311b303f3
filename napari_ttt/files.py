"""Writing files and folders so that they appear whole or not at all, and one process at a time."""

import hashlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from napari_ttt.errors import Error

_SCRATCH = re.compile(r"\.draft-[0-9a-f]{16}")
_DRAFT = "draft"


def as_path(value: object) -> Path:
    """Raises ValueError, which a settings record words for its field."""
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ValueError(f"give a path, not this {type(value).__name__}")
    return Path(os.path.expanduser(value))  # noqa: PTH111  (never raises)


def checked_path(name: str, value: object) -> Path:
    try:
        return as_path(value)
    except ValueError as error:
        raise Error(f"{name} cannot be used: {error}.") from error


def folder_name(slide: Path) -> str:
    """For a slide's results."""
    return plain_name(slide.resolve().name if os.path.isdir(slide) else slide.stem)  # noqa: PTH112  (never raises)


def plain_name(name: str) -> str:
    """One file name on every system, whatever the text."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.+$', "_", name) or "_"


@contextmanager
def explaining_unusable_paths() -> Iterator[None]:
    """Even asking whether a path exists fails where its name is too long, or its folder is closed to the user."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise Error(f"{error.filename} cannot be used ({error.strerror}): check the path, or give another.") from error


@explaining_unusable_paths()
def require_vacant(folder: Path) -> None:
    """Fail now, not after the work, if `new_folder` would."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise Error(f"{folder} already exists and is never overwritten: move it or choose another folder.")
    require_writable(folder.parent)


def unused_path(parent: Path, name: str) -> Path:
    """The first of NAME, NAME-2, NAME-3 and so on that does not exist."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(parent / each for each in names if not (parent / each).exists())


def require_writable(folder: Path) -> None:
    with draft_in(folder):
        pass


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `folder` when the block succeeds."""
    with explaining_unusable_paths():
        folder = folder.resolve()
    require_vacant(folder)
    with draft_in(folder.parent) as scratch:
        draft = scratch / "contents"
        draft.mkdir()
        yield draft
        require_vacant(folder)  # another process may have filled it meanwhile
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)


@contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a draft folder whose files of these names replace those in `folder` when the block succeeds.

    One that the block does not write is removed, so that no earlier run's file passes for this one's.
    """
    with draft_in(folder) as draft:
        yield draft
        for name in names:
            if (draft / name).exists():
                (draft / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that lasts as long as the block. A lock beside it shows that its writer is alive."""
    with _explaining_unwritable(folder):
        folder.mkdir(parents=True, exist_ok=True)
        clear_dead_drafts(folder)
        scratch = folder / f".draft-{secrets.token_hex(8)}"
        scratch.mkdir()
        with _emptying(scratch) as draft:
            draft.mkdir()
            yield draft


def clear_dead_drafts(folder: Path) -> None:
    """Remove what killed processes left in the folder."""
    for scratch in folder.glob(".draft-*"):
        # A live writer's lock gives filelock.Timeout, which is an OSError. It is taken before the draft is made.
        with suppress(OSError):
            if _SCRATCH.fullmatch(scratch.name) and (scratch / _DRAFT).exists():
                with _emptying(scratch):
                    pass


@contextmanager
def _emptying(scratch: Path) -> Iterator[Path]:
    """Lock a scratch folder, yield the path of its draft, and remove both."""
    try:
        with _locked(scratch / "lock", blocking=False):
            try:
                yield scratch / _DRAFT
            finally:
                shutil.rmtree(scratch / _DRAFT, ignore_errors=True)
    finally:
        with suppress(OSError):  # it is not empty where its writer is alive
            scratch.rmdir()


@contextmanager
def claimed(path: Path, when_taken: Callable[[], None] = lambda: None, *, purpose: str = "") -> Iterator[None]:
    """Keep every other process that claims this path for this purpose waiting until the block ends.

    `when_taken` is called before waiting for another, and may raise instead. A killed process's claim ends with it.
    """
    key = hashlib.sha256(os.fsencode(f"{purpose}/{path.name.casefold()}")).hexdigest()[:16]
    lock_file = path.parent / f".{key}.lock"
    with ExitStack() as stack:
        with _explaining_unwritable(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_locked(lock_file, blocking=False))
            except filelock.Timeout:
                when_taken()
                stack.enter_context(_locked(lock_file, blocking=True))
        yield


@contextmanager
def _locked(lock_file: Path, *, blocking: bool) -> Iterator[None]:
    with filelock.FileLock(lock_file, blocking=blocking):
        try:
            yield
        finally:
            # This is safe only while the lock is held: filelock starts again where it finds its file unlinked.
            with suppress(OSError):
                lock_file.unlink()


@contextmanager
def _explaining_unwritable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write in {folder} ({error.strerror or error}): choose another folder.") from error
