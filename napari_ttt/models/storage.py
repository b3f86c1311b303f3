"""The model folder: its configuration, weights and card, and any history, original weights, profile and PixelCNN."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory
from napari_ttt.files import new_folder
from napari_ttt.models.card import card_of
from napari_ttt.models.colour import ColourMap
from napari_ttt.models.config import FORMAT_VERSION, ModelConfig
from napari_ttt.models.foreign.architectures import build
from napari_ttt.models.foreign.importing import copy_of, network_around
from napari_ttt.models.history import History, reports_in
from napari_ttt.models.model import Model
from napari_ttt.models.network import BLANK_STATISTICS, Network, create_encoder
from napari_ttt.models.pixelcnn import PIXELCNN_FILE, load_pixelcnn, write_pixelcnn
from napari_ttt.models.profile_file import PROFILE_FILE, read_profile, write_profile
from napari_ttt.models.segmenter import Segmenter, create_unet
from napari_ttt.models.sharing import in_role_of, named_tensors, sha256_of
from napari_ttt.models.sidecars import reading_sidecar, require_readable_version, write_sidecar
from napari_ttt.models.translator import StainGenerator
from napari_ttt.models.weights import load_strictly, read_json, read_safetensors

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
HISTORY_FILE = "history.json"
ORIGINAL_FILE = "original.safetensors"
MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE, HISTORY_FILE, ORIGINAL_FILE, PROFILE_FILE, PIXELCNN_FILE)
# After these, the weights file still holds all of the original: `auto` keeps its statistics for blank patches.
_METHODS_THAT_LOSE_NOTHING = {"auto", "cyclegan", "histogram", "macenko", "memo", "reinhard"}


class _HistoryFile(BaseModel):
    format_version: int = FORMAT_VERSION
    published_name: str | None = None
    steps: History = ()


@explaining_out_of_memory()
def save_model(model: Model, folder: str | os.PathLike[str]) -> None:
    """Write a model folder, which `load_model` and every command take.

    It holds the weights, the profile, a card, and each adaptation's settings and seed. It names no slide and none
    of your files.

    Parameters
    ----------
    model : Model
        From `load_model`, `adapt` or `profile`.
    folder : str or path
        The folder to make. It appears whole or not at all, and never replaces one that exists.

    Examples
    --------
    >>> ttt.save_model(ttt.adapt(slide, model, region, "reinhard", seed=3), "for-our-lab")
    >>> report = ttt.load_model("for-our-lab").report
    >>> report.method, report.seed
    ('reinhard', 3)
    """
    if not isinstance(model, Model):
        raise Error(f"The model cannot be a {type(model).__name__}: pass load_model(name), and then the folder.")
    write_model_folder(model, Path(folder).expanduser(), card_of(model))


def write_model_folder(model: Model, folder: Path, card: str, add_files: Callable[[Path], None] | None = None) -> None:
    with new_folder(folder) as draft:
        (draft / CONFIG_FILE).write_text(model.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (draft / WEIGHTS_FILE).write_bytes(safetensors.torch.save(_compact(model.network.state_dict())))
        (draft / "README.md").write_text(card, encoding="utf-8")
        if model.history or model.published_name:
            history = _HistoryFile(published_name=model.published_name, steps=model.history)
            (draft / HISTORY_FILE).write_text(history.model_dump_json(indent=2) + "\n", encoding="utf-8")
        if model.original_weights:
            seal = _original_seal(model.original_weights, model.network)
            write_sidecar(draft / ORIGINAL_FILE, _compact(model.original_weights), {"seal": seal})
        if model.profile:
            write_profile(draft / PROFILE_FILE, model.profile, model)
        if model.pixelcnn:
            write_pixelcnn(draft, model.pixelcnn)
        if add_files:
            add_files(draft)


def _compact(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In half precision where that loses nothing. Each is a copy, since safetensors refuses tied weights."""
    compact = {}
    for name, tensor in tensors.items():
        values = tensor.detach().cpu().contiguous()
        is_exact = values.is_floating_point() and torch.equal(values.half().float(), values)
        compact[name] = values.half() if is_exact else values.clone()
    return compact


