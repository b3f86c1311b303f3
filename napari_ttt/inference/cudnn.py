"""cuDNN's settings for results that repeat."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import cudnn


class _RepeatableCudnn:
    """The settings are the whole process's, so the first thread in sets them and the last one out restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restoring = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._restoring.enter_context(_repeatable_settings())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._restoring.close()


repeatable_cudnn = _RepeatableCudnn()


@contextmanager
def _repeatable_settings() -> Iterator[None]:
    """`cudnn.flags` would read `allow_tf32`, which raises once any `fp32_precision` has been set."""
    with ExitStack() as restoring:

        def change(owner: Any, name: str, value: object, old: object) -> None:
            setattr(owner, name, value)
            restoring.callback(setattr, owner, name, old)

        for name, value in (("enabled", True), ("benchmark", False), ("deterministic", True)):
            change(cudnn, name, value, getattr(cudnn, name))
        # A switch reads as its parent until it is set, and its default cannot be set back. So the parent goes first.
        change(cudnn, "fp32_precision", "ieee", _own_precision())
        convolutions = cudnn.conv  # type: ignore[attr-defined]
        if convolutions.fp32_precision != "ieee":
            change(convolutions, "fp32_precision", "ieee", convolutions.fp32_precision)
        yield


def _own_precision() -> str:
    """cuDNN's `fp32_precision`, or "none" where it only follows that of all backends."""
    backends: Any = torch.backends
    inherited = backends.fp32_precision
    backends.fp32_precision = "none"
    own = cudnn.fp32_precision
    backends.fp32_precision = inherited
    return own
