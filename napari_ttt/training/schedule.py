"""The learning-rate schedule: a short warm-up, then a cosine."""

import math

import torch

_WARM_UP_SHARE = 0.05


def warm_cosine(optimiser: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    def factor(step: int) -> float:
        return min(1, 0.01 + step / steps / _WARM_UP_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2

    return torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
