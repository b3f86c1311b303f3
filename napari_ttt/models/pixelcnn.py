"""A small PixelCNN: the exact probability of a 32 px crop, one sub-pixel at a time (the paper's equation 1)."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.models.sidecars import reading_sidecar, require_readable_version, write_sidecar

PIXELCNN_FILE = "pixelcnn.safetensors"
CROP_PX = 32
_WIDTH = 48
_BLOCKS = 4
_COMPONENTS = 3
_TYPICAL_ERROR = 8  # grey levels: the unit of the network's outputs


class _CausalConvolution(nn.Conv2d):
    """Sees the rows above and the pixels to the left, and the pixel itself only where `sees_itself`."""

    mask: Tensor

    def __init__(self, inputs: int, outputs: int, reach: int, *, sees_itself: bool) -> None:
        super().__init__(inputs, outputs, (reach + 1, 2 * reach + 1), padding=reach)
        self.register_buffer("mask", torch.ones(self.kernel_size), persistent=False)
        self.mask[-1, reach + sees_itself :] = 0

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.conv2d(images, self.weight * self.mask, self.bias, padding=self.padding)
        return padded[:, :, : images.shape[2]]


class PixelCNNNetwork(nn.Module):
    """Each pixel is a mixture of discretised logistics, in which green follows red and blue follows both."""

    def __init__(self) -> None:
        super().__init__()
        self.guess = _CausalConvolution(3, 3, 2, sees_itself=False)
        self.stem = _CausalConvolution(6, _WIDTH, 2, sees_itself=False)
        self.blocks = nn.ModuleList(_CausalConvolution(_WIDTH, _WIDTH, 1, sees_itself=True) for _ in range(_BLOCKS))
        self.head = nn.Conv2d(_WIDTH, 10 * _COMPONENTS, 1)
        with torch.no_grad():  # the first guess is the mean of the pixels above and to the left
            self.guess.weight.zero_()
            self.guess.weight[:, :, 1, 2] = self.guess.weight[:, :, 2, 1] = torch.eye(3) / 2
            self.guess.get_parameter("bias").zero_()

    def forward(self, pixels: Tensor) -> Tensor:
        """(n, height, width): the natural log of each pixel's probability, given those before it."""
        levels = pixels.float().contiguous(memory_format=torch.channels_last)
        colours = levels / 127.5 - 1
        with torch.autocast(pixels.device.type, enabled=False):  # bf16 cannot hold a fraction of a grey level
            errors = (colours - self.guess(colours)) * (127.5 / _TYPICAL_ERROR)
        hidden = self.stem(torch.cat([colours, errors.asinh()], 1))
        for block in self.blocks:
            hidden = hidden + block(functional.silu(hidden))
        parameters = self.head(functional.silu(hidden)).float().contiguous().unflatten(1, (_COMPONENTS, 10))
        return _log_mixture(parameters, errors.contiguous()[:, None], levels.contiguous()[:, None])


def _log_mixture(parameters: Tensor, errors: Tensor, levels: Tensor) -> Tensor:
    """`parameters` is (n, components, 10, height, width), and the others are (n, 1, 3, height, width)."""
    weights = parameters[:, :, 0]
    means = parameters[:, :, 1:4]
    log_scales = parameters[:, :, 4:7].clamp(-5, 5)
    green_on_red, blue_on_red, blue_on_green = parameters[:, :, 7:].unbind(2)
    red, green, blue = (errors - means).unbind(2)
    gaps = torch.stack([red, green - green_on_red * red, blue - blue_on_red * red - blue_on_green * green], 2)
    steepness = (-log_scales).exp()
    centre = gaps * steepness
    half_level = steepness / (2 * _TYPICAL_ERROR)
    # σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), which is stable. Black and white take the whole of their tails.
    below_top = levels < 255
    above_bottom = levels > 0
    log_shares = (
        functional.logsigmoid(centre + half_level) * below_top
        + functional.logsigmoid(half_level - centre) * above_bottom
        + (-torch.expm1(-2 * half_level)).log() * (below_top & above_bottom)
    )
    return (log_shares.sum(2) + weights.log_softmax(1)).logsumexp(1)


@dataclass(frozen=True, eq=False)
class PixelCNN:
    """A trained PixelCNN, with its scale and what it makes of its own source."""

    spacing_um_px: float
    network: PixelCNNNetwork = field(repr=False)
    source: np.ndarray = field(repr=False)  # the log-likelihoods of a sample of source crops, in nats a sub-pixel


def write_pixelcnn(folder: Path, pixelcnn: PixelCNN) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "spacing_um_px": repr(pixelcnn.spacing_um_px)}
    write_sidecar(folder / PIXELCNN_FILE, {**pixelcnn.network.state_dict(), "source": pixelcnn.source}, metadata)


def load_pixelcnn(folder: str | os.PathLike[str]) -> PixelCNN:
    """Load a PixelCNN, which `measure_likelihood` and `map_likelihood` take in the place of a model.

    Parameters
    ----------
    folder : str or path
        A folder that `napari-ttt pixelcnn` made, or that of a model with a PixelCNN.

    Returns
    -------
    PixelCNN
        Its `spacing_um_px` is the scale at which it reads slides.

    Examples
    --------
    >>> ttt.save_model(model, "with-pixelcnn")
    >>> ttt.load_pixelcnn("with-pixelcnn").spacing_um_px
    0.495
    """
    path = Path(folder).expanduser() / PIXELCNN_FILE
    if not path.is_file():
        raise Error(f"There is no {PIXELCNN_FILE} in {folder}: make one with napari-ttt pixelcnn.")
    with torch.random.fork_rng(devices=[]):
        network = PixelCNNNetwork()
    with reading_sidecar(path) as (tensors, metadata):
        require_readable_version(path, int(metadata["format_version"]))
        source = tensors.pop("source").numpy()
        network.load_state_dict(tensors)
        return PixelCNN(float(metadata["spacing_um_px"]), network.requires_grad_(False), source)
