"""What results remember of their model, so that they can outlive it."""

from dataclasses import dataclass, field
from typing import Self

from napari_ttt.models.config import ModelConfig
from napari_ttt.models.model import Model
from napari_ttt.records import FORMAT_VERSION, Record, software_versions


@dataclass(frozen=True)
class ModelIdentity:
    """Two are equal where their models have the same content, whatever their names."""

    fingerprint: str
    profile_fingerprint: str
    name: str = field(compare=False)
    config: ModelConfig = field(compare=False, repr=False)

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.fingerprint, model.profile_fingerprint, model.name, model.config)

    @property
    def classes(self) -> list[str]:
        return list(self.config.class_names)

    @property
    def record(self) -> Record:
        return {
            "name": self.name,
            "sha256": self.fingerprint,
            "profile_sha256": self.profile_fingerprint,
            "classes": self.classes,
            "adapted_by": self.config.adapted_by,
            "config": self.config.model_dump(mode="json"),
        }


def describe_model(model: Model) -> Record:
    """The start of a result's record."""
    return {"format_version": FORMAT_VERSION, "versions": software_versions(), "model": ModelIdentity.of(model).record}
