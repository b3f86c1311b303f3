"""The model folder: config.json, model.safetensors, and optionally a profile, a PixelCNN and a card."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.files import new_folder
from napari_ttt.models.config import FORMAT_VERSION, ModelConfig
from napari_ttt.models.foreign.architectures import build
from napari_ttt.models.foreign.importing import copy_of, network_around
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.models.pixelcnn_file import PIXELCNN_FILE, load_pixelcnn, write_pixelcnn
from napari_ttt.models.profile_file import read_profile, write_profile
from napari_ttt.models.segmenter import Segmenter, create_unet
from napari_ttt.models.weights import load_strictly, read_safetensors

MODEL_FILES = CONFIG_FILE, WEIGHTS_FILE, _PROFILE, _ = (
    "config.json",
    "model.safetensors",
    "profile.safetensors",
    PIXELCNN_FILE,
)


def read_model(name: str, folder: Path, settings: dict[str, Any], module: nn.Module | None) -> Model:
    path, version = folder / CONFIG_FILE, settings["format_version"]
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")
    with explaining_invalid(str(path)):
        config = ModelConfig.model_validate(settings)
    weights = read_safetensors(folder / WEIGHTS_FILE)
    with torch.random.fork_rng(devices=[]):  # building layers must not move the caller's random stream
        network = _untrained(name, config, module, _output_count(config, weights))
    load_strictly(network, weights, f"{folder / WEIGHTS_FILE} does not fit its {CONFIG_FILE}")
    profile = read_profile(folder / _PROFILE, network) if (folder / _PROFILE).exists() else None
    pixelcnn = load_pixelcnn(folder) if (folder / PIXELCNN_FILE).exists() else None
    return Model(name, config, network.eval().requires_grad_(False), profile, pixelcnn=pixelcnn)


def write_model_folder(model: Model, folder: Path, card: str, add_files: Callable[[Path], None] | None = None) -> None:
    weights = {name: _compact(tensor.cpu().contiguous()) for name, tensor in model.network.state_dict().items()}
    with new_folder(folder) as draft:
        (draft / CONFIG_FILE).write_text(model.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (draft / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
        (draft / "README.md").write_text(card, encoding="utf-8")
        if model.profile:
            write_profile(draft / _PROFILE, model.profile, model.network)
        if model.pixelcnn:
            write_pixelcnn(draft, model.pixelcnn)
        if add_files:
            add_files(draft)


def _output_count(config: ModelConfig, weights: dict[str, torch.Tensor]) -> int:
    """A network that ends in a convolution keeps it, so one that gave one logit must be built with one."""
    head = weights.get("classifier.weight")
    return 1 if head is not None and head.shape == (2, 1) else config.output_count


def _untrained(name: str, config: ModelConfig, module: nn.Module | None, outputs: int) -> Network:
    if config.is_segmenter:
        return Segmenter(config, create_unet(config.architecture, config.encoder_stages or 4, pretrained=False))
    if config.library is None:
        return Network(config, create_encoder(config.architecture, pretrained=False))
    if config.library != "python":
        recipe = (config.architecture, outputs, config.input_pixels, config.architecture_arguments)
        return network_around(config, build(config.library, *recipe))
    if module is None:
        raise Error(f"{name} was saved from a {config.architecture}: load it in Python, with module= one of those.")
    return network_around(config, copy_of(module))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Half precision where that loses nothing. Always a copy, since safetensors refuses tied weights."""
    is_exact = tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_exact else tensor.clone()
