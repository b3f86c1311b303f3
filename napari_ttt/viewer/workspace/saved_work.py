"""Keeping a person's work on each slide as it changes, and the list of recent slides.

Each slide has an SQLite file, named by its content, with a row for each mark, region or setting. A window writes only
the rows that it changed, in one transaction. So a kill loses nothing, and two windows lose none of each other's.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import platformdirs
from pydantic import TypeAdapter, ValidationError

from napari_ttt.analysis.work import ReferenceChoice, Work
from napari_ttt.errors import Error
from napari_ttt.files import unused_path
from napari_ttt.slides.slide import Slide

_FORMAT_VERSION = 1
_RECENT_SLIDES = 12
_RECENT_FILE = "recent.sqlite"
_LOCK_WAIT_S = 2
_WORK_TABLE = "work (field TEXT, key TEXT, value BLOB, PRIMARY KEY (field, key))"
_RECENT_TABLE = "recent (fingerprint TEXT PRIMARY KEY, name TEXT, path BLOB, scene INTEGER, opened REAL)"
_FIELD_TYPES = get_type_hints(Work, include_extras=True)


class RecentSlide(NamedTuple):
    fingerprint: str
    name: str
    path: Path
    scene: int


@dataclass
class _SlideWork:
    name: str
    latest: Work = field(default_factory=Work)
    saved: Work = field(default_factory=Work)  # as this window last read or wrote it
    shared_rows: set[tuple[str, str]] = field(default_factory=set)  # which another window wrote first
    was_read: bool = False
    problem: str = ""


class _Change(NamedTuple):
    row: tuple[str, str]  # a field, and an entry's key
    value: object  # None deletes the row
    is_new: bool = False  # to this window


class SavedWork:
    def __init__(self) -> None:
        self.folder = platformdirs.user_data_path("napari-ttt", appauthor=False) / "work"
        self._slides: dict[str, _SlideWork] = {}

    def bring_back(self, slide: Slide) -> str:
        """Read its work, if this window has not yet. Returns what to tell the user."""
        known = self._slides.setdefault(slide.fingerprint, _SlideWork(slide.name))
        if known.was_read or not _exists(self._path(slide.fingerprint)):
            known.was_read = True
            return ""
        work, unreadable = self._read(slide)
        known.was_read = True
        known.latest = work.merged(known.latest) if known.latest.summary else work  # an earlier read failed
        known.saved = work
        notes = [f"Brought back {work.summary}."] if work.summary else []
        if work.regions:
            notes.append("See the Region list.")
        if unreadable:
            notes.append(f"{unreadable:,} saved entries are damaged, and are left out.")
        return " ".join(notes)

    def work_on(self, slide: Slide) -> Work:
        return self._slides[slide.fingerprint].latest

    def save(self, slide: Slide, work: Work) -> None:
        """A failure shows in `problem`, and the next save makes up for it."""
        known = self._slides[slide.fingerprint]
        if work is not known.latest:
            known.latest = work
            self.retry()

    def retry(self) -> None:
        for fingerprint, known in self._slides.items():
            try:
                self._write(self._path(fingerprint), known)
            except Error as error:
                known.problem = f"Your work on {known.name} is not saved. {error}"
            else:
                known.saved = known.latest
                known.problem = ""

    @property
    def problem(self) -> str:
        return "\n".join(known.problem for known in self._slides.values() if known.problem)

    def recent(self) -> list[RecentSlide]:
        """The latest first."""
        if not _exists(self.folder / _RECENT_FILE):
            return []
        with self._database(self.folder / _RECENT_FILE, _RECENT_TABLE) as database:
            rows = database.execute("SELECT fingerprint, name, path, scene FROM recent ORDER BY opened DESC").fetchall()
        return [
            RecentSlide(fingerprint, name, Path(os.fsdecode(path)), scene) for fingerprint, name, path, scene in rows
        ]

    def note_opened(self, slide: Slide) -> None:
        row = (slide.fingerprint, slide.name, os.fsencode(slide.path.absolute()), slide.scene, time.time())
        with self._database(self.folder / _RECENT_FILE, _RECENT_TABLE) as database:
            database.execute("INSERT OR REPLACE INTO recent VALUES (?, ?, ?, ?, ?)", row)
            latest = "SELECT fingerprint FROM recent ORDER BY opened DESC LIMIT ?"
            database.execute(f"DELETE FROM recent WHERE fingerprint NOT IN ({latest})", [_RECENT_SLIDES])

    def forget(self, fingerprint: str) -> None:
        with self._database(self.folder / _RECENT_FILE, _RECENT_TABLE) as database:
            for path in self.folder.glob(f"{fingerprint}.*"):
                path.unlink(missing_ok=True)
            database.execute("DELETE FROM recent WHERE fingerprint = ?", [fingerprint])
        self._slides.pop(fingerprint, None)

    def _path(self, fingerprint: str) -> Path:
        return self.folder / f"{fingerprint}.sqlite"

    def _read(self, slide: Slide) -> tuple[Work, int]:
        """Also how many rows cannot be read. They stay in the file."""
        try:
            with self._database(self._path(slide.fingerprint), _WORK_TABLE) as database:
                rows = database.execute("SELECT field, key, value FROM work ORDER BY rowid").fetchall()
        except Error as error:
            raise Error(
                f"Your earlier work on {slide.name} cannot be read, until you choose it again. {error}"
            ) from error
        fields: dict[str, Any] = {}
        unreadable = 0
        for name, key, content in rows:
            try:
                value = _adapter(name).validate_json(content)
            except (KeyError, ValidationError):
                unreadable += 1
                continue
            if _has_entries(name):
                fields.setdefault(name, {})[key] = value
            else:
                fields[name] = value
        return Work(**fields), unreadable

    def _write(self, path: Path, known: _SlideWork) -> None:
        if known.latest is known.saved:
            return
        saved = known.saved if _exists(path) else Work()  # another window may have forgotten the slide
        changes = [change for name in _FIELD_TYPES for change in _changed_rows(name, saved, known.latest)]
        if not changes:
            return
        with self._database(path, _WORK_TABLE) as database:
            for row, value, is_new in changes:
                if value is None:
                    if row not in known.shared_rows:
                        database.execute("DELETE FROM work WHERE field = ? AND key = ?", row)
                    continue
                if is_new and database.execute("SELECT 1 FROM work WHERE field = ? AND key = ?", row).fetchone():
                    known.shared_rows.add(row)
                content = _adapter(row[0]).dump_json(value)
                upsert = (
                    "INSERT INTO work VALUES (?, ?, ?) ON CONFLICT (field, key) DO UPDATE SET value = excluded.value"
                )
                database.execute(upsert, [*row, content])

    @contextmanager
    def _database(self, path: Path, table: str) -> Iterator[sqlite3.Connection]:
        """One transaction, on a file that only the user can read."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.folder.stat().st_mode & 0o077:
                self.folder.chmod(0o700)
            path.touch(mode=0o600)
            with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_S)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > _FORMAT_VERSION:
                    raise Error(f"{path} is from a newer release: upgrade napari-ttt.")
                if version == 0:
                    database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                    database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Error(
                f"{self.folder} cannot be used ({cause}): make room or allow writing there, or use Export."
            ) from error
        except sqlite3.DatabaseError as error:
            raise Error(self._set_aside(path)) from error

    def _set_aside(self, path: Path) -> str:
        """All that this window knows of that slide goes into the next file."""
        aside = unused_path(self.folder, f"{path.name}.damaged")
        with suppress(OSError):
            path.rename(aside)
        if path.stem in self._slides:
            self._slides[path.stem].saved = Work()
        return f"{path} is damaged, and is kept as {aside.name}."


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  (never raises)


def _has_entries(name: str) -> bool:
    return get_origin(_FIELD_TYPES[name]) is dict


@cache
def _adapter(name: str) -> TypeAdapter:
    """For one row of the field."""
    return TypeAdapter(get_args(_FIELD_TYPES[name])[1] if _has_entries(name) else _FIELD_TYPES[name])


def _changed_rows(name: str, old: Work, new: Work) -> Iterator[_Change]:
    """Work never changes in place, so an unchanged value is the same object."""
    before = getattr(old, name)
    after = getattr(new, name)
    if before is after or (isinstance(after, ReferenceChoice) and not after.can_be_read):
        return
    if not _has_entries(name):
        yield _Change((name, ""), after)
        return
    yield from (_Change((name, key), None) for key in before.keys() - after.keys())
    for key, value in after.items():
        if before.get(key) is not value:
            yield _Change((name, key), value, is_new=key not in before)
