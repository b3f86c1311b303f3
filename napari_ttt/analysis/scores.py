"""The scores that every patch can be given.

To add one, define it here and list it in SCORES. The viewer's map list, legend and read-out, and saving and
loading, all follow from that.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from napari_ttt.data.patches import Patches
from napari_ttt.inference.outputs import Outputs
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import Reference
from napari_ttt.shift.crops import CropScorer
from napari_ttt.shift.likelihood import LIKELIHOOD_COLUMN, recoloured_for, with_reference
from napari_ttt.shift.maps import SHIFT_COLUMN, Novelty, require_enough_to_map
from napari_ttt.shift.reference import profile_reference


class Look(NamedTuple):
    """How a score's map is drawn."""

    caption: str
    low: float  # the two ends of the ramp
    high: float
    faint_up_to: float = -np.inf


class Score(ABC):
    """A reference of None stands for the model's profile."""

    column: ClassVar[str]  # in a map, and in its table
    title: ClassVar[str]
    unit: ClassVar[str] = ""
    depends_on_reference: ClassVar[bool] = False
    comes_with_class_map: ClassVar[bool] = False

    def require(self, model: Model, reference: Reference | None) -> None:  # noqa: B027
        """Raise an Error where it cannot be computed."""

    @abstractmethod
    def look(self, model: Model, reference_name: str, reference: Reference | None) -> Look: ...


class OutputScore(Score):
    """Computed from the model's probabilities or features, and so in the pass that makes the class map."""

    comes_with_class_map = True

    @abstractmethod
    def scorer(self, model: Model, reference: Reference | None) -> Callable[[Outputs], np.ndarray]: ...


class PixelScore(Score):
    """Computed in a pass of its own, once it is asked for."""

    @abstractmethod
    def stream(
        self, model: Model, patches: Patches, runtime: Runtime, order: Callable[[list], Iterator]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]: ...


class ShiftScore(OutputScore):
    column = SHIFT_COLUMN
    title = "Shift"
    unit = "× the usual limit"
    depends_on_reference = True

    def require(self, model: Model, reference: Reference | None) -> None:
        require_enough_to_map(reference or profile_reference(model))

    def look(self, model: Model, reference_name: str, reference: Reference | None) -> Look:
        return Look(f"Shift from {reference_name}. Faint patches are like it.", low=0.5, high=3.5, faint_up_to=1)

    def scorer(self, model: Model, reference: Reference | None) -> Callable[[Outputs], np.ndarray]:
        novelty = Novelty(reference or profile_reference(model), model.network)
        return lambda outputs: novelty(outputs.features)


class LikelihoodScore(PixelScore):
    column = LIKELIHOOD_COLUMN
    title = "PixelCNN likelihood"
    unit = " nats a sub-pixel"

    def require(self, model: Model, reference: Reference | None) -> None:
        model.require_pixelcnn()

    def look(self, model: Model, reference_name: str, reference: Reference | None) -> Look:
        low, high = np.quantile(with_reference(model.require_pixelcnn(), reference).source, [0.01, 0.99])
        source = reference or model.profile
        name = source.name if source else "its source"
        return Look(f"PixelCNN log-likelihood, over the range of {name}", low - 0.01, high + 0.01)

    def stream(
        self, model: Model, patches: Patches, runtime: Runtime, order: Callable[[list], Iterator]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return CropScorer(model.require_pixelcnn().network, runtime).stream(recoloured_for(model, patches), order)


SCORES: dict[str, Score] = {score.column: score for score in (ShiftScore(), LikelihoodScore())}
