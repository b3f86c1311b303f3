"""Which device and number format a computation uses."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from napari_ttt.errors import Error

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_gpu_turn, _counting, _flags, _inside = threading.Lock(), threading.Lock(), ExitStack(), list[None]()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    quantises: bool = False  # whether a large class map may be made in int8

    def __str__(self) -> str:
        is_cuda = self.device.type == "cuda"
        return f"{torch.cuda.get_device_name(self.device) if is_cuda else self.device.type.upper()}, {self.precision}"

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that ask an API call for this runtime."""
        return {**self.record, "precision": "auto"} if self.quantises else self.record

    @property
    def record(self) -> dict[str, Any]:
        return {"device": str(self.device), "precision": self.precision}

    def autocast(self) -> torch.autocast:
        """Mixed precision for gradient steps. fp16 gradients would need loss scaling, so bf16 stands in."""
        has_bf16 = self.device.type == "cpu" or (
            self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision != "fp32" and has_bf16)

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """cuDNN otherwise picks kernels that vary between runs, and rounds fp32 to 10 bits."""
        if self.device.type != "cuda":
            yield
            return
        # The flags are the whole process's, so the first thread in sets them and the last one out restores them.
        with _counting:
            if not _inside:
                _flags.enter_context(
                    torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
                )
            _inside.append(None)
        try:
            yield
        finally:
            with _counting:
                _inside.pop()
                if not _inside:
                    _flags.close()

    @property
    def turn(self) -> AbstractContextManager:
        """Workers read side by side but use a GPU in turn, which bounds its memory."""
        return nullcontext() if self.device.type == "cpu" else _gpu_turn


def choose_runtime(device: str | None = None, precision: str | None = None) -> Runtime:
    """None or "auto" takes the fastest device, and reduced precision where its hardware has it."""
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available = ["mps", *available]
    if torch.cuda.is_available():
        available = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), *available]
    name = available[0] if device in (None, "auto") else str(device).lower()
    if name not in available:
        raise Error(f"The device {device!r} is not available here: choose from {', '.join(available)}.")
    chosen = torch.device(name)
    if precision is None or precision == "auto":
        return Runtime(chosen, _fastest_precision(chosen), chosen.type == "cpu" and torch.cpu._is_vnni_supported())
    if precision not in PRECISIONS:
        raise Error(f"There is no precision {precision!r}: choose from auto, {', '.join(PRECISIONS)}.")
    return Runtime(chosen, precision)


def _fastest_precision(device: torch.device) -> str:
    if device.type != "cpu":
        return "fp16"  # as fast as bf16 on a GPU, with three more bits
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
