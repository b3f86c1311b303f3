"""TIAToolbox's patch predictor."""

import tiatoolbox
import torch
import zarr
from tiatoolbox.models.architecture.vanilla import CNNModel
from tiatoolbox.models.engine.patch_predictor import PatchPredictor
from timing import CORES, main, normalisation, stock_model


class Classifier(CNNModel):
    def __init__(self, job):
        super().__init__("resnet18", job.config["num_classes"])
        self.feat_extract = stock_model(job)
        self.mean, self.std = (255 * torch.tensor(normalisation(job)[name]).view(3, 1, 1) for name in ("mean", "std"))

    def forward(self, images):
        return self.feat_extract((images - self.mean) / self.std).softmax(1)


def run(job, slide, out, compilation, **settings):
    tiatoolbox.rcParam["torch_compile_mode"] = compilation
    written = PatchPredictor(Classifier(job), verbose=False, **settings).run(
        [slide],
        patch_mode=False,
        save_dir=out,
        output_type="zarr",
        return_probabilities=True,
        input_resolutions=[{"units": "mpp", "resolution": job.config["spacing_um_px"]}],
        patch_input_shape=[job.config["patch_size_pixels"]] * 2,
        stride_shape=[job.stride] * 2,
        **settings,
    )
    return zarr.open(next(iter(written.values())), mode="r")["probabilities"].shape[0]


main(run, {"compilation": ["disable", "default"], "num_workers": [CORES, 0], "batch_size": [32, 8]})
