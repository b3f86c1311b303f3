"""Giving a finished classifier a self-supervised head. Nothing that its predictions use is changed."""

import copy
from dataclasses import replace

import numpy as np
import torch

from napari_ttt.data.fields import Fields
from napari_ttt.data.patches import Patches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate
from napari_ttt.tasks.secondary import secondary_loss
from napari_ttt.training.batches import StratifiedBatches
from napari_ttt.training.schedule import set_rate

_BATCH_SIZE = 32
_LEARNING_RATE = 2e-3


def with_head(model: Model, task: str, patches: Patches, steps: int, runtime: Runtime, progress: Progress) -> Model:
    network, random = copy.deepcopy(model.network), np.random.default_rng(0)
    source = Fields.around(patches) if task == "rsp" else patches
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network.add_head(task)
    network.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    assert network.secondary_head is not None
    optimiser = torch.optim.Adam(network.secondary_head.parameters(), _LEARNING_RATE)
    batches = StratifiedBatches(np.zeros(len(patches)), min(_BATCH_SIZE, len(patches)), seed=0)
    for step, _, pixels in batches.read(source, range(steps), runtime.device):
        set_rate(optimiser, "cosine", step, steps)
        with runtime.repeatable(), runtime.autocast():
            loss = secondary_loss(network, pixels, random)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        progress(ProgressUpdate("Fitting the head", step + 1, steps, loss.item()))
    config = model.config.model_copy(update={"secondary_task": task})
    return replace(model, config=config, network=network.cpu().eval().requires_grad_(False))
