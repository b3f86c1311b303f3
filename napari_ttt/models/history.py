"""What has been done to a model since it was trained or imported."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Report:
    """What an adaptation did, or why it declined."""

    method: str
    settings: dict[str, Any]
    seed: int
    summary: str
    declined: bool = False
    losses: tuple[float, ...] = ()

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class AdaptationStep:
    """One call of `adapt`. It is saved with the model, so its report names none of the user's files."""

    report: Report
    slide_count: int
    kind: Literal["adaptation"] = "adaptation"


@dataclass(frozen=True)
class ProfilingStep:
    """One call of `profile`."""

    patch_count: int
    has_labels: bool  # otherwise the model's own predictions stood in for them
    kind: Literal["profiling"] = "profiling"

    def __str__(self) -> str:
        return f"Profiled {self.patch_count:,} patches, with {'labelled' if self.has_labels else 'predicted'} classes."


History = tuple[AdaptationStep | ProfilingStep, ...]


def reports_in(history: History) -> list[Report]:
    return [step.report for step in history if isinstance(step, AdaptationStep)]
