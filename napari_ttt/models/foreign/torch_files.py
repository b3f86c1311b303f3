"""Reading what torch.save wrote, without importing or calling anything that the file names.

torch's `weights_only` refuses a whole file over one unknown object, and training scripts save many: arguments, scores,
paths, configurations. Here each becomes an inert `StandIn`, and only tensors and plain containers are rebuilt.
"""

import pickle
import zipfile
import zlib
from collections import OrderedDict
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.models.weights import MAX_BYTES

_ZIP_SIGNATURE = b"PK\x03\x04"
_STREAM_SIGNATURE = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_UNPICKLING_ERRORS = (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError)
_READING_ERRORS = (OSError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error, *_UNPICKLING_ERRORS)


class StandIn(dict):
    """Takes the place of any class or function, and keeps the items and attributes of the object that was saved."""

    class_name = ""
    # An enum's member can be a key, or be in a set.
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def append(self, item: Any) -> None:
        self[len(self)] = item

    @property
    def is_module(self) -> bool:
        return "_modules" in self and "_parameters" in self


def read_torch_file(path: Path) -> Any:
    try:
        with explaining_out_of_memory(), path.open("rb") as file:
            start = file.read(32)
            file.seek(0)
            if start.startswith(_ZIP_SIGNATURE):
                return _read_archive(path, zipfile.ZipFile(file))
            if _STREAM_SIGNATURE in start:
                return _read_stream(path, file)
    except _READING_ERRORS as error:
        raise Error(f"{path} is damaged or cut short ({error}): copy it again.") from error
    raise _not_weights(path)


def _read_archive(path: Path, archive: zipfile.ZipFile) -> Any:
    records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
    if "constants.pkl" in records:
        raise Error(f"{path} is TorchScript, which is code and is never run: save model.state_dict() instead.")
    if "data.pkl" not in records:
        raise _not_weights(path)
    if sum(record.file_size for record in records.values()) > MAX_BYTES:
        raise _too_large(path)
    for record in records.values():
        if record.CRC == 0:  # torch can be told to write no checksums
            del record.CRC
    if "byteorder" in records and archive.read(records["byteorder"]) != b"little":
        raise Error(f"{path} was saved on a big-endian machine: save its weights as safetensors there.")

    unpickler = _InertUnpickler(path, BytesIO(archive.read(records["data.pkl"])))
    try:
        content = unpickler.load()
    except _UNPICKLING_ERRORS as error:  # damage would have failed the checksum
        raise Error(f"{path} holds code, which is never run: save model.state_dict() instead.") from error
    for key, storage in unpickler.storages.items():
        with archive.open(records[f"data/{key}"]) as stream:
            storage.fill_from(cast(BufferedIOBase, stream))
    return content


def _read_stream(path: Path, file: BufferedIOBase) -> Any:
    """The format before PyTorch 1.6, which scripts still ask for: five pickles, then each storage after its length."""
    for _ in ("signature", "version", "machine"):
        _InertUnpickler(path, file).load()
    unpickler = _InertUnpickler(path, file)
    content = unpickler.load()
    keys = _InertUnpickler(path, file).load()
    if set(keys) != set(unpickler.storages):
        raise ValueError("its tensors are not those that it lists")
    for key in keys:
        file.read(8)
        unpickler.storages[key].fill_from(file)
    return content


def _not_weights(path: Path) -> Error:
    return Error(
        f"{path} is neither safetensors nor a file that torch.save wrote: "
        "fetch it again if it is a download, or save the network's state_dict() from PyTorch."
    )


def _too_large(path: Path) -> Error:
    return Error(f"{path} unpacks to over the limit of {MAX_BYTES // 10**9} GB: choose a smaller model.")


class _Storage(NamedTuple):
    """The bytes behind one or more tensors, which come later in the file than the tensors do."""

    data: Tensor
    dtype: torch.dtype

    def fill_from(self, stream: BufferedIOBase) -> None:
        if stream.readinto(self.data.numpy().data) != len(self.data):
            raise EOFError("a tensor is incomplete")


def _tensor(storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    return storage.data.view(storage.dtype).as_strided(shape, strides, offset)


def _parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


def _tensor_of_subclass(rebuild: Any, subclass: Any, arguments: tuple, state: Any) -> Tensor:
    return rebuild(*arguments)


def _nested_class(*_: Any) -> type[StandIn]:
    return _stand_in_class("")


def _stand_in_class(name: str) -> type[StandIn]:
    """A new one each time, since a pickle can set attributes on a class."""
    return type("StandIn", (StandIn,), {"class_name": name})


_REBUILDERS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_of_subclass,
    "__builtin__.getattr": _nested_class,
}


class _InertUnpickler(pickle.Unpickler):
    def __init__(self, path: Path, stream: Any) -> None:
        super().__init__(stream, encoding="latin1")  # which takes any bytes that Python 2 wrote
        self.storages: dict[str, _Storage] = {}
        self._path = path
        self._byte_count = 0

    def find_class(self, module: str, name: str) -> Any:
        return _REBUILDERS.get(f"{module}.{name}") or _stand_in_class(name)

    def persistent_load(self, identity: tuple) -> Any:
        if identity[0] == "module":  # a layer's class, with its source code
            return identity[1]
        _, storage_class, key, _device, length, *_ = identity
        if key not in self.storages:
            name = storage_class.class_name
            dtype = torch.uint8 if name == "UntypedStorage" else torch.serialization.StorageType(name).dtype
            byte_count = int(length) * dtype.itemsize
            self._byte_count += byte_count
            if self._byte_count > MAX_BYTES:
                raise _too_large(self._path)
            self.storages[key] = _Storage(torch.empty(byte_count, dtype=torch.uint8), dtype)
        return self.storages[key]
