"""pixelcnn.safetensors, in a model's folder or in one of its own."""

import os
from pathlib import Path

import safetensors.torch
import torch

from napari_ttt.errors import Error
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.models.pixelcnn import PixelCNN, PixelCNNNetwork

PIXELCNN_FILE = "pixelcnn.safetensors"


def write_pixelcnn(folder: Path, pixelcnn: PixelCNN) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in pixelcnn.network.state_dict().items()}
    facts = {"format_version": str(FORMAT_VERSION), "spacing_um_px": repr(pixelcnn.spacing_um_px)}
    (folder / PIXELCNN_FILE).write_bytes(
        safetensors.torch.save({**tensors, "source": torch.tensor(pixelcnn.source)}, facts)
    )


def load_pixelcnn(folder: str | os.PathLike[str]) -> PixelCNN:
    """Load the PixelCNN of a folder that napari-ttt pixelcnn, train or profile made."""
    path = Path(folder).expanduser() / PIXELCNN_FILE
    if not path.is_file():
        raise Error(f"There is no {PIXELCNN_FILE} in {folder}: make one with napari-ttt pixelcnn.")
    with torch.random.fork_rng(devices=[]):
        network = PixelCNNNetwork()
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors, facts = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        if (version := int(facts["format_version"])) > FORMAT_VERSION:
            raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")
        source = tensors.pop("source").numpy()
        network.load_state_dict(tensors)
        return PixelCNN(float(facts["spacing_um_px"]), network.requires_grad_(False), source)
    except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise Error(f"{path} is damaged: copy it again.") from error
