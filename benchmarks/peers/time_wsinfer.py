"""WSInfer's pipeline. Its command line goes online at import, so this calls what that calls."""

from pathlib import Path

import torch
from timing import CORES, main, stock_model
from wsinfer import wsi
from wsinfer.modellib.models import LocalModelTorchScript
from wsinfer.modellib.run_inference import run_inference
from wsinfer.patchlib import segment_and_patch_directory_of_slides
from wsinfer_zoo.client import ModelConfiguration


def run(job, slide, out, backend, **settings):
    config, script = ModelConfiguration.from_dict(job.config), Path(job.model, "torchscript_model.pt")
    side = config.patch_size_pixels
    if not script.exists():
        torch.jit.trace(stock_model(job), torch.zeros(2, 3, side, side)).save(script)
    (slides := out.with_name("slides")).mkdir()
    (slides / slide.name).symlink_to(slide)
    out.mkdir()
    wsi.set_backend(backend)
    segment_and_patch_directory_of_slides(slides, out, side, config.spacing_um_px, overlap=1 - job.stride / side)
    run_inference(slides, out, LocalModelTorchScript(config, str(script)), **settings)
    return len(next(out.glob("model-outputs-csv/*.csv")).read_text().splitlines()) - 1


main(
    run,
    {"backend": ["tiffslide", "openslide"], "speedup": [True, False], "num_workers": [CORES, 0], "batch_size": [32, 8]},
)
