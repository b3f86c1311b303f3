"""Fetching a model that the user names from Hugging Face."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from napari_ttt.errors import Error
from napari_ttt.progress import Progress, Step

_is_offline: ContextVar[bool] = ContextVar("is_offline", default=False)


@contextmanager
def from_cache_only(is_offline: bool) -> Iterator[None]:
    token = _is_offline.set(is_offline)
    try:
        yield
    finally:
        _is_offline.reset(token)


def download(repository: str, files: list[str], progress: Progress) -> Path:
    """The folder that holds whichever of these files it has. `repository` is owner/name, or owner/name@revision."""
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class Reporting(tqdm):
        def __init__(self, *arguments: Any, name: str | None = None, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **options: Any) -> None:
            if self.unit == "B" and self.total:
                progress(Step("Downloading the model", int(self.n), int(self.total)))

    name, _, revision = repository.partition("@")
    try:
        return Path(
            snapshot_download(
                name,
                revision=revision or None,
                allow_patterns=files,
                tqdm_class=Reporting,
                local_files_only=_is_offline.get(),
            )
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(
            f"Cannot download {repository} from Hugging Face: check the name and the network connection. "
            "Offline, copy its files from another machine and give their folder."
        ) from error
