"""Apple's MPS device on a CPU. Tensors say that they are on it, and whatever it cannot do raises.

Its operators are those that PyTorch's own table gives an MPS kernel. The arithmetic is the CPU's.
"""

import functools
import threading
from contextlib import contextmanager
from pathlib import Path

import torch
import torchgen
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from napari_ttt.data import workers
from napari_ttt.inference import runtime

TABLE = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
MPS, CPU = torch.device("mps"), torch.device("cpu")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
MAY_MIX_DEVICES = ("copy_", "index", "index_put_", "_index_put_impl_")


class Unsupported(Exception):
    pass


@functools.cache
def operators_without_a_kernel():
    entries = {each["func"].partition("(")[0]: each for each in yaml.load(TABLE.read_bytes(), yaml.CSafeLoader)}

    def has_kernel(entry):
        backends = ", ".join(entry.get("dispatch", ())).split(", ")
        if "MPS" in backends or any(each.startswith("Composite") for each in backends):
            return True
        if "structured_delegate" in entry:
            return has_kernel(entries[entry["structured_delegate"]])
        return "dispatch" not in entry

    return {name for name, entry in entries.items() if not has_kernel(entry)}


def tensors_in(values):
    if isinstance(values, list | tuple):
        return [tensor for each in values for tensor in tensors_in(each)]
    return [values] if isinstance(values, torch.Tensor) else []


def is_on_mps(tensor):
    return getattr(tensor.untyped_storage(), "is_on_mps", False)


def place(values, on_mps):
    for tensor in tensors_in(values):
        if on_mps and tensor.dtype == torch.float64:
            raise Unsupported("MPS has no float64")
        tensor.untyped_storage().is_on_mps = on_mps
    return values


def names_mps(value):
    return isinstance(value, str | torch.device) and str(value).startswith("mps")


class Kernels(TorchDispatchMode):
    """Sees each operator, those of backward passes included."""

    def __init__(self, note_use):
        super().__init__()
        self.note_use = note_use

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        tensors = tensors_in([*arguments, *(keywords or {}).values()])
        if not any(map(is_on_mps, tensors)):
            return operator(*arguments, **keywords or {})
        # In inference mode, an operator that is made of others arrives whole.
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE):
            with self:
                return operator._op_dk(COMPOSITE, *arguments, **keywords or {})
        name = operator.name().removeprefix("aten::")
        if not operator.is_view:
            self.note_use(name)
        if name in operators_without_a_kernel():
            raise Unsupported(f"{name} has no MPS kernel")
        if name == "_adaptive_avg_pool2d" and arguments[0].shape[-1] % arguments[1][-1]:
            raise Unsupported("adaptive pooling on MPS needs sizes that divide")
        if name.endswith("_aa") and arguments[0].dtype == torch.uint8:
            raise Unsupported("MPS does not resize bytes")
        is_backward = torch._C._current_autograd_node() is not None  # which makes its constants on the true device
        strays = [each for each in tensors if each.ndim and each.numel() and not is_on_mps(each)]
        if strays and not is_backward and name.partition(".")[0] not in MAY_MIX_DEVICES:
            raise Unsupported(f"{name} is given tensors on two devices")
        result = operator(*arguments, **keywords or {})
        return result if name == "copy_" else place(result, True)


class Transfers(TorchFunctionMode):
    """Sees the calls that name a device, or ask for a tensor's."""

    def __init__(self, note_use):
        super().__init__()
        self.note_use = note_use

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        name = getattr(function, "__name__", "")
        is_there = bool(arguments) and isinstance(arguments[0], torch.Tensor) and is_on_mps(arguments[0])
        if name == "__get__" and is_there:
            answers = {"device": MPS, "is_cpu": False, "is_mps": True}
            if (asked := getattr(function.__self__, "__name__", "")) in answers:
                return answers[asked]
        if name in ("numpy", "__array__") and is_there:
            raise Unsupported("an MPS tensor is no array")
        if name == "cpu" and is_there:
            return place(arguments[0].clone(), False)
        if name == "to":
            return self._moved(is_there, *arguments, **keywords)
        if names_mps(keywords.get("device")) or (is_there and name in ("new_tensor", "__deepcopy__")):
            self.note_use(name)
            on_cpu = keywords | {"device": CPU} if "device" in keywords else keywords
            with torch._C._DisableTorchDispatch():
                return place(function(*arguments, **on_cpu), True)
        return function(*arguments, **keywords)

    def _moved(self, is_there, tensor, *arguments, copy=False, **keywords):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **keywords)
        options = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        if device is None or names_mps(device) == is_there:
            return tensor.to(CPU if is_there or device is None else device, copy=copy, **options)
        self.note_use("to")
        if non_blocking:
            raise Unsupported("MPS would copy the memory later, when it may have been freed")
        return place(tensor.to(copy=True, **options), names_mps(device))


@contextmanager
def simulated_mps(monkeypatch, *, is_alone=False):
    """Yields the operators used. Each needs the device's lock, but for those of a caller that `is_alone`."""
    used, caller = set(), threading.current_thread()

    def note_use(name):
        used.add(name)
        if not (runtime._gpu_turn._is_owned() or (is_alone and threading.current_thread() is caller)):
            raise Unsupported(f"{name} uses the device outside its lock")

    def watched(work, *arguments):
        with Transfers(note_use), Kernels(note_use):  # modes belong to a thread
            return work(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        pool, _ = workers._pool(False)
        patch.setattr(pool, "submit", functools.partial(pool.submit, watched))
        with Transfers(note_use), Kernels(note_use):
            yield used
