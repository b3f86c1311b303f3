"""Which device and number format a computation uses."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from napari_ttt.errors import Error
from napari_ttt.inference.cudnn import repeatable_cudnn

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_gpu_turn = threading.RLock()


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

    def repeatable(self) -> AbstractContextManager:
        """cuDNN otherwise picks kernels that vary between runs, and rounds fp32 to 10 bits."""
        return repeatable_cudnn if self.device.type == "cuda" else nullcontext()

    @property
    def turn(self) -> AbstractContextManager:
        """Workers read side by side but use a GPU in turn, which bounds its memory."""
        return nullcontext() if self.device.type == "cpu" else _gpu_turn

    @property
    def is_thread_safe(self) -> bool:
        """Whether two threads may use the device at once."""
        return reading_device(self.device) == self.device

    @property
    def exclusive(self) -> AbstractContextManager:
        """The turn, where the device is not thread-safe. Its holder must not wait for a worker that needs it."""
        return nullcontext() if self.is_thread_safe else _gpu_turn


def reading_device(device: torch.device) -> torch.device:
    """Where workers put the pixels that they read for `device`. MPS can crash when two threads use it at once."""
    return torch.device("cpu") if device.type == "mps" else device


def cpu_has(instructions: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(instructions))


def choose_runtime(device: str | None = None, precision: str | None = None) -> Runtime:
    """None or "auto" takes CUDA or else the CPU, and reduced precision where its hardware has it."""
    available = ["cpu"]
    if torch.cuda.is_available():
        available = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), *available]
    if torch.backends.mps.is_available():
        available.append("mps")  # never the default, since no result on it has been checked against the CPU's
    name = available[0] if device in (None, "auto") else str(device).lower()
    if name not in available:
        raise Error(f"The device {device!r} is not available here: choose from {', '.join(available)}.")
    chosen = torch.device(name)
    if precision is None or precision == "auto":
        return Runtime(chosen, _fastest_precision(chosen), chosen.type == "cpu" and cpu_has("avx512_vnni"))
    if precision not in PRECISIONS:
        raise Error(f"There is no precision {precision!r}: choose from auto, {', '.join(PRECISIONS)}.")
    return Runtime(chosen, precision)


def _fastest_precision(device: torch.device) -> str:
    if device.type != "cpu":
        return "fp16"  # as fast as bf16 on a GPU, with three more bits
    return "bf16" if cpu_has("avx512_bf16") else "fp32"
