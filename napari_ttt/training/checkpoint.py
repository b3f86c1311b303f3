"""A run's state on disk, from which it goes on as if it had never stopped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.files import replacing
from napari_ttt.models.config import FORMAT_VERSION
from napari_ttt.training.digest import DataDigest

CHECKPOINT_FILE = "checkpoint.safetensors"
Groups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    # A resumed run must share these.
    settings: dict[str, Any]
    data: DataDigest

    def save(self, groups: Groups, facts: dict[str, Any]) -> None:
        tensors = {
            f"{group}/{name}": each.detach().cpu().contiguous().clone()
            for group in groups
            for name, each in groups[group].items()
        }
        recipe = {**self.settings, "data": self.data.outline, "content": self.data.content}
        record = json.dumps({"format_version": FORMAT_VERSION, "recipe": recipe, **facts})
        with replacing(self.folder, [CHECKPOINT_FILE]) as draft:
            (draft / CHECKPOINT_FILE).write_bytes(safetensors.torch.save(tensors, {"record": record}))

    def load(self) -> tuple[Groups, dict[str, Any]] | None:
        if not (path := self.folder / CHECKPOINT_FILE).exists():
            return None
        groups: Groups = {}
        try:
            with safetensors.safe_open(path, "pt") as file:
                facts = json.loads(file.metadata()["record"])
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            recipe = facts["recipe"]
            differing = [name for name, value in self.settings.items() if recipe.get(name) != value]
            has_same_data = self.data.matches(recipe["data"], recipe.get("content"))
        except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
            raise Error(f"{path} is damaged: delete {self.folder} to start again.") from error
        if differing:
            raise Error(
                f"{self.folder} is of an unfinished run with another {', '.join(differing)}: "
                "run that command again to finish it, or delete the folder."
            )
        if not has_same_data:
            raise Error(
                f"{self.folder} is of an unfinished run on other data, since a patch, slide or label differs: "
                "restore the data to finish it, or delete the folder."
            )
        return groups, facts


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
