"""A run's state on disk, from which it goes on as if it had never stopped, and the folder that holds it."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from napari_ttt.errors import Error, option_name
from napari_ttt.files import claimed, clear_dead_drafts, replacing, require_vacant
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.training.digest import DataDigest

CHECKPOINT_FILE = "checkpoint.safetensors"
TensorGroups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    # A resumed run must share these.
    settings: dict[str, Any]
    data: DataDigest

    def save(self, groups: TensorGroups, position: dict[str, Any]) -> None:
        """`position` says how far the run has come, and goes into the record that `load` gives."""
        tensors = {
            f"{group}/{name}": each.detach().cpu().contiguous().clone()
            for group in groups
            for name, each in groups[group].items()
        }
        recipe = {**self.settings, "data": self.data.outline, "content": self.data.content}
        record = json.dumps({"format_version": FORMAT_VERSION, "recipe": recipe, **position})
        with replacing(self.folder, [CHECKPOINT_FILE]) as draft:
            (draft / CHECKPOINT_FILE).write_bytes(safetensors.torch.save(tensors, {"record": record}))

    def load(self) -> tuple[TensorGroups, dict[str, Any]] | None:
        path = self.folder / CHECKPOINT_FILE
        if not path.exists():
            return None
        groups: TensorGroups = {}
        try:
            with safetensors.safe_open(path, "pt") as file:
                record = json.loads(file.metadata()["record"])
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            recipe = record["recipe"]
            differing = [name for name, value in self.settings.items() if recipe.get(name) != value]
            has_same_data = self.data.matches(recipe["data"], recipe.get("content"))
        except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
            raise Error(f"{path} is damaged: delete {self.folder} to start again.") from error
        if differing:
            raise Error(
                f"{self.folder} is of an unfinished run with another {', '.join(differing)}: "
                "repeat that run's settings to finish it, or delete the folder."
            )
        if not has_same_data:
            raise Error(
                f"{self.folder} is of an unfinished run on other data, since a patch, slide or label differs: "
                "restore the data to finish it, or delete the folder."
            )
        return groups, record


@contextmanager
def claimed_for_training(out: Path) -> Iterator[None]:
    """A second run would take the first one's checkpoint for its own, or write over it."""

    def refuse() -> None:
        raise Error(f"Another run is training into {out}: wait for it to end, or choose another {option_name('out')}.")

    with claimed(out.resolve(), refuse):
        yield


@contextmanager
def unfinished_folder(out: Path, picture: str, *subfolders: str) -> Iterator[Path]:
    """Yield the folder for a run's checkpoint, picture and subfolders. They are removed when the block succeeds."""
    folder = out.resolve().with_name(f"{out.resolve().name}.unfinished")
    with claimed_for_training(out):
        require_vacant(out)  # another run may have ended while this one read its data
        other_files = {path.name for path in folder.glob("[!.]*")} - {CHECKPOINT_FILE, picture, *subfolders}
        if other_files:
            raise Error(
                f"{folder} is where checkpoints go, and holds other files: "
                f"move it, or choose another {option_name('out')}."
            )
        clear_dead_drafts(folder)
        if (folder / CHECKPOINT_FILE).exists():
            logging.getLogger("napari_ttt").info("Going on from the checkpoint in %s", folder)
        else:
            logging.getLogger("napari_ttt").info("Checkpoints and %s go in %s", picture, folder)
        yield folder
        for name in (CHECKPOINT_FILE, picture):
            (folder / name).unlink(missing_ok=True)
        for name in subfolders:
            shutil.rmtree(folder / name, ignore_errors=True)
        with suppress(OSError):  # whatever else has been put there stays
            folder.rmdir()


def moments_of(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    moments = optimiser.state_dict()["state"]
    return {f"{number}.{name}": each for number in moments for name, each in moments[number].items()}


def restore_moments(optimiser: torch.optim.Optimizer, moments: dict[str, Tensor]) -> None:
    weights = [each for group in optimiser.param_groups for each in group["params"]]
    for key, saved in moments.items():
        number, _, name = key.partition(".")
        own = weights[int(number)]
        # The fused optimiser needs each moment laid out in memory as its weights are.
        optimiser.state[own][name] = saved.to(own.device) if name == "step" else torch.empty_like(own).copy_(saved)
