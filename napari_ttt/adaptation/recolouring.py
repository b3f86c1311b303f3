"""What the colour normalisation methods share: each fits a `ColourMap` from this tissue's colours to the source's."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, Target
from napari_ttt.models.colour import ColourMap
from napari_ttt.models.reference import sample_colours

_PATCHES = 128


def recolour(target: Target, method: str, fit: Callable[[Tensor, Tensor], dict[str, Tensor]], matched: str) -> Outcome:
    """`fit` takes this tissue's and the source's (n, 3) colours, and gives the map's parts that it sets."""
    target.require_no_colour_transform(method)
    source = target.model.require_profile("Colour normalisation").colours
    pixels = target.sample(_PATCHES).cpu().numpy()
    colours = sample_colours(pixels, np.random.default_rng(target.seed))
    colour_map = ColourMap()
    colour_map.load_state_dict(fit(torch.tensor(colours).double(), torch.tensor(source).double()), strict=False)
    network = target.model.network.with_colour(colour_map)
    return Outcome(network, f"Matched the {matched} of {len(pixels)} patches to the training data's.")
