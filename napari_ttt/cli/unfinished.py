"""The folder in which a training run keeps its checkpoint."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.training.checkpoint import CHECKPOINT_FILE


@contextmanager
def unfinished(out: Path, picture: str, *folders: str) -> Iterator[Path]:
    """The run also writes this picture and these folders there. All are removed when the block succeeds."""
    work = out.resolve().with_name(f"{out.resolve().name}.unfinished")
    if work.exists() and {path.name for path in work.glob("[!.]*")} - {CHECKPOINT_FILE, picture, *folders}:
        raise Error(f"{work} is where checkpoints go, and holds other files: move it, or choose another --out.")
    note = "Going on from the checkpoint" if (work / CHECKPOINT_FILE).exists() else f"Checkpoints and {picture} go"
    print(f"{note} in {work}", file=sys.stderr)
    yield work
    for name in (CHECKPOINT_FILE, picture):
        (work / name).unlink(missing_ok=True)
    for name in folders:
        shutil.rmtree(work / name, ignore_errors=True)
    with suppress(OSError):  # whatever else has been put there stays
        work.rmdir()
