"""Translating the tissue to the source's stain, and leaving the model as it is: MDS1 (Gadermayr et al. 2019)."""

from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_serializer

from napari_ttt.adaptation.method import Method, Outcome, Target
from napari_ttt.errors import Error
from napari_ttt.models.translator import load_translator


class StainTranslation(Method):
    """Puts a trained stain translator in front of the model. Its tissue can look right and still be shifted."""

    name: ClassVar[str] = "cyclegan"
    translator: Path = Field(Path(), description="a folder that napari-ttt cyclegan made")

    @property
    def looks_at_slide(self) -> bool:
        return True

    @field_serializer("translator")
    def _without_its_path(self, folder: Path) -> str:
        with suppress(Error):  # which `run` raises
            translator = load_translator(folder)
            return f"{translator.name} (SHA-256 {translator.fingerprint[:12]})"
        return folder.name

    def public_settings(self) -> dict[str, Any]:
        return {"translator": f"SHA-256 {load_translator(self.translator).fingerprint[:12]}"}

    def run(self, target: Target) -> Outcome:
        if self.translator == Path():
            raise Error("cyclegan needs a translator: train one with napari-ttt cyclegan, and give its folder.")
        target.require_no_colour_transform(self.name)
        translator = load_translator(self.translator)
        model = target.model
        colours = model.profile.colours if model.profile else None
        translator.require_fit(model.config.spacing_um_px, colours, f"{model.name}'s training data")
        network = model.network.with_colour(translator.to_source)
        unchecked = "" if model.profile else " Without a profile, its source stain could not be checked."
        return Outcome(network, f"Translated the tissue with the translator.{unchecked}")
