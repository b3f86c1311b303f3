"""Dense weight averaging over the valley of the validation loss (SWAD; Cha et al. 2021)."""

import torch
from torch import Tensor

_CONVERGE, _REACH_BACK, _PATIENCE = 3, 3, 6  # in validations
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
        """The last segment, where the loss never settled."""
        return self._waiting[-1][1] if self._sum is None else self._sum / self.segments

    def add_step(self, weights: Tensor) -> None:
        self._step_sum = weights.clone() if self._step_sum is None else self._step_sum.add_(weights)
        self._steps += 1

    def end_segment(self, loss: float) -> None:
        assert self._step_sum is not None
        self._waiting.append((loss, (self._step_sum / self._steps).cpu()))
        self._step_sum, self._steps = None, 0
        if self._threshold is None:
            self._look_for_the_valley()
        if self._threshold is not None:
            # A run above the threshold counts only once the loss comes back under it.
            end = max(
                (place + 1 for place, (each, _) in enumerate(self._waiting) if each <= self._threshold), default=0
            )
            for _, weights in self._waiting[:end]:
                self._sum, self.segments = weights if self._sum is None else self._sum + weights, self.segments + 1
            del self._waiting[:end]

    def state_dict(self) -> dict[str, Tensor]:
        """Between segments."""
        state = {f"waiting.{place}": weights for place, (_, weights) in enumerate(self._waiting)}
        numbers = [
            self.segments,
            torch.nan if self._threshold is None else self._threshold,
            *(loss for loss, _ in self._waiting),
        ]
        return {
            **state,
            "numbers": torch.tensor(numbers, dtype=torch.float64),
            **({} if self._sum is None else {"sum": self._sum}),
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        segments, threshold, *losses = state["numbers"].tolist()
        self.segments, self._sum = int(segments), state.get("sum")
        self._threshold = threshold if self.segments else None
        self._waiting = [(loss, state[f"waiting.{place}"]) for place, loss in enumerate(losses)]

    def _look_for_the_valley(self) -> None:
        del self._waiting[: -_CONVERGE - _REACH_BACK]
        losses = [loss for loss, _ in self._waiting]
        if len(losses) >= _CONVERGE and losses[-_CONVERGE] == min(losses[-_CONVERGE:]):
            self._threshold = threshold = _TOLERANCE * sum(losses[-_CONVERGE:]) / _CONVERGE
            earlier = enumerate(losses[:-_CONVERGE])
            del self._waiting[: max((place + 1 for place, loss in earlier if loss > threshold), default=0)]
