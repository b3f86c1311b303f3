"""The folder in which a training run keeps its checkpoint."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.files import claimed, clear_dead_drafts, require_vacant
from napari_ttt.training.checkpoint import CHECKPOINT_FILE


@contextmanager
def training_into(out: Path) -> Iterator[None]:
    """A second run would take the first one's checkpoint for its own, or write over it."""

    def refuse() -> None:
        raise Error(f"Another run is training into {out}: wait for it to end, or choose another --out.")

    with claimed(out.resolve(), refuse):
        yield


@contextmanager
def unfinished(out: Path, picture: str, *folders: str) -> Iterator[Path]:
    """The run also writes this picture and these folders there. All are removed when the block succeeds."""
    work = out.resolve().with_name(f"{out.resolve().name}.unfinished")
    with training_into(out):
        require_vacant(out)  # another run may have ended while this one read its data
        if work.exists() and {path.name for path in work.glob("[!.]*")} - {CHECKPOINT_FILE, picture, *folders}:
            raise Error(f"{work} is where checkpoints go, and holds other files: move it, or choose another --out.")
        clear_dead_drafts(work)
        is_resumed = (work / CHECKPOINT_FILE).exists()
        note = "Going on from the checkpoint" if is_resumed else f"Checkpoints and {picture} go"
        print(f"{note} in {work}", file=sys.stderr)
        yield work
        for name in (CHECKPOINT_FILE, picture):
            (work / name).unlink(missing_ok=True)
        for name in folders:
            shutil.rmtree(work / name, ignore_errors=True)
        with suppress(OSError):  # whatever else has been put there stays
            work.rmdir()
