"""timm's encoders, with their published weights loaded strictly."""

import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import safetensors
import timm
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from napari_ttt.errors import Error
from napari_ttt.models.hub import explaining_failed_download
from napari_ttt.models.weights import first_few, mismatches

_TRAINING_HEADS = ("AuxLogits",)  # Inception's, which timm does not build
_TIMM_ERRORS = (RuntimeError, ValueError, TypeError, LookupError, AssertionError, safetensors.SafetensorError)


class Misfit(Error):
    def __init__(self, name: str, architecture: str, wrong: dict[str, str]) -> None:
        problems = first_few(list(wrong.values()), "; ")
        super().__init__(
            f"The weights of {name} do not fit timm's {architecture} as it is described: {problems}. "
            "Choose another encoder, or build this one in Python with a class head and give the module to load_model."
        )
        self.names = list(wrong)


@contextmanager
def loading_strictly(name: str, is_pretrained: bool) -> Iterator[None]:
    """Around a call that makes a timm model: every weight but the class head's is loaded, or it raises an `Error`.

    timm stops being strict whenever the number of classes changes, and has no switch for that. So each module that
    is made here checks the weights that it is handed, which timm has by then renamed and resized.
    """
    thread = threading.get_ident()
    watched: set[nn.Module] = set()
    checked: list[nn.Module] = []

    def check(module: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if not prefix and hasattr(module, "pretrained_cfg"):
            _require_all_but_the_head(name, module, weights)
            checked.append(module)

    def watch(parent: nn.Module, *_: Any) -> None:
        if threading.get_ident() == thread and parent not in watched:
            watched.add(parent)
            hooks.enter_context(parent.register_load_state_dict_pre_hook(check))

    try:
        with explaining_failed_download(name), ExitStack() as hooks:
            if is_pretrained:
                hooks.enter_context(register_module_module_registration_hook(watch))
            yield
    except _TIMM_ERRORS as error:
        if isinstance(error.__cause__, pickle.UnpicklingError):
            raise Error(
                f"The file of {name} is damaged or holds more than tensors, and its code is never run: "
                "choose an encoder that is published as safetensors."
            ) from error
        if not checked:
            _name_any_misfit(name, watched)
        reason = str(error).partition("\n")[0]
        raise Error(f"timm cannot make {name} ({reason}): check the name, or choose another encoder.") from error
    if is_pretrained and not checked:
        raise Error(f"The weights of {name} are not a state dict, and cannot be checked: choose another encoder.")


def _name_any_misfit(name: str, modules: set[nn.Module]) -> None:
    """Weights that are far from fitting make timm fail while it resizes them, with no word on which they are."""
    for module in modules:
        repository = getattr(module, "pretrained_cfg", {}).get("hf_hub_id")
        if repository:
            with explaining_failed_download(name), suppress(*_TIMM_ERRORS):
                _require_all_but_the_head(name, module, timm.models.load_state_dict_from_hf(repository))


def _require_all_but_the_head(name: str, module: Any, weights: dict[str, Tensor]) -> None:
    classifiers = module.pretrained_cfg.get("classifier") or ()
    heads = [classifiers] if isinstance(classifiers, str) else list(classifiers)
    prefixes = tuple(f"{head}." for head in (*heads, *_TRAINING_HEADS))
    # Weights from pretraining with no labels, such as ConvNeXt's FCMAE, lack the norm inside the head too.
    norms = tuple(f"{head.rpartition('.')[0]}.norm." for head in heads)
    wrong = {
        key: problem
        for key, problem in mismatches(module.state_dict(), weights).items()
        if not key.startswith(prefixes) and (key in weights or not key.startswith(norms))
    }
    if wrong:
        raise Misfit(name, module.pretrained_cfg["architecture"], wrong)
