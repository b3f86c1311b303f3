"""The log-likelihoods of the crops in the middle of patches."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import backing_off, map_chunks, require_intact
from napari_ttt.inference.runtime import Runtime, reading_device
from napari_ttt.models.pixelcnn import CROP_PX, PixelCNNNetwork
from napari_ttt.progress import Progress, counted, silent

_CPU_BATCH_CROPS = 8
_GPU_BATCH_CROPS = 1024


class CropScorer:
    """A PixelCNN on one device. It always runs in fp32, since rounding would show as a shift of its own."""

    def __init__(self, network: PixelCNNNetwork, runtime: Runtime) -> None:
        with runtime.exclusive:
            self._network = copy.deepcopy(network).to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._runtime = runtime
        self._batch_size = _CPU_BATCH_CROPS if runtime.device.type == "cpu" else _GPU_BATCH_CROPS

    @torch.inference_mode()
    def run(self, pixels: Tensor) -> np.ndarray:
        """(n,): the log-likelihood of each patch's middle crop, in nats a sub-pixel."""
        start = max(0, pixels.shape[-1] - CROP_PX) // 2
        crops = pixels[:, :, start : start + CROP_PX, start : start + CROP_PX]

        def score(rows: np.ndarray) -> np.ndarray:
            with self._runtime.turn, self._runtime.repeatable():
                batches = crops[rows[0] : rows[-1] + 1].to(self._runtime.device).split(self._batch_size)
                return torch.cat([self._network(batch).mean((1, 2)) / 3 for batch in batches]).cpu().numpy()

        return np.concatenate([part for _, part in backing_off(score, np.arange(len(crops)))])

    def stream(
        self, patches: Patches, order: Callable[[list], Iterator] = iter
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        chunks = order(patches.chunks(max(64, self._batch_size)))
        return map_chunks(self.run, patches, chunks, reading_device(self._runtime.device))

    def score_intact(self, patches: Patches, progress: Progress = silent) -> np.ndarray:
        """In the patches' order, without those on damaged tiles."""
        values = np.full(len(patches), np.nan, np.float32)
        for indices, part in counted(self.stream(patches), progress, "Scoring likelihood", len(patches)):
            values[indices] = part
        intact = values[~np.isnan(values)]
        require_intact(len(intact))
        return intact
