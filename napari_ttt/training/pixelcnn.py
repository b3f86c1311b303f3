"""Training a PixelCNN on unlabelled patches."""

from typing import Any

import numpy as np
import torch

from napari_ttt.data.collection import TissueSource, collect
from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import require_intact
from napari_ttt.data.settings import OpeningSettings, PathLike, RunSettings, checked_path, require_known
from napari_ttt.data.shape import PatchShape
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.files import new_folder, require_vacant
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.pixelcnn import CROP_PX, PixelCNN, PixelCNNNetwork, write_pixelcnn
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.shift.crops import CropScorer
from napari_ttt.tasks.augment import flip, random_crops
from napari_ttt.training.schedule import set_rate
from napari_ttt.training.settings import PixelCNNSettings

_BATCH_PATCHES = 16
_CROPS_A_PATCH = 2
_LEARNING_RATE = 4e-3
_SOURCE_CROPS = 2048


@explaining_out_of_memory()
def train_pixelcnn(
    data: TissueSource,
    out: PathLike,
    *,
    mpp: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> PixelCNN:
    """Train a PixelCNN on unlabelled tissue, and save it. It gives a likelihood where there is no classifier.

    Parameters
    ----------
    data : path, slide, (slide, region), or a list of these
        Slides, or a folder or CSV list of patches.
    out : path
        The folder to make, which `load_pixelcnn` reads. One that holds anything is refused before the work.
    mpp : float
        The µm per pixel of the patches, or at which to read the slides. It is required.
    device, precision : str, optional
        As in `predict`.
    progress : callable, optional
        It is called after each step. Raise from it to stop.
    **settings
        `steps` (4000) and `seed` (0). For slides that are given by their paths, also `slide_mpp`, `missing_mpp`,
        `scene` and `allow_coarse`.

    Returns
    -------
    PixelCNN
        `measure_likelihood` and `map_likelihood` take it as their model. `.source` holds the log-likelihoods of a
        sample of its own tissue, in nats a sub-pixel.

    Examples
    --------
    >>> pixelcnn = ttt.train_pixelcnn((slide, region), "my-pixelcnn", mpp=2, steps=2)
    >>> ttt.load_pixelcnn("my-pixelcnn").spacing_um_px
    2.0
    """
    require_known("train_pixelcnn", settings, PixelCNNSettings, OpeningSettings)
    recipe = PixelCNNSettings.from_keywords({"mpp": mpp, **settings})
    opening = OpeningSettings.from_keywords(settings).opening
    run = RunSettings.from_keywords({"device": device, "precision": precision, "progress": progress})
    runtime = choose_runtime(run.device, run.precision)
    folder = checked_path("out", out)
    require_vacant(folder)
    tissue = collect(data, PatchShape.of_crops(CROP_PX, recipe.mpp), opening=opening)
    pixelcnn = fit_pixelcnn(tissue.patches, recipe.mpp, recipe.steps, runtime, recipe.seed, run.progress)
    with new_folder(folder) as draft:
        write_pixelcnn(draft, pixelcnn)
    return pixelcnn


def fit_pixelcnn(
    patches: Patches, spacing_um_px: float, steps: int, runtime: Runtime, seed: int = 0, progress: Progress = silent
) -> PixelCNN:
    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = PixelCNNNetwork().to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # A step of the guess's weights moves every prediction by many grey levels.
    slow = list(network.guess.parameters())
    others = [weights for name, weights in network.named_parameters() if not name.startswith("guess.")]
    optimiser = torch.optim.Adam(others, _LEARNING_RATE)
    optimiser.add_param_group({"params": slow, "lr": _LEARNING_RATE / 10})
    for step in range(1, steps + 1):
        set_rate(optimiser, "cosine", step - 1, steps)
        indices, pixels = patches.read_intact(random.integers(len(patches), size=_BATCH_PATCHES), runtime.device)
        require_intact(len(indices))
        assert pixels is not None
        crops = flip(random_crops(pixels.repeat_interleave(_CROPS_A_PATCH, 0), CROP_PX, random), random)
        with runtime.repeatable():
            with runtime.autocast():
                loss = -network(crops).mean() / 3  # in nats a sub-pixel
            optimiser.zero_grad()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        progress(ProgressUpdate("Training the PixelCNN", step, steps, loss.item()))
    network.cpu().requires_grad_(False).zero_grad()
    source = patches.subset(patches.sample_indices(_SOURCE_CROPS, seed))
    values = CropScorer(network, runtime).score_intact(source, progress)
    return PixelCNN(spacing_um_px, network, values)
