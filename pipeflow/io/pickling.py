"""Pickling for other processes: lambdas and local classes by value, large arrays out of band."""

import io
import linecache
import mmap
import pickle
import re
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from pipeflow.columns.cells import is_tensor, tensor_as_array
from pipeflow.errors import WorkerError

_OUT_OF_BAND = 2**12

# A class that was pickled by value comes back as its id, since unpickling it again would replace its methods.
_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Pickled(NamedTuple):
    payload: bytes
    buffers: list[Any]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, keep: Callable[[pickle.PickleBuffer], bool], reply: bool, local: bool) -> None:
        super().__init__(file, protocol=5, buffer_callback=keep)
        self.reply, self.local = reply, local
        self.classes: dict[int, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._reduce_class(value)
        if isinstance(value, np.memmap) and not self.reply:
            return _reduce_memmap(value)
        if isinstance(value, types.CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return _code_in_file, (*self.dispatch_table[types.CodeType](value), value.co_filename)
        return _reduce_tensor(value) if is_tensor(value) else super().reducer_override(value)

    def _reduce_class(self, kind: type) -> Any:
        if self.reply and kind in _received:
            return _class_sent, (_received[kind],)
        reduced = super().reducer_override(kind)  # NotImplemented for a class that can be imported by name
        if reduced is not NotImplemented and self.local:
            _sent[id(kind)] = kind
            return _class_sent, (id(kind),)
        if reduced is not NotImplemented and not self.reply:
            _sent[id(kind)] = self.classes[id(kind)] = kind
        return reduced


def dumps(value: Any, *, reply: bool = False, local: bool = False) -> Pickled:
    """`reply` marks a worker's answer to the main process, and `local` data that this same process will load."""
    buffers: list[Any] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _OUT_OF_BAND:
            buffers.append(raw)
        return raw.nbytes < _OUT_OF_BAND

    file = io.BytesIO()
    pickler = _Pickler(file, keep_in_band, reply, local)
    pickler.dump(value)
    pickler.dump(dict(pickler.classes))
    return Pickled(file.getvalue(), buffers)


def loads(payload: Any, buffers: Iterable[Any]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(payload), buffers=buffers)
    value = unpickler.load()
    _received.update({kind: token for token, kind in unpickler.load().items()})
    return value


def _code_in_file(build: Callable[..., types.CodeType], arguments: tuple[Any, ...], file: str) -> types.CodeType:
    return build(*arguments).replace(co_filename=file)


def _class_sent(token: int) -> type:
    return _sent[token]


def _reduce_tensor(tensor: Any) -> Any:
    """Sends a plain tensor as an array, out of band. Torch's own pickling would copy its data into the stream."""
    import torch

    plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided
    if not plain or tensor.requires_grad or tensor.is_quantized:
        return NotImplemented
    return _tensor_from, tensor_as_array(tensor)


def _tensor_from(array: Any, viewed_as: str | None) -> Any:
    import torch

    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor.view(getattr(torch, viewed_as)) if viewed_as else tensor


def _reduce_memmap(view: Any) -> Any:
    """Sends a memory-mapped array as its file's name, so that the receiver maps it too and nothing is copied."""
    whole = view
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole.base, mmap.mmap) or not whole.filename or whole.mode == "c":
        return NotImplemented
    start = view.ctypes.data - whole.ctypes.data
    return _map_file, (str(whole.filename), whole.offset, whole.nbytes, view.shape, view.dtype, start, view.strides)


def _map_file(path: str, offset: int, size: int, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r", offset, size), start, strides)


class RemoteTracebackError(Exception):
    """Shows, as an error's cause, where it was raised in the worker."""


class Portable:
    """Wraps a worker's exception for pickling. It unpickles as the exception or, failing that, as a `WorkerError`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error, trace = self.error, "\n" + "".join(traceback.format_exception(self.error)).rstrip()
        bare = _without_init, (type(error), error.args, vars(error))
        for build, arguments in ((_same, (error,)), bare):
            try:
                copy = build(*cloudpickle.loads(cloudpickle.dumps(arguments)))
            except Exception:
                continue
            if type(copy) is type(error) and str(copy) == str(error):
                return _with_trace, (build, arguments, trace)
        return _with_trace, (WorkerError, (f"{type(error).__name__}: {error}",), trace)


def _same(error: BaseException) -> BaseException:
    return error


def _without_init(kind: type[BaseException], arguments: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    """Pickle calls `kind(*error.args)`, which is wrong for most classes that define their own `__init__`."""
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(state)
    return error


def _with_trace(build: Callable[..., BaseException], arguments: tuple[Any, ...], trace: str) -> BaseException:
    error = build(*arguments)
    error.__cause__ = RemoteTracebackError(re.sub(r'(?m)^  File "(.+)", line (\d+), .*\n(?!    )', _with_source, trace))
    return error


def _with_source(frame: re.Match[str]) -> str:
    """Adds a frame's source line, since only the main process has the code of a notebook's cells."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return frame[0] + (f"    {line}\n" if line else "")
