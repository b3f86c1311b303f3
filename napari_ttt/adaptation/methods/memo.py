"""MEMO (Zhang et al. 2022). The step itself is in tasks/entropy.py, since it runs when a patch is predicted."""

from typing import ClassVar

from pydantic import Field

from napari_ttt.adaptation.descent import StepSize
from napari_ttt.adaptation.method import Method, Outcome, Target
from napari_ttt.errors import Error
from napari_ttt.models.config import MAX_VIEWS, PatchStep


class Memo(Method):
    """Adapts to each patch alone, by one step toward agreeing on its augmented views. About 100 times slower."""

    name: ClassVar[str] = "memo"
    views: int = Field(32, ge=2, le=MAX_VIEWS, description="augmented views of each patch")
    step_size: StepSize = 2.5e-4

    def run(self, target: Target) -> Outcome:
        if target.model.config.is_segmenter:
            raise Error(
                "memo asks rotated and cropped views for one class, which a segmenter's lack: use tent or auto."
            )
        if target.model.network.patch_step:
            raise target.would_undo(self.name, "step on each patch")
        step = PatchStep(views=self.views, step_size=self.step_size, seed=target.seed)
        network = target.model.network.with_patch_step(step)
        return Outcome(network, f"Each patch gets its own step on {self.views} views, from the same weights.")
