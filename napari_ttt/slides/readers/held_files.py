"""A slide's files, held open so that they stay the same whatever becomes of their names."""

import hashlib
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import tifffile

_WHOLLY_HASHED_BYTES = 128 * 2**20
_BLOCK_BYTES = 2**20
_SAMPLE_COUNT = 4096
_SAMPLE_BYTES = 4096  # a page, which is the least that a disk gives
_DESCRIPTORS = Path("/proc/self/fd")


def _leave_room_for_more(open_count: int) -> None:
    """A model is trained on many open slides, and a shell's usual limit is 256 or 1,024 files."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 2 * open_count:
        with suppress(ValueError, OSError):  # the system has a ceiling of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * soft, hard) if hard > 0 else 2 * soft, hard))


class HeldFile:
    """Safe to read from several threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stream = path.open("rb", buffering=0)
        weakref.finalize(self, self._stream.close)
        _leave_room_for_more(self._stream.fileno())
        self._lock = threading.Lock()
        # Where the system has one, a path that follows the open file. It serves libraries that reopen by name.
        self.lasting_path = _DESCRIPTORS / str(self._stream.fileno()) if _DESCRIPTORS.is_dir() else path.absolute()
        self.opened_as = os.fstat(self._stream.fileno())
        self.size = self.opened_as.st_size

    def read(self, offset: int, count: int) -> bytes:
        """Fewer bytes where the file ends."""
        with self._lock:
            self._stream.seek(offset)
            return self._stream.read(max(0, min(count, self.size - offset)))

    def as_tiff(self) -> tifffile.TiffFile:
        """For its tags, before any thread reads pixels. OME-XML is left alone, since tifffile opens files by name."""
        self._stream.seek(0)
        return tifffile.TiffFile(self._stream, name=self.path.name, is_ome=False)

    def stamp(self) -> tuple[int, int]:
        """What a write changes, and a rename does not."""
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns

    def digest(self, count: int, step: int) -> bytes:
        """Of `count` bytes in every `step`, and of the file's size and end."""
        starts = [*range(0, self.size, step), max(0, self.size - _SAMPLE_BYTES)]
        if count < step and hasattr(os, "posix_fadvise"):
            for start in starts:  # asked for together, scattered samples come several times sooner
                os.posix_fadvise(self._stream.fileno(), start, count, os.POSIX_FADV_WILLNEED)
        digest = hashlib.sha256(str(self.size).encode())
        for start in starts:
            digest.update(self.read(start, count))
        return digest.digest()


class HeldFiles:
    """The files of one slide, with the one that names the others first."""

    def __init__(self, files: Sequence[HeldFile]) -> None:
        self.files = files
        self._stamps = [(file.size, file.opened_as.st_mtime_ns) for file in files]
        self._is_unchanged = True
        self.fingerprint = self._digest()

    def _digest(self) -> str:
        """Of every byte of a modest slide, and of evenly spread samples of a larger one. Names do not count."""
        total = sum(file.size for file in self.files)
        digests = []
        for file in self.files:
            if total <= _WHOLLY_HASHED_BYTES or file.size <= _BLOCK_BYTES:
                digests.append(file.digest(_BLOCK_BYTES, _BLOCK_BYTES))
            else:
                digests.append(file.digest(_SAMPLE_BYTES, total // _SAMPLE_COUNT // _SAMPLE_BYTES * _SAMPLE_BYTES))
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()

    def are_unchanged(self) -> bool:
        stamps = [file.stamp() for file in self.files]
        if stamps != self._stamps:
            # A backup or a sync may have set the time and nothing else.
            has_same_sizes = [size for size, _ in stamps] == [file.size for file in self.files]
            self._is_unchanged = has_same_sizes and self._digest() == self.fingerprint
            self._stamps = stamps
        return self._is_unchanged

    def are_at_lasting_paths(self) -> bool:
        """Where the system has no path that follows an open file, a rename takes it away."""
        if self.files[0].lasting_path.parent == _DESCRIPTORS:
            return True
        try:
            return all(os.path.samestat(file.lasting_path.stat(), file.opened_as) for file in self.files)
        except OSError:
            return False

    @cached_property
    def lasting_path(self) -> Path:
        """Of the first file, under its own name and with the others in their places around it."""
        first = self.files[0]
        if first.lasting_path.parent != _DESCRIPTORS:
            return first.lasting_path
        folder = Path(tempfile.mkdtemp(prefix="napari-ttt-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for file in self.files:
            link = folder / file.path.relative_to(first.path.parent)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(file.lasting_path)
        return folder / first.path.name
