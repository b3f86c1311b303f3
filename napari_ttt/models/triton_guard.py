"""Keeps triton from crashing a process that has already drawn with Mesa."""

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
