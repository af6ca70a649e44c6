"""The pickler for users' functions and sources. It notes the code and the random generators that it meets."""

import functools
import io
import sys
import threading
import types
from concurrent.futures import Executor
from typing import Any

import numpy as np

from pipeflow.columns.cells import is_plain_tensor
from pipeflow.io.pickling import Pickler
from pipeflow.randomness.generators import global_generators, is_generator
from pipeflow.runtime.inheritance.shared_data import CTYPES, SharedData

ADVICE = (
    "build what holds locks, files or connections inside pf.per_worker, or open it on first use in the worker, or use "
    "no processes (python_multiprocessing=False, or a DataLoader's num_workers=0)"
)
_CODE = (type, types.FunctionType, types.ModuleType)
_CACHED_FUNCTION = type(functools.cache(print))
_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class Unsent:
    """Stands in a worker for a part of a global that could not be sent. Any use of it raises."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsent, (self.kind,)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError(f"a global holds a {self.kind}, which cannot be sent to a worker process; {ADVICE}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._refuse()

    __call__ = __getitem__ = __iter__ = __next__ = __len__ = __bool__ = __enter__ = __exit__ = __array__ = _refuse


class CodePickler(Pickler):
    """If `lenient`, what cannot be pickled becomes `Unsent`: a module's globals hold much that a worker never uses."""

    def __init__(self, shared: SharedData, lenient: bool = False) -> None:
        super().__init__()
        self.shared, self.lenient = shared, lenient
        self.code: list[Any] = []
        self.generators: list[Any] = []
        self.instances: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CODE):
            self.code.append(value)
            return super().reducer_override(value)
        if isinstance(value, np.ndarray):
            return self.shared.reduce_array(value)
        self.instances.add(id(value))
        try:
            reduced = self._reduce_instance(value)
            if reduced is NotImplemented and self.lenient and type(value) not in self.dispatch_table:
                return value.__reduce_ex__(5)
            return reduced
        except Exception:
            if not self.lenient:
                raise
            return (
                (_new_lock, (_LOCKS[type(value)],))
                if type(value) in _LOCKS
                else Unsent(type(value).__name__).__reduce__()
            )

    def _reduce_instance(self, value: Any) -> Any:
        if is_plain_tensor(value):
            return self._reduce_tensor(value)
        if is_generator(value):
            return self._reduce_generator(value)
        if isinstance(value, io.IOBase) and not _can_be_copied(value):
            raise TypeError(f"an open file, {getattr(value, 'name', value)!r}, cannot be shared with a worker process")
        if isinstance(value, Executor | threading.Thread):
            raise TypeError(f"a copy of a {type(value).__name__} would have no threads behind it")
        if isinstance(value, CTYPES):
            return self.shared.reduce_ctypes(value)
        if isinstance(value, getattr(sys.modules.get("multiprocessing.sharedctypes"), "SynchronizedBase", ())):
            return self.shared.reduce_synchronized(value)
        if type(value) is _CACHED_FUNCTION:
            self.code.append(value.__wrapped__)
        elif type(value).__module__ == "tokenizers" and getattr(value, "encode_special_tokens", False):
            return _splitting_tokenizer, (value.to_str(),)
        return super().reducer_override(value)

    def _reduce_tensor(self, tensor: Any) -> Any:
        if self.lenient and not tensor.is_cpu:
            raise TypeError("a forked worker could not use it either")
        shared = type(tensor) is sys.modules["torch"].Tensor and tensor.is_cpu and tensor.is_shared()
        reduced = self.shared.reduce_tensor(tensor) if shared else NotImplemented
        return super().reducer_override(tensor) if reduced is NotImplemented else reduced

    def _reduce_generator(self, generator: Any) -> Any:
        for number, own in enumerate(global_generators()):
            if generator is own:  # as behind `from random import choice`
                return _global_generator, (number,)
        self.generators.append(generator)
        return NotImplemented


def _can_be_copied(file: Any) -> bool:
    """cloudpickle would copy the content of a text file, whose positions then count characters and not bytes."""
    streams = sys.stdout, sys.stderr
    return not isinstance(file, io.TextIOWrapper) or any(file is own for own in streams)


def _global_generator(number: int) -> Any:
    if number == 2:
        import torch  # noqa: F401
    return global_generators()[number]


def _new_lock(kind: str) -> Any:
    return getattr(threading, kind)()


def _splitting_tokenizer(content: str) -> Any:
    """Pickling a tokenizer loses this setting."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(content)
    tokenizer.encode_special_tokens = True
    return tokenizer
