"""What the colour normalisation methods share: each fits a `ColourMap` from this tissue's colours to the source's."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, Target
from napari_ttt.models.colour import ColourMap
from napari_ttt.models.reference import sample_colours

_PATCHES = 128


def recolour(target: Target, fit: Callable[[Tensor, Tensor], dict[str, Tensor]], matched: str) -> Outcome:
    """`fit` takes this tissue's and the source's (n, 3) colours, and gives the map's parts that it sets."""
    source = target.model.require_profile("Colour normalisation").colours
    pixels = target.sample(_PATCHES).cpu().numpy()
    colours = sample_colours(pixels, np.random.default_rng(target.seed))
    network = target.copy_network()
    network.colour = ColourMap()
    network.colour.load_state_dict(fit(*(torch.tensor(each).double() for each in (colours, source))), strict=False)
    return Outcome(network, f"Matched the {matched} of {len(pixels)} patches to the training data's.")
