"""The class map of a slide or region."""

import logging

from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.int8_engine import engine_for_map
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, counted, silent
from napari_ttt.records import Record, software_versions
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@explaining_out_of_memory()
def predict(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> PatchMap:
    """Classify each patch whose centre lies in the region.

    Parameters
    ----------
    slide : Slide
        From `open_slide`.
    model : Model
        From `load_model` or `adapt`.
    region : Region, optional
        By default, the whole slide.
    stride : int, optional
        The step between patches, in the model's pixels. By default, the part of a patch that a label describes.
    tissue_only : bool
        Whether glass and ink are left out.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". By default, CUDA where there is one.
    precision : str, optional
        "fp32", "bf16" or "fp16". By default, the fastest that keeps the answers.
    progress : callable, optional
        Called with (stage, done, total, loss) as one tuple. Raise from it to cancel.

    Returns
    -------
    PatchMap
        With `.boxes`, `.probabilities`, `.labels` and `.areas_mm2`.

    Examples
    --------
    >>> found = ttt.predict(slide, model, region)
    >>> found.boxes[0].tolist(), found.probabilities.shape
    ([296, 740, 148, 148], (9, 8))
    """
    check_arguments(slide, model, region)
    runtime = choose_runtime(device, precision)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    engine = engine_for_map(model.network, runtime, patches, progress)
    filler = MapFiller(PatchMap.blank_class_map(patches, model.classes))
    for indices, outputs in counted(engine.stream(patches), progress, "Classifying", len(patches)):
        filler.add(indices, outputs.by_cell)
    found = filler.finish(provenance_of(model, runtime, engine))
    log_notes(found)
    return found


def log_notes(class_map: PatchMap) -> None:
    for note in filter(None, (class_map.left_out_note, class_map.constant_note)):
        logging.getLogger("napari_ttt").warning("%s: %s", class_map.patches.slide.name, note)


def provenance_of(model: Model, runtime: Runtime, map_engine: Engine | None = None) -> Record:
    """With the precisions that ran: a model that cannot be rounded safely runs in fp32, whatever was asked for."""
    precision = engine_for(model.network, runtime).precision
    return {
        "versions": software_versions(),
        "device": str(runtime.device),
        "precision": precision,
        "class_map_precision": map_engine.precision if map_engine else precision,
    }
