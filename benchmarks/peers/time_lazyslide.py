"""LazySlide's tiling and feature extraction, with the classifier as its model."""

import lazyslide
import numpy as np
import torch
from timing import CORES, main, normalisation, stock_model
from torchvision.transforms import v2
from wsidata import open_wsi


def run(job, slide, out, reader, **settings):
    wsi = open_wsi(slide, reader=reader, store=None, attach_thumbnail=False)
    lazyslide.pp.find_tissues(wsi)
    lazyslide.pp.tile_tissues(
        wsi, job.config["patch_size_pixels"], stride_px=job.stride, mpp=job.config["spacing_um_px"]
    )
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**normalisation(job))])
    logits = lazyslide.tl.feature_extraction(
        wsi,
        stock_model(job),
        transform=transform,
        autocast_dtype=torch.bfloat16,
        return_features=True,
        pbar=False,
        **settings,
    )
    np.savetxt(out, logits)
    return len(logits)


main(
    run,
    {
        "reader": [None],
        "num_workers": [CORES, 0],
        "batch_size": [32, 8],
        "amp": [False, True],
        "compile": [False, True],
    },
)
