"""The model folder: config.json, model.safetensors, and optionally a profile, a PixelCNN and a card."""

import os
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError

from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory
from napari_ttt.files import new_folder
from napari_ttt.models.config import FORMAT_VERSION, ModelConfig
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.models.pixelcnn_file import PIXELCNN_FILE, load_pixelcnn, write_pixelcnn
from napari_ttt.models.profile_file import read_profile, write_profile
from napari_ttt.sample_data import BUNDLED_MODELS

_CONFIG, _WEIGHTS, _PROFILE, _CARD = "config.json", "model.safetensors", "profile.safetensors", "README.md"
_HUB_PREFIX = "hf-hub:"


class _Versioned(BaseModel):
    format_version: int


@explaining_out_of_memory()
def load_model(source: str | os.PathLike[str]) -> Model:
    """Load a bundled model by name, a model folder, or "hf-hub:owner/name"."""
    name, folder = _locate(source)
    try:
        config = _read_config(folder / _CONFIG)
        with torch.random.fork_rng(devices=[]):  # building layers must not move the caller's random stream
            network = Network(config, create_encoder(config.architecture, pretrained=False))
        _load_weights(network, folder / _WEIGHTS)
        profile = read_profile(folder / _PROFILE, network) if (folder / _PROFILE).exists() else None
    except (OSError, SafetensorError) as error:
        raise Error(f"The model {name} is incomplete or damaged ({error}): copy it again.") from error
    density = load_pixelcnn(folder) if (folder / PIXELCNN_FILE).exists() else None
    return Model(name, config, network.eval().requires_grad_(False), profile, density=density)


def save_model(model: Model, folder: Path, card: str) -> None:
    weights = {name: _compact(tensor.cpu().contiguous()) for name, tensor in model.network.state_dict().items()}
    with new_folder(folder) as draft:
        (draft / _CONFIG).write_text(model.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (draft / _WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (draft / _CARD).write_text(card, encoding="utf-8")
        if model.profile:
            write_profile(draft / _PROFILE, model.profile, model.network)
        if model.density:
            write_pixelcnn(draft, model.density)


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Half precision where that loses nothing."""
    is_exact = tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_exact else tensor


def _locate(source: str | os.PathLike[str]) -> tuple[str, Path]:
    if isinstance(source, str) and source in BUNDLED_MODELS:
        return source, BUNDLED_MODELS[source]
    if isinstance(source, str) and source.startswith(_HUB_PREFIX):
        return source, _download(source.removeprefix(_HUB_PREFIX))
    folder = Path(source).expanduser()
    if not (folder / _CONFIG).is_file():
        raise Error(
            f"There is no model at {source}: give {', '.join(BUNDLED_MODELS)}, "
            f"a folder with a {_CONFIG}, or {_HUB_PREFIX}owner/name."
        )
    return folder.resolve().name, folder


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=[_CONFIG, _WEIGHTS, _PROFILE, PIXELCNN_FILE]))
    except (OSError, ValueError) as error:
        raise Error(
            f"Cannot download {repository} from Hugging Face: check the name and the network connection."
        ) from error


def _read_config(path: Path) -> ModelConfig:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    with explaining_invalid(f"{path}, which should describe a model made by napari-ttt train,"):
        version = _Versioned.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")
        return ModelConfig.model_validate_json(text)


def _load_weights(network: Network, path: Path) -> None:
    weights, expected = safetensors.torch.load_file(path), network.state_dict()
    shared = weights.keys() & expected.keys()
    wrong = (weights.keys() ^ expected.keys()) | {key for key in shared if weights[key].shape != expected[key].shape}
    if wrong:
        raise Error(
            f"{path} does not fit its {_CONFIG}: {len(wrong)} weights are missing, extra or of another shape "
            f"({', '.join(sorted(wrong)[:5])}). Use the two files of one model."
        )
    network.load_state_dict(weights)
