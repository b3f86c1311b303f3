"""What a network gives for some patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_ttt.data.reading import require_intact
from napari_ttt.models.reference import strata_of


class Outputs(NamedTuple):
    probabilities: np.ndarray
    features: dict[str, np.ndarray]  # per-filter spatial means, (n, filters), by layer
    blank_levels: np.ndarray  # (n,); like the features, empty where no layer was asked for
    indices: np.ndarray = np.empty(0, int)  # of the patches, once chunks are joined. Damaged ones are not among them
    cells: np.ndarray | None = None  # (n, cells, classes), where a layout was given

    @property
    def by_cell(self) -> np.ndarray:
        return self.probabilities[:, None] if self.cells is None else self.cells

    @property
    def strata(self) -> np.ndarray:
        return strata_of(self.probabilities.argmax(1), self.blank_levels)

    def take(self, rows: np.ndarray) -> "Outputs":
        features = {layer: values[rows] for layer, values in self.features.items()}
        return Outputs(self.probabilities[rows], features, self.blank_levels[rows])


def in_order(parts: Sequence[tuple[np.ndarray, Outputs]]) -> Outputs:
    """Join outputs by their patches' indices."""
    require_intact(len(parts))
    chunks, outputs = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(chunks))
    layers = outputs[0].features
    return Outputs(
        np.concatenate([part.probabilities for part in outputs])[order],
        {layer: np.concatenate([part.features[layer] for part in outputs])[order] for layer in layers},
        np.concatenate([part.blank_levels for part in outputs])[order if layers else slice(0)],
        np.concatenate(chunks)[order],
        None if outputs[0].cells is None else np.concatenate([part.by_cell for part in outputs])[order],
    )
