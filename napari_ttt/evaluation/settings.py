"""The settings of an evaluation."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from napari_ttt.data.settings import MaskSettings, OneOrMore, Several, SlideName
from napari_ttt.tasks.shifts import SIMULATED_SHIFTS

AS_IS = "none"
SHIFTS = (AS_IS, *SIMULATED_SHIFTS)
Half = Literal["tune", "report"]


class EvaluationSettings(MaskSettings):
    methods: Several[str] = Field(default=["auto", "adabn", "reinhard"])
    step_sizes: Several[Annotated[float, Field(gt=0)]] = Field(default=[])
    shifts: OneOrMore[str] = Field(default=[AS_IS])
    sizes: OneOrMore[Annotated[int, Field(ge=1)]] = Field(default=[16, 64])
    repeats: int = Field(default=4, ge=2)  # the intervals need two
    slides: OneOrMore[SlideName] | None = None
    half: Half | None = None
    seed: int = Field(default=0, ge=0)

    @field_validator("shifts")
    @classmethod
    def _check_shifts(cls, shifts: list[str]) -> list[str]:
        if not set(shifts) <= set(SHIFTS):
            raise ValueError(f"choose from {', '.join(SHIFTS)}")
        return shifts
