"""What a model remembers of its source domain: statistics, and no images."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Profile:
    # Each class's mean and variance at the input of each batch norm: (classes, channels).
    class_means: dict[str, np.ndarray]
    class_variances: dict[str, np.ndarray]
    # Per-filter spatial means of a sample of source patches at each layer: (patches, filters).
    features: dict[str, np.ndarray]
    # Each sampled patch's class, and a number for its slide (all 0 where slides are unknown).
    labels: np.ndarray
    slides: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "labels": self.labels.astype(np.int32),
            "slides": self.slides.astype(np.int32),
            **{f"class_means/{name}": values for name, values in self.class_means.items()},
            **{f"class_variances/{name}": values for name, values in self.class_variances.items()},
            **{f"features/{name}": values.astype(np.float16) for name, values in self.features.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        def group(prefix: str) -> dict[str, np.ndarray]:
            names = (name for name in arrays if name.startswith(prefix))
            return {name.removeprefix(prefix): arrays[name].astype(np.float32) for name in names}

        return cls(
            group("class_means/"),
            group("class_variances/"),
            group("features/"),
            arrays["labels"],
            arrays["slides"],
        )
