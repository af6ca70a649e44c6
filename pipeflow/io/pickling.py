"""Pickling for other processes: lambdas and local classes by value, large arrays out of band."""

import functools
import io
import linecache
import pickle
import re
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle

from pipeflow.columns import tensor_parts
from pipeflow.columns.cells import is_plain_tensor, is_tensor, tensor_as_array
from pipeflow.errors import WorkerError

_OUT_OF_BAND = 2**12
_COUNT_BYTES = 4

# A class that was pickled by value comes back as its id, since unpickling it again would replace its methods.
_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Pickled(NamedTuple):
    payload: bytes
    buffers: list[Any]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`reply` marks a worker's answer to the main process, and `local` data that this same process will load."""

    def __init__(self, reply: bool = False, local: bool = False) -> None:
        self._file, self._buffers = io.BytesIO(), list[memoryview]()
        super().__init__(self._file, protocol=5, buffer_callback=functools.partial(_keep_in_band, self._buffers))
        self.reply, self.local = reply, local
        self.classes: dict[int, type] = {}
        self._count = 0

    def dump(self, value: Any) -> None:
        super().dump(value)
        self._count += 1

    def finish(self) -> Pickled:
        """All the values that were dumped, and then their number."""
        self.dump(dict(self.classes))
        self._file.write(self._count.to_bytes(_COUNT_BYTES))
        return Pickled(self._file.getvalue(), self._buffers)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._reduce_class(value)
        if isinstance(value, types.CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return _code_in_file, (*self.dispatch_table[types.CodeType](value), value.co_filename)
        if is_tensor(value):
            return _reduce_tensor(value)
        kind: Any = type(value)
        return _reduce_delegating(value) if _delegates(kind) else super().reducer_override(value)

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


def _keep_in_band(out_of_band: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    raw = buffer.raw()
    if raw.nbytes >= _OUT_OF_BAND:
        out_of_band.append(raw)
    return raw.nbytes < _OUT_OF_BAND


def dumps(value: Any, *, reply: bool = False, local: bool = False) -> Pickled:
    pickler = Pickler(reply, local)
    pickler.dump(value)
    return pickler.finish()


def loads(payload: Any, buffers: Iterable[Any]) -> Any:
    return load_all(payload, buffers)[0]


def load_all(payload: Any, buffers: Iterable[Any]) -> list[Any]:
    unpickler = pickle.Unpickler(io.BytesIO(payload), buffers=buffers)
    values = [unpickler.load() for _ in range(int.from_bytes(payload[-_COUNT_BYTES:]))]
    _received.update({kind: token for token, kind in values.pop().items()})
    return values


def _code_in_file(build: Callable[..., types.CodeType], arguments: tuple[Any, ...], file: str) -> types.CodeType:
    return build(*arguments).replace(co_filename=file)


def _class_sent(token: int) -> type:
    return _sent[token]


def _reduce_tensor(tensor: Any) -> Any:
    """Sends a tensor as an array, out of band. Torch's own pickling would copy its whole storage into the stream."""
    if not is_plain_tensor(tensor) or not tensor.is_cpu or tensor.requires_grad or tensor.is_quantized:
        return NotImplemented
    if tensor_parts.is_subclassed(tensor):
        return tensor_parts.with_class, (tensor_parts.without_class(tensor), type(tensor), vars(tensor))
    if type(tensor).__name__ != "Tensor":  # a frozen `Parameter`
        return NotImplemented
    if (memory := tensor_parts.spanned_memory(tensor)) is not None:
        return tensor_parts.strided, (memory, tuple(tensor.shape), tensor.stride())
    return _tensor_from, tensor_as_array(tensor)


def _tensor_from(array: Any, viewed_as: str | None) -> Any:
    import torch

    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor.view(getattr(torch, viewed_as)) if viewed_as else tensor


@functools.lru_cache(maxsize=1024)
def _delegates(kind: Any) -> bool:
    """Whether unpickling would ask its `__getattr__` for `__setstate__`, which fails on a still empty object."""
    plain = kind.__reduce_ex__ is object.__reduce_ex__ and not hasattr(kind, "__setstate__")
    return plain and hasattr(kind, "__getattr__") and not issubclass(kind, types.ModuleType)


def _reduce_delegating(value: Any) -> Any:
    reduced = value.__reduce_ex__(5)
    has_state = isinstance(reduced, tuple) and len(reduced) == 5 and type(reduced[2]) is dict
    return (*reduced, _set_attributes) if has_state else reduced


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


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
