"""Fetching a model that the user names from Hugging Face."""

import errno
import http.client
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from pathlib import Path
from typing import Any

from napari_ttt.errors import Error
from napari_ttt.progress import Progress, ProgressUpdate
from napari_ttt.zoo import HUB_PREFIX

_WEBSITE = "https://huggingface.co"
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN to a token that may read it"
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
                progress(ProgressUpdate("Downloading the model", int(self.n), int(self.total)))

    name, _, revision = repository.partition("@")
    with explaining_failed_download(repository):
        try:
            folder = snapshot_download(
                name,
                revision=revision or None,
                allow_patterns=files,
                tqdm_class=Reporting,
                local_files_only=_is_offline.get(),
            )
        except (ValueError, RuntimeError) as error:  # a garbled reply, or a failure in the Xet client
            raise _refusal(repository, error) from error
    return Path(folder)


@contextmanager
def explaining_failed_download(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    # HTTPError is the base of all that the hub's HTTP library raises, whichever library that is.
    failures = (errors.HTTPError, errors.HFValidationError, errors.XetDownloadError, errors.EntryNotFoundError)
    try:
        yield
    except (OSError, http.client.HTTPException, *failures) as error:
        raise _refusal(repository.removeprefix(HUB_PREFIX), error) from error


def _refusal(repository: str, error: BaseException) -> Error:
    from huggingface_hub import errors

    start = f"Cannot download {repository} from Hugging Face"
    # The hub wraps a server's answer in "not in the cache".
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    if isinstance(cause, errors.GatedRepoError):
        page = cause.response.url.path.strip("/").removeprefix("api/models/").split("/")[:2]
        return Error(f"{start}, where it is gated: ask for access at {_WEBSITE}/{'/'.join(page)}, then {_LOG_IN}.")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or isinstance(cause, errors.RepositoryNotFoundError):
        return Error(f"{start}: check the name. If it is private or gated, get access from its owner, then {_LOG_IN}.")
    if isinstance(cause, errors.RevisionNotFoundError):
        return Error(f"{start}, where it has no such revision: check what follows the @.")
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return Error(f"{start}, where it has no {cause.response.url.path.rpartition('/')[2]}: choose a timm model.")
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return Error(f"{start} ({cause.strerror}): set HF_HOME to a folder with room, in which you can write.")
    return Error(
        f"{start}: check the name and the network connection, and try again. "
        "Offline, copy it from another machine's Hugging Face cache into this one's."
    )
