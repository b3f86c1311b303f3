"""The loop of the gradient methods. Its memory depends on the batch size, and never on the region."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from napari_ttt.adaptation.method import Target
from napari_ttt.errors import Error
from napari_ttt.progress import ProgressUpdate
from napari_ttt.tasks.tensors import to_device_of

_MAX_POOL = 1024
_GPU_STEPS_AT_ONCE = 16
Steps = Annotated[int, Field(ge=1, le=10_000, description="gradient steps")]
StepSize = Annotated[float, Field(gt=0, le=10, description="the optimiser's learning rate")]
BatchSize = Annotated[int, Field(ge=2, le=_MAX_POOL, description="patches a step")]


def draw_pool(target: Target, wanted: int) -> Tensor:
    pool = target.sample(min(_MAX_POOL, wanted))
    if len(pool) < 2:
        raise Error("This method compares patches and the region has only one: choose a larger region.")
    return pool


def descend(
    target: Target,
    pool: Tensor,
    loss_of: Callable[[Tensor, Generator], Tensor],
    optimiser: torch.optim.Optimizer,
    steps: int,
    batch_size: int,
) -> tuple[float, ...]:
    """The loss before each step and after the last, each on a fresh batch."""
    random = np.random.default_rng(target.seed)
    losses: list[float] = []
    unread = []
    for step in range(steps + 1):
        batch = pool[to_device_of(pool, random.permutation(len(pool))[:batch_size])]
        with torch.set_grad_enabled(step < steps), target.runtime.repeatable():
            with target.runtime.autocast():
                loss = loss_of(batch, random)
            if step < steps:
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
        unread.append(loss.detach())
        if pool.is_cpu or step == steps or len(unread) == _GPU_STEPS_AT_ONCE:  # reading a loss waits for the GPU
            for value in torch.stack(unread).tolist():
                if not np.isfinite(value):
                    raise Error(f"The loss diverged at step {len(losses)}: use a smaller step size.")
                target.progress(ProgressUpdate("Adapting", len(losses), steps, value))
                losses.append(value)
            unread.clear()
    return tuple(losses)


def describe_descent(losses: tuple[float, ...], pool: Tensor, loss_name: str) -> str:
    steps = "one step" if len(losses) == 2 else f"{len(losses) - 1} steps"
    return f"Took {steps} on {len(pool)} patches; the {loss_name} went from {losses[0]:.2f} to {losses[-1]:.2f}."
