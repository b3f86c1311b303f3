"""How well a segmenter's map overlaps its masks, counted in pixels."""

import numpy as np

from napari_ttt.data.masked import class_shares
from napari_ttt.data.patches import Layout, Patches
from napari_ttt.data.reading import map_chunks, require_intact
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime, reading_device
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate, silent

_CELL_PX = 2


def confusions(
    model: Model, patches: Patches, masks: Patches, runtime: Runtime, progress: Progress = silent
) -> np.ndarray:
    """(n, true class, predicted class): shares of each patch's middle. A patch on a damaged tile has none."""
    config, count = model.config, len(model.classes)
    start, engine = (config.patch_size_pixels - config.labelled_pixels) // 2, engine_for(model.network, runtime)
    layout = Layout(config.labelled_pixels, max(1, config.labelled_pixels // _CELL_PX))
    found, done = np.zeros((len(patches), count, count)), 0
    chunks = patches.chunks(engine.chunk_size_for(patches))
    for indices, outputs in map_chunks(
        lambda pixels: engine.run(pixels, layout=layout), patches, chunks, reading_device(runtime.device)
    ):
        truth = class_shares(masks.subset(indices), count, slice(start, start + layout.middle_px), layout.cells)
        found[indices] = truth.swapaxes(1, 2) @ np.eye(count)[outputs.by_cell.argmax(2)] / layout.cells**2
        progress(ProgressUpdate("Scoring", done := done + len(indices), len(patches)))
    require_intact(done)
    return found
