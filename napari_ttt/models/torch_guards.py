"""Keeping torch from crashing a process that has drawn with Mesa, and from hanging one that is forked."""

import importlib
import importlib.util
import os
import sys


def import_triton_safely() -> None:
    """Bind triton to its own LLVM. Mesa makes another LLVM's symbols global, and the mix segfaults."""
    if sys.platform != "linux" or "triton" in sys.modules or importlib.util.find_spec("triton") is None:
        return
    # torch goes first, so that the flag reaches none of its libraries.
    importlib.import_module("torch")
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        importlib.import_module("triton")
    finally:
        sys.setdlopenflags(flags)


def use_one_thread_after_fork() -> None:
    """OpenMP in a forked process waits for ever for its parent's threads. torch's DataLoader avoids it likewise."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_use_one_thread)


def _use_one_thread() -> None:
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
