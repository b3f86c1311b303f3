"""In WSInfer's environment: its whole pipeline on a folder of slides.

Usage: python parity_wsinfer.py SLIDES MODEL_FOLDER OUT
"""

import json
import sys
from pathlib import Path

from wsinfer.modellib.models import LocalModelTorchScript
from wsinfer.modellib.run_inference import run_inference
from wsinfer.patchlib import segment_and_patch_directory_of_slides
from wsinfer_zoo.client import ModelConfiguration

slides, folder, out = map(Path, sys.argv[1:])
config = ModelConfiguration.from_dict(json.loads((folder / "config.json").read_text()))
out.mkdir()
segment_and_patch_directory_of_slides(slides, out, config.patch_size_pixels, config.spacing_um_px)
run_inference(slides, out, LocalModelTorchScript(config, str(folder / "torchscript_model.pt")))