def read_model(name: str, folder: Path, settings: dict[str, Any], module: nn.Module | None) -> Model:
    """`settings` is the content of the folder's config.json."""
    require_readable_version(folder / CONFIG_FILE, settings["format_version"])
    with explaining_invalid(str(folder / CONFIG_FILE)):
        config = ModelConfig.model_validate(settings)
    network = _read_network(name, folder, config, module)
    history = _read_history(folder / HISTORY_FILE)
    reports = reports_in(history.steps)
    model = Model(
        name,
        config,
        network,
        report=reports[-1] if reports else None,
        pixelcnn=load_pixelcnn(folder) if (folder / PIXELCNN_FILE).exists() else None,
        history=history.steps,
        published_name=history.published_name,
        original_weights=_read_original_weights(folder / ORIGINAL_FILE, config, network),
    )
    if not (folder / PROFILE_FILE).exists():
        return model
    return replace(model, profile=read_profile(folder / PROFILE_FILE, model))


def _read_network(name: str, folder: Path, config: ModelConfig, module: nn.Module | None) -> Network:
    weights = read_safetensors(folder / WEIGHTS_FILE)
    with torch.random.fork_rng(devices=[]):  # building layers must not move the caller's random stream
        network = _untrained_network(name, config, module, _output_count(config, weights))
        if config.has_translator:
            network.colour = StainGenerator()
        elif config.has_colour_map:
            network.colour = ColourMap()
    network.patch_step = config.patch_step
    if config.spares_blank_patches:
        network.spare_blank_patches()
    load_strictly(network, weights, f"{folder / WEIGHTS_FILE} does not fit its {CONFIG_FILE}")
    return network.eval().requires_grad_(False)


def _output_count(config: ModelConfig, weights: dict[str, Tensor]) -> int:
    """A network that ends in a convolution keeps it, so one that gave one logit must be built with one."""
    head = weights.get("classifier.weight")
    return 1 if head is not None and head.shape == (2, 1) else config.output_count


def _untrained_network(name: str, config: ModelConfig, module: nn.Module | None, outputs: int) -> Network:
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


def _read_history(path: Path) -> _HistoryFile:
    if not path.exists():
        return _HistoryFile()
    content = read_json(path)
    require_readable_version(path, content.get("format_version"))
    with explaining_invalid(str(path)):
        return _HistoryFile.model_validate(content)


def _read_original_weights(path: Path, config: ModelConfig, network: Network) -> dict[str, Tensor] | None:
    """None where adapting replaced tensors that the folder did not keep."""
    if not config.adapted_by:
        return {}
    if not path.exists():
        return _source_statistics(network) if set(config.adapted_by) <= _METHODS_THAT_LOSE_NOTHING else None
    adapted = named_tensors(network)
    with reading_sidecar(path, "copy it again from this model's folder") as (tensors, metadata):
        original = {name: in_role_of(adapted[name], each.to(adapted[name].dtype)) for name, each in tensors.items()}
        if metadata["seal"] != _original_seal(original, network):
            raise ValueError("its seal differs")
    return original


def _original_seal(original: Mapping[str, Tensor], network: Network) -> str:
    """It covers the tensors that replaced these too, so another adapted model's file is refused."""
    adapted = named_tensors(network)
    names = sorted(original)
    shapes = str([list(original[name].shape) for name in names])
    return sha256_of((tensors[name] for name in names for tensors in (original, adapted)), shapes)


def _source_statistics(network: Network) -> dict[str, Tensor]:
    """The batch norms' statistics from before `auto`, which are those that it keeps for nearly blank patches."""
    if not network.spares_blank_patches:
        return {}
    return {
        f"encoder.{name}.{running}": norm.get_buffer(blank)
        for name, norm in network.batch_norms().items()
        for running, blank in BLANK_STATISTICS.items()
        if not torch.equal(norm.get_buffer(running), norm.get_buffer(blank))
    }
