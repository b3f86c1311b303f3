"""The settings of an analysis that belong to one model."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Final, Literal

if TYPE_CHECKING:
    from napari_ttt.models.identity import ModelIdentity

ADAPTED: Final = "adapted"


@dataclass(frozen=True)
class Choices:
    centre_px: int | None = None  # None is the model's own
    fill: str = "black"
    versus: "ModelIdentity | Literal['adapted'] | None" = None  # a second model for the sweep
    layer: str | None = None  # at which the DSM is given. None is the last stage


class Part(Enum):
    """Of the answer to a click."""

    CLASSES = auto()
    SHIFT = auto()
    ADAPTATION = auto()
    GALLERY = auto()
    LIKELIHOOD = auto()
    RECOLOURED_LIKELIHOOD = auto()
    FILMSTRIP = auto()
    SWEEP = auto()
    SWINGS = auto()
    RIVAL_SWEEP = auto()
