"""Finding a model by its name, folder, file or hub address, and telling whose format it is."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from napari_ttt.errors import Error, explaining_invalid, explaining_out_of_memory, option_name
from napari_ttt.models.foreign.checkpoints import read_checkpoint
from napari_ttt.models.foreign.configs import describe_config, describe_file
from napari_ttt.models.foreign.description import ModelDescription
from napari_ttt.models.foreign.importing import import_module, import_weights
from napari_ttt.models.hub import download
from napari_ttt.models.model import Model
from napari_ttt.models.storage import CONFIG_FILE, MODEL_FILES, WEIGHTS_FILE, read_model
from napari_ttt.models.weights import read_json
from napari_ttt.progress import Progress, silent
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.zoo import HUB_PREFIX, TIATOOLBOX_MODELS, TIATOOLBOX_REPOSITORY, WSINFER_MODELS, WSINFER_OWNER

_PICKLED_WEIGHTS = "pytorch_model.bin"


@explaining_out_of_memory()
def load_model(
    source: str | os.PathLike[str] | nn.Module,
    *,
    module: nn.Module | None = None,
    progress: Progress = silent,
    **description: Any,
) -> Model:
    """Load a bundled or published model, a model folder, another tool's weights, or a module.

    Parameters
    ----------
    source : str, path or torch.nn.Module
        The name of a bundled, WSInfer or TIAToolbox model, "hf-hub:owner/name", a folder, a file of weights, or a
        module that takes normalised RGB. No code from a file is ever run.
    module : torch.nn.Module, optional
        The architecture of a folder that was saved from a module.
    progress : callable, optional
        It is called with `(stage, done, total, loss)` during a download. Raise from it to cancel.
    **description
        What another tool's files do not say: `architecture`, `classes`, `patch_px`, `mpp`, `mean` and `std`. Also
        optionally `input_px`, `centre_px`, `activation` ("softmax" or "sigmoid") and `weights` (which of a
        checkpoint's sets to take).

    Returns
    -------
    Model

    Examples
    --------
    >>> ttt.load_model("lymph-node").classes
    ['normal', 'tumour']
    """
    with explaining_invalid("This description of the model"):
        given = ModelDescription(**description)
    if isinstance(source, nn.Module):
        return import_module(source, given)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"A {type(source).__name__} is no model: give a name, a path or a torch.nn.Module.")
    name, path = _locate(source, progress)
    model = _load_file(name, path, given) if path.is_file() else _load_folder(name, path, given, module)
    return replace(model, published_name=name) if _is_published(source) else model


def _load_file(name: str, path: Path, given: ModelDescription) -> Model:
    checkpoint = read_checkpoint(path)
    known, settings = describe_file(path.stem, checkpoint.tensors)
    return import_weights(name, checkpoint, given.over(known), settings)


def _load_folder(name: str, folder: Path, given: ModelDescription, module: nn.Module | None) -> Model:
    config = read_json(folder / CONFIG_FILE)
    if "format_version" in config:
        needless = [option_name(keyword) for keyword in given.model_dump(exclude_none=True)]
        if needless:
            raise Error(f"{name} is already described by its {CONFIG_FILE}: leave out {', '.join(needless)}.")
        return read_model(name, folder, config, module)
    with explaining_invalid(f"{folder / CONFIG_FILE}, which should be WSInfer's or timm's,"):
        known, settings = describe_config(config)
    files = [folder / file for file in (WEIGHTS_FILE, _PICKLED_WEIGHTS) if (folder / file).exists()]
    if not files:
        raise Error(f"{name} has neither {WEIGHTS_FILE} nor {_PICKLED_WEIGHTS}: add one. TorchScript is never run.")
    return import_weights(name, read_checkpoint(files[0]), given.over(known), settings)


def _is_published(source: str | os.PathLike[str]) -> bool:
    """Whether it is a model's public name, and not a path."""
    if not isinstance(source, str):
        return False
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
