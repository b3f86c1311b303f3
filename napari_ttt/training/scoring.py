"""Scoring a model on labelled data: a classifier by patch, and a segmenter by area."""

from dataclasses import dataclass, field

import numpy as np

from napari_ttt import metrics
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.masked import class_shares
from napari_ttt.data.patches import Layout, Patches
from napari_ttt.data.reading import map_chunks, require_intact
from napari_ttt.data.shape import shape_of
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime, reading_device
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate, silent

_CELL_PX = 2


@dataclass(frozen=True, eq=False)
class Score:
    """A model's results on one set of labelled data. A class that the set lacks has no recall and no F1."""

    classes: tuple[str, ...]
    patch_count: int
    confusion: np.ndarray = field(repr=False)  # (true, predicted): of patches, or of a segmenter's area

    def __str__(self) -> str:
        return (
            f"balanced accuracy {self.balanced_accuracy:.1%} on {self.patch_count:,} patches, "
            f"mean F1 {self.mean_f1:.3f}"
        )

    @property
    def recalls(self) -> dict[str, float]:
        return self._of_present_classes(metrics.recalls(self.confusion))

    @property
    def f1s(self) -> dict[str, float]:
        return self._of_present_classes(metrics.f1_scores(self.confusion))

    @property
    def accuracy(self) -> float:
        return float(metrics.accuracy(self.confusion))

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(list(self.recalls.values())))

    @property
    def mean_f1(self) -> float:
        return float(np.mean(list(self.f1s.values())))

    def _of_present_classes(self, values: np.ndarray) -> dict[str, float]:
        return {self.classes[label]: float(values[label]) for label in np.flatnonzero(self.confusion.any(1))}


@explaining_out_of_memory()
def score(model: Model, data: Dataset, runtime: Runtime, progress: Progress = silent) -> Score:
    classes = tuple(model.classes)
    if data.masks is not None:
        return Score(classes, len(data), area_confusions(model, data.patches, data.masks, runtime, progress).sum(0))
    outputs = engine_for(model.network, runtime).classify(data.patches, progress=progress)
    confusion = metrics.confusion_matrix(data.labels[outputs.indices], outputs.probabilities.argmax(1), len(classes))
    return Score(classes, len(outputs.indices), confusion)


def area_confusions(
    model: Model, patches: Patches, masks: Patches, runtime: Runtime, progress: Progress = silent
) -> np.ndarray:
    """Give (n, true class, predicted class), as shares of each patch's middle. A damaged patch has zeros."""
    shape = shape_of(model.config)
    class_count = len(model.classes)
    layout = Layout(shape.labelled_pixels, max(1, shape.labelled_pixels // _CELL_PX))
    engine = engine_for(model.network, runtime)
    chunks = patches.chunks(engine.chunk_size_for(patches))
    device = reading_device(runtime.device)
    confusions = np.zeros((len(patches), class_count, class_count))
    done = 0
    for indices, outputs in map_chunks(lambda pixels: engine.run(pixels, layout=layout), patches, chunks, device):
        true = class_shares(masks.subset(indices), class_count, shape.middle, layout.cells)
        predicted = np.eye(class_count)[outputs.by_cell.argmax(2)]
        confusions[indices] = true.swapaxes(1, 2) @ predicted / layout.cells**2
        done += len(indices)
        progress(ProgressUpdate("Scoring", done, len(patches)))
    require_intact(done)
    return confusions
