"""Training a PixelCNN on unlabelled patches."""

import numpy as np
import torch

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import require_intact
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.pixelcnn import CROP_PX, PixelCNN, PixelCNNNetwork
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.shift.crops import CropScorer
from napari_ttt.tasks.augment import flip, random_crops
from napari_ttt.training.schedule import set_rate

_BATCH_PATCHES = 16
_CROPS_A_PATCH = 2
_LEARNING_RATE = 4e-3
_SOURCE_CROPS = 2048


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
        with runtime.repeatable():
            with runtime.autocast():
                loss = (
                    -network(
                        flip(random_crops(pixels.repeat_interleave(_CROPS_A_PATCH, 0), CROP_PX, random), random)
                    ).mean()
                    / 3
                )
            optimiser.zero_grad()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        progress(ProgressUpdate("Training the PixelCNN", step, steps, loss.item()))
    network.cpu().requires_grad_(False).zero_grad()
    source = patches.subset(patches.sample_indices(_SOURCE_CROPS, seed))
    values = CropScorer(network, runtime).score_intact(source, progress)
    return PixelCNN(spacing_um_px, network, values)
