"""Giving a finished classifier a profile, a self-supervised head and a PixelCNN. Its predictions do not change."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np
import torch

from napari_ttt.data.collection import TissueSource, collect, holds_patches
from napari_ttt.data.fields import Fields
from napari_ttt.data.labelled import Dataset, has_labels, read_labelled
from napari_ttt.data.patches import Patches
from napari_ttt.errors import Error, explaining_out_of_memory, option_name
from napari_ttt.files import explaining_unusable_paths
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.inference.tuned_weights import placed_on
from napari_ttt.models.history import ProfilingStep
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.shift.likelihood import referred_to
from napari_ttt.shift.profiling import build_profile
from napari_ttt.slides.cohort_opening import Opening
from napari_ttt.tasks.secondary import secondary_loss
from napari_ttt.training.batches import StratifiedBatches
from napari_ttt.training.pixelcnn import fit_pixelcnn
from napari_ttt.training.schedule import set_rate

_TASKS = ("simclr", "rsp", "none")
_BATCH_SIZE = 32
_LEARNING_RATE = 2e-3


@explaining_out_of_memory()
def profile(
    data: TissueSource,
    model: Model,
    *,
    no_labels: bool = False,
    layers: Sequence[str] = (),
    task: str | None = None,
    steps: int = 200,
    pixelcnn_steps: int = 0,
    mpp: float | None = None,
    missing_mpp: float | None = None,
    scene: int | None = None,
    allow_coarse: bool = False,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> Model:
    """Give a model a profile of its source domain, which the shift's verdict and `auto` need.

    An adapted model keeps its adaptations, and sees this tissue as it would have before them.

    Parameters
    ----------
    data : Slide, (Slide, Region), str, path, or a list of those
        Tissue like the training data. A path is that of a slide, or of a folder or CSV list of slides or patches.
    model : Model
        It is not changed.
    no_labels : bool
        Whether to ignore the labels of a folder or list of patches. The model's predictions stand in for labels.
    layers : list of str
        Further layers, at which the DSM can then be taken.
    task : {"simclr", "rsp", "none"}, optional
        The self-supervised head to fit. By default SimCLR's, unless the model has one.
    steps : int
        The steps of fitting that head.
    pixelcnn_steps : int
        The steps of training a new PixelCNN, usually 4000. With 0, any that the model has is kept.
    mpp, missing_mpp, scene, allow_coarse
        For slides given by path, as in `adapt`.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called with `(stage, done, total, loss)`. Raise from it to cancel.

    Returns
    -------
    Model
        A new model with the same colour transform, encoder and head, and so the same predictions.

    Examples
    --------
    >>> profiled = ttt.profile((slide, region), model)
    >>> print(profiled.history[-1])
    Profiled 9 patches, with predicted classes.
    >>> profiled.encoder is model.encoder
    True
    """
    _check_options(model, task, steps, pixelcnn_steps)
    runtime = choose_runtime(device, precision)
    layers = [layers] if isinstance(layers, str) else list(layers)
    network = model.unadapted().network
    network.also_watching(layers)  # an unknown layer is refused before any work
    opening = Opening(mpp, missing_mpp, scene=scene, allow_coarse=allow_coarse, mpp_option=option_name("mpp"))
    tissue = _read_tissue(data, model, no_labels, opening)

    if task is None:
        task = "none" if model.config.secondary_task else "simclr"
    if task != "none":
        model = _with_secondary_head(model, task, _fit_head(network, task, tissue.patches, steps, runtime, progress))
    reference = build_profile(network, tissue, runtime, progress, layers)
    pixelcnn = model.pixelcnn
    if pixelcnn_steps:
        pixelcnn = fit_pixelcnn(tissue.patches, model.config.spacing_um_px, pixelcnn_steps, runtime, 0, progress)
    elif pixelcnn:
        pixelcnn = referred_to(tissue.patches, pixelcnn, runtime, progress)
    step = ProfilingStep(len(reference), tissue.has_labels)
    return replace(model, profile=reference, pixelcnn=pixelcnn, history=(*model.history, step))


def _check_options(model: object, task: str | None, steps: object, pixelcnn_steps: object) -> None:
    if not isinstance(model, Model):
        raise Error(f"The model cannot be a {type(model).__name__}: pass load_model(name).")
    if task is not None and task not in _TASKS:
        raise Error(f"There is no task {task!r}: choose from {', '.join(_TASKS)}.")
    for keyword, value, least in (("steps", steps, 1), ("pixelcnn_steps", pixelcnn_steps, 0)):
        if not isinstance(value, Integral) or int(value) < least:
            raise Error(f"{option_name(keyword)} cannot be {value!r}: give a whole number, {least} or more.")


@explaining_unusable_paths()
def _read_tissue(data: TissueSource, model: Model, no_labels: bool, opening: Opening) -> Dataset:
    """Labels are taken only from a folder or list of patches that is given alone."""
    alone = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if isinstance(alone, str | os.PathLike) and not no_labels:
        path = Path(alone).expanduser()
        if has_labels(path) and holds_patches(path):
            return read_labelled(path, model.classes).fitted_to(model.config)
    return collect(data, model.config, stride=model.config.patch_size_pixels, opening=opening)


def _fit_head(
    source: Network, task: str, patches: Patches, steps: int, runtime: Runtime, progress: Progress
) -> Network:
    """A copy of the network with a new self-supervised head on the CPU, which is all that was trained."""
    network = placed_on(runtime.device, source)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network.add_head(task)
    head = network.secondary_head
    assert head is not None
    optimiser = torch.optim.Adam(head.to(runtime.device).parameters(), _LEARNING_RATE)
    random = np.random.default_rng(0)
    images = Fields.around(patches) if task == "rsp" else patches
    batches = StratifiedBatches(np.zeros(len(patches)), min(_BATCH_SIZE, len(patches)), seed=0)
    for step, _, pixels in batches.read(images, range(steps), runtime.device):
        set_rate(optimiser, "cosine", step, steps)
        with runtime.repeatable(), runtime.autocast():
            loss = secondary_loss(network, pixels, random)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        progress(ProgressUpdate("Fitting the head", step + 1, steps, loss.item()))
    head.cpu().eval().requires_grad_(False)
    return network


def _with_secondary_head(model: Model, task: str, fitted: Network) -> Model:
    network = model.network.reassembled()
    network.projection = fitted.projection
    network.order_head = fitted.order_head
    # The new head belongs to the unadapted model too, so the old one's original weights go.
    original = model.original_weights or {}
    original = {name: tensor for name, tensor in original.items() if name.startswith("encoder.")}
    config = model.config.model_copy(update={"secondary_task": task})
    return replace(model, config=config, network=network, original_weights=original)
