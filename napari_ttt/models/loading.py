"""Finding a model by its name, folder, file or hub address, and telling whose format it is."""

import json
import os
from pathlib import Path
from typing import Any

from torch import nn

from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory
from napari_ttt.models.foreign.checkpoints import read_checkpoint
from napari_ttt.models.foreign.configs import describe_config, describe_file
from napari_ttt.models.foreign.facts import Facts
from napari_ttt.models.foreign.importing import import_module, import_weights
from napari_ttt.models.hub import download
from napari_ttt.models.model import Model
from napari_ttt.models.storage import CONFIG_FILE, MODEL_FILES, WEIGHTS_FILE, read_model
from napari_ttt.progress import Progress, silent
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.zoo import HUB_PREFIX, TIATOOLBOX_MODELS, TIATOOLBOX_REPOSITORY, WSINFER_MODELS, WSINFER_OWNER

_PICKLED_WEIGHTS = "pytorch_model.bin"
_MAX_CONFIG_BYTES = 10**7


@explaining_out_of_memory()
def load_model(
    source: str | os.PathLike[str] | nn.Module,
    *,
    module: nn.Module | None = None,
    progress: Progress = silent,
    **facts: Any,
) -> Model:
    """Load a bundled or zoo model by name, a folder, a file of weights, "hf-hub:owner/name", or a module.

    `facts` are what another tool's files do not say: architecture, classes, patch_px, mpp, mean, std, and optionally
    input_px, centre_px, activation ("softmax" or "sigmoid") and weights (which of a checkpoint's sets to take).
    `module` gives the architecture of a folder that was saved from a module.
    """
    with explaining_invalid("This description of the model"):
        given = Facts(**facts)
    if isinstance(source, nn.Module):
        return import_module(source, given)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"A {type(source).__name__} is no model: give a name, a path or a torch.nn.Module.")
    name, path = _locate(source, progress)
    if path.is_file():
        checkpoint = read_checkpoint(path)
        known, settings = describe_file(path.stem, checkpoint.tensors)
        return import_weights(name, checkpoint, given.over(known), settings)
    config = _read_json(path / CONFIG_FILE)
    if "format_version" in config:
        if any(value is not None for value in facts.values()):
            raise Error(f"{name} is already described by its {CONFIG_FILE}: leave out {', '.join(facts)}.")
        return read_model(name, path, config, module)
    with explaining_invalid(f"{path / CONFIG_FILE}, which should be WSInfer's or timm's,"):
        known, settings = describe_config(config)
    files = [path / file for file in (WEIGHTS_FILE, _PICKLED_WEIGHTS) if (path / file).exists()]
    if not files:
        raise Error(f"{name} has neither {WEIGHTS_FILE} nor {_PICKLED_WEIGHTS}: add one. TorchScript is never run.")
    return import_weights(name, read_checkpoint(files[0]), given.over(known), settings)


def is_published(source: str) -> bool:
    """Whether it is a model's public name, and not a path."""
    return source.startswith(HUB_PREFIX) or source in (*BUNDLED_MODELS, *WSINFER_MODELS, *TIATOOLBOX_MODELS)


def _locate(source: str | os.PathLike[str], progress: Progress) -> tuple[str, Path]:
    path = Path(source).expanduser()
    if isinstance(source, str):
        if source in BUNDLED_MODELS:
            return source, BUNDLED_MODELS[source]
        if source.startswith(HUB_PREFIX):
            return source, _download_folder(source.removeprefix(HUB_PREFIX), progress)
        if source in WSINFER_MODELS and not path.exists():
            return source, _download_folder(f"{WSINFER_OWNER}/{source}", progress)
        if source in TIATOOLBOX_MODELS and not path.exists():
            return source, _require(download(TIATOOLBOX_REPOSITORY, [f"{source}.pth"], progress) / f"{source}.pth")
    if path.name in (CONFIG_FILE, WEIGHTS_FILE, _PICKLED_WEIGHTS) and path.with_name(CONFIG_FILE).is_file():
        path = path.parent
    if path.is_file():
        return path.stem, path
    if not (path / CONFIG_FILE).is_file():
        raise Error(
            f"There is no model at {source}: give {', '.join(BUNDLED_MODELS)}, a zoo model's name, "
            f"a folder with a {CONFIG_FILE}, a file of weights, or {HUB_PREFIX}owner/name."
        )
    return path.resolve().name, path


def _download_folder(repository: str, progress: Progress) -> Path:
    folder = download(repository, list(MODEL_FILES), progress)
    return folder if (folder / WEIGHTS_FILE).exists() else download(repository, [_PICKLED_WEIGHTS], progress)


def _require(downloaded: Path) -> Path:
    if not downloaded.is_file():
        raise Error(f"Cannot download {downloaded.name} from Hugging Face: check the network connection.")
    return downloaded


def _read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("it is far too large")
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise Error(f"{path} is missing or damaged ({error}): copy it again.") from error
