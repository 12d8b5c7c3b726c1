"""Read what `torch.save` wrote, without torch, and without importing or running anything that it names.

Every class or function in the pickle becomes a stand-in that only records what it is given. Tensors and
arrays are then rebuilt here, from those records and the stored bytes.
"""

import gc
import io
import math
import pickle
import pickletools
import re
import zipfile
from collections.abc import Sized
from pathlib import Path
from typing import IO, Any

import numpy as np

from tokenwin import files
from tokenwin.json_lines import MAX_DEPTH

MAGIC = b"PK\x03\x04"
MAX_GROWTH = 100  # a pickle can refer to one value many times, and so unfold to any size

_STORAGES = {
    "Double": "<f8",
    "Float": "<f4",
    "Half": "<f2",
    "BFloat16": "<u2",
    "Bool": "?",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
}
_KNOWN = re.compile(
    r"torch\.(\w+Storage|Size|_utils\._rebuild_(tensor_v2|parameter))|collections\.(OrderedDict|defaultdict)"
    r"|numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|PIL\.\w+\.\w*Image(File)?"
    r"|_codecs\.encode|(__builtin__|builtins)\.(set|frozenset|bytes|list|dict|int|long|float)"
)
_COST_OF_A_VALUE = 30  # in items of a flat list, so that a refusal comes quickly whatever the shape
_SCALARS = {int, float, bool, type(None)}


class _StandIn:
    name = "storage"
    args: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "_StandIn":
        made = super().__new__(cls)
        made.args, made.entries = args, {}
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, _: Any) -> None:
        """For a list of an unknown class."""


class PickledImage:
    """Pillow's, which is rebuilt only where images are expected."""

    def __init__(self, made: _StandIn) -> None:
        self.state = made.state

    def __repr__(self) -> str:
        return "<an image>"


class _Unpickler(pickle.Unpickler):
    classes: dict[str, type]

    def find_class(self, module: str, name: str) -> type:
        full = f"{module}.{name}"
        if full not in self.classes:
            self.classes[full] = type("StandIn", (_StandIn,), {"name": full})
        return self.classes[full]

    def persistent_load(self, key: Any) -> _StandIn:
        return _StandIn(*key)


class TorchFile:
    """`content` still holds stand-ins. Pass the parts that are wanted through `outer` or `plain`."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._archive = archive = zipfile.ZipFile(file)
        size = sum(entry.file_size for entry in archive.infolist())
        files.check_expansion(path, path.stat().st_size, size)
        name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        if name is None:
            raise ValueError("it is a zip archive that torch.save did not write")
        self._folder = name.removesuffix("data.pkl")
        self._storages: dict[str, bytes] = {}
        self._room = MAX_GROWTH * size + (1 << 20)
        data = archive.read(name)
        _check_sizes(data)
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.classes = {}
        collecting = gc.isenabled()
        gc.disable()  # it would scan a teacher's list per token again and again
        try:
            self.content = unpickler.load()
        finally:
            if collecting:
                gc.enable()
        self.unknown = [name for name in unpickler.classes if not _KNOWN.fullmatch(name)]

    def outer(self, value: Any) -> Any:
        """The value itself, whatever is left inside it."""
        if isinstance(value, type):
            return f"<{getattr(value, 'name', '')}>"
        value = self._rebuilt(value) if isinstance(value, _StandIn) else value
        self._spend(_COST_OF_A_VALUE + (len(value) if isinstance(value, Sized) else 0))
        return value

    def plain(self, value: Any, depth: int = 0) -> Any:
        """Only lists, dicts, text, numbers and numpy arrays, all the way down."""
        if depth > MAX_DEPTH:
            raise ValueError(f"a value is nested over {MAX_DEPTH} deep")
        value = self.outer(value)
        if isinstance(value, dict):
            return {str(self.plain(k, depth + 1)): self.plain(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            flat = set(map(type, value)) <= _SCALARS
            return list(value) if flat else [self.plain(item, depth + 1) for item in value]
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError(f"its values unfold to over {MAX_GROWTH} times its size")

    def _rebuilt(self, made: _StandIn) -> Any:
        args = made.args
        if made.name.startswith("PIL.") and _KNOWN.fullmatch(made.name):
            return PickledImage(made)
        match made.name.rpartition(".")[2] if _KNOWN.fullmatch(made.name) else None:
            case "_rebuild_tensor_v2":
                return self._tensor(*args[:4])
            case "_rebuild_parameter" | "Size" | "set" | "frozenset" if args:
                return self.outer(args[0])
            case "OrderedDict" | "defaultdict":
                return made.entries
            case "encode":  # how the protocol that torch uses writes bytes
                return args[0].encode("latin-1")
            case "bytes":
                return b""
            case "scalar":
                return self._array(args[1], args[0], (), "C")
            case "_frombuffer":
                return self._array(*args[:4])
            case "_reconstruct":
                _, shape, dtype, fortran, data = made.state
                return self._array(data, dtype, shape, "F" if fortran else "C")
        # An enum is its class and one value.
        told = f": {args[0]}" if len(args) == 1 and isinstance(args[0], str | int) else ""
        return f"<{made.name}{told}>"

    def _tensor(self, storage: _StandIn, offset: int, shape: tuple[int, ...], strides: Any) -> Any:
        _, storage_class, key = storage.args[:3]
        kind = storage_class.name.removeprefix("torch.").removesuffix("Storage")
        if kind not in _STORAGES:
            return f"<a tensor in a {storage_class.name}>"
        if key not in self._storages:
            self._storages[key] = self._archive.read(f"{self._folder}data/{key}")
        dtype = np.dtype(_STORAGES[kind])
        if not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise ValueError("a tensor has an impossible shape")
        self._spend(math.prod(max(n, 1) for n in shape))
        stored = np.frombuffer(self._storages[key], dtype)
        at = np.array(offset)
        # Indexing checks the bounds, which a view would not.
        for length, stride in zip(shape, strides, strict=True):
            at = at[..., None] + np.arange(length) * stride
        values = np.asarray(stored[at])
        if kind == "BFloat16":  # the upper half of a float32
            values = np.asarray(values.astype(np.uint32) << 16).view(np.float32)
        return values if shape else values.item()

    def _array(self, data: Any, dtype: _StandIn, shape: tuple[int, ...], order: Any) -> Any:
        code, data = f"{dtype.state[1]}{dtype.args[0]}", self.outer(data)
        if isinstance(data, list):  # an array of objects
            return data
        if not re.fullmatch(r"[<>|=][biufU]\d+", code):
            return f"<a numpy array of type {code}>"
        if code.endswith("U0"):
            return ""
        self._spend(math.prod(max(int(n), 1) for n in shape))
        values = np.frombuffer(data, code).reshape(shape, order=order)
        return values if shape else values.item()


def _check_sizes(data: bytes) -> None:
    """The unpickler sets memory aside for whatever length or slot number the file claims."""
    slot = rb"r...[\x00-\x%02x]" % min(len(data) >> 26, 255)
    usual = re.compile(
        rb"(?:G.{8}|[Khq].|M..|[Jj]....|%s|[\](eNau}s\x88\x89\x94]){1,10000}" % slot, re.DOTALL
    )
    stream = io.BytesIO(data)
    while True:
        while found := usual.match(data, stream.tell()):  # many times quicker than one by one
            stream.seek(found.end())
        opcode, _, _ = next(pickletools.genops(stream))
        if opcode.name == "STOP":
            return
        if opcode.name in ("PUT", "LONG_BINPUT", "EXT1", "EXT2", "EXT4"):
            raise ValueError(f"it holds a {opcode.name} instruction that torch.save would not write")
