"""Dense weight averaging over the valley of the validation loss (SWAD; Cha et al. 2021)."""

import torch
from torch import Tensor

# These three count validations.
_CONVERGE = 3
_REACH_BACK = 3
_PATIENCE = 6
_TOLERANCE = 1.3


class Swad:
    """A segment is the mean of the weights over the steps between two validations."""

    def __init__(self) -> None:
        self._step_sum: Tensor | None = None
        self._steps = 0
        self._waiting: list[tuple[float, Tensor]] = []  # segments, with their losses, that may yet be averaged
        self._sum: Tensor | None = None
        self.segments = 0
        self._threshold: float | None = None

    @property
    def has_left_the_valley(self) -> bool:
        return self._threshold is not None and len(self._waiting) >= _PATIENCE

    @property
    def average(self) -> Tensor:
        """The mean of the valley's segments, or the last segment where the loss never settled."""
        return self._waiting[-1][1] if self._sum is None else self._sum / self.segments

    def add_step(self, weights: Tensor) -> None:
        self._step_sum = weights.clone() if self._step_sum is None else self._step_sum.add_(weights)
        self._steps += 1

    def end_segment(self, loss: float) -> None:
        assert self._step_sum is not None
        self._waiting.append((loss, (self._step_sum / self._steps).cpu()))
        self._step_sum = None
        self._steps = 0
        if self._threshold is None:
            self._look_for_the_valley()
        if self._threshold is not None:
            # A run above the threshold counts only once the loss comes back under it.
            under = [index for index, (each, _) in enumerate(self._waiting) if each <= self._threshold]
            end = max(under, default=-1) + 1
            for _, weights in self._waiting[:end]:
                self._sum = weights if self._sum is None else self._sum + weights
                self.segments += 1
            del self._waiting[:end]

    def state_dict(self) -> dict[str, Tensor]:
        """It is complete only between two segments."""
        state = {f"waiting.{index}": weights for index, (_, weights) in enumerate(self._waiting)}
        numbers = [
            self.segments,
            torch.nan if self._threshold is None else self._threshold,
            *(loss for loss, _ in self._waiting),
        ]
        state["numbers"] = torch.tensor(numbers, dtype=torch.float64)
        if self._sum is not None:
            state["sum"] = self._sum
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        segments, threshold, *losses = state["numbers"].tolist()
        self.segments = int(segments)
        self._sum = state.get("sum")
        self._threshold = threshold if self.segments else None
        self._waiting = [(loss, state[f"waiting.{index}"]) for index, loss in enumerate(losses)]

    def _look_for_the_valley(self) -> None:
        del self._waiting[: -_CONVERGE - _REACH_BACK]
        losses = [loss for loss, _ in self._waiting]
        if len(losses) >= _CONVERGE and losses[-_CONVERGE] == min(losses[-_CONVERGE:]):
            threshold = _TOLERANCE * sum(losses[-_CONVERGE:]) / _CONVERGE
            above = [index for index, loss in enumerate(losses[:-_CONVERGE]) if loss > threshold]
            del self._waiting[: max(above, default=-1) + 1]
            self._threshold = threshold
