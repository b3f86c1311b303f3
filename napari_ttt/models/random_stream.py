"""Borrowing torch's random stream, which all threads share, without moving it for the caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.RLock()


@contextmanager
def own_random_stream(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Threads take turns, or one that builds layers would change another's seeded draws."""
    gpus = [device] if device and device.type == "cuda" else []
    with _turn, torch.random.fork_rng(devices=gpus):
        if seed is not None and device is not None:
            torch.manual_seed(seed)
        elif seed is not None:
            torch.default_generator.manual_seed(seed)
        yield
