"""Learning-rate schedules, as functions of the step so that a resumed run needs no state."""

import math

import torch

_WARM_UP_SHARE = 0.05
_HALVING_STEPS = 5000


def set_rate(optimiser: torch.optim.Optimizer, schedule: str, done: int, steps: int) -> None:
    factors = {
        "cosine": min(1, 0.01 + done / steps / _WARM_UP_SHARE) * (1 + math.cos(math.pi * done / steps)) / 2,
        "halving": 0.5 ** (done // _HALVING_STEPS),
        "constant": 1,
    }
    for group in optimiser.param_groups:
        group["lr"] = group.setdefault("peak", group["lr"]) * factors[schedule]
