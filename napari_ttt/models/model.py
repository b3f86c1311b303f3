"""A patch classifier with all that is needed to run it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from napari_ttt.errors import Error
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.network import Network
from napari_ttt.models.pixelcnn import PixelCNN
from napari_ttt.models.reference import Reference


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


@dataclass(frozen=True, eq=False)
class Model:
    """Never changed once made: adapting and speeding up both work on copies of the network."""

    name: str
    config: ModelConfig = field(repr=False)
    network: Network = field(repr=False)
    profile: Reference | None = field(default=None, repr=False)
    report: Report | None = None
    pixelcnn: PixelCNN | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)  # on what was chosen while loading it; never saved

    @property
    def classes(self) -> list[str]:
        return list(self.config.class_names)

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the configuration and the weights."""
        digest = hashlib.sha256(self.config.model_dump_json().encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()

    @cached_property
    def profile_fingerprint(self) -> str:
        """Of the profile and the PixelCNN, which change no map of the model as it is."""
        arrays = [self.profile.colours, self.profile.strata, self.profile.optical_densities] if self.profile else []
        arrays += [self.pixelcnn.source] if self.pixelcnn else []
        return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()

    def require_profile(self, purpose: str) -> Reference:
        if self.profile is None:
            raise Error(
                f"{purpose} needs a profile of the training data and {self.name} has none: "
                "make one with napari-ttt profile."
            )
        return self.profile

    def require_pixelcnn(self) -> PixelCNN:
        if self.pixelcnn is None:
            raise Error(f"{self.name} has no PixelCNN: add one with napari-ttt profile --pixelcnn-steps 4000.")
        return self.pixelcnn
