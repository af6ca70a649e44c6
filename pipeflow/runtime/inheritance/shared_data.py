"""Data that lies in a shared mapping is sent as its place in the mapped file, so that all processes see one copy."""

import bisect
import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.memory import Array

CTYPES = (ctypes._SimpleCData, ctypes.Array, ctypes.Structure)


class _MappedFile(NamedTuple):
    """It unpickles as the file's bytes, mapped once however many arrays lie in it."""

    path: str
    writable: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, (self.path, np.uint8, "r+" if self.writable else "r")


class _Mapping(NamedTuple):
    start: int
    stop: int
    offset: int
    writable: bool
    inode: int
    name: str

    @classmethod
    def parse(cls, span: bytes, mode: bytes, offset: bytes, device: bytes, inode: bytes, name: bytes) -> "_Mapping":
        start, stop = (int(address, 16) for address in span.split(b"-"))
        return cls(start, stop, int(offset, 16), b"w" in mode, int(inode), os.fsdecode(name.removesuffix(b"\n")))


class SharedData:
    """Reducers for a pickler. Each returns `NotImplemented` for a value that must be copied."""

    def __init__(self, same_machine: bool) -> None:
        self._same_machine = same_machine
        self._files: dict[tuple[str, int, bool], _MappedFile | None] = {}

    @functools.cached_property
    def _mappings(self) -> list[_Mapping]:
        with open("/proc/self/maps", "rb") as listing:
            lines = [line.split(maxsplit=5) for line in listing if b"s " in line[:40]]
        return [_Mapping.parse(*line) for line in lines if len(line) == 6]

    def _locate(self, address: int) -> tuple[_MappedFile, int] | None:
        if sys.platform != "linux" or not (place := bisect.bisect(self._mappings, (address, np.inf))):
            return None
        if address >= (mapping := self._mappings[place - 1]).stop:
            return None
        if (key := (mapping.name, mapping.inode, mapping.writable)) not in self._files:
            path = self._path_of(mapping)
            self._files[key] = None if path is None else _MappedFile(path, mapping.writable)
        file = self._files[key]
        return None if file is None else (file, mapping.offset + address - mapping.start)

    def _path_of(self, mapping: _Mapping) -> str | None:
        """A file that was deleted or replaced can still be opened through a descriptor of this process."""
        if os.path.isfile(mapping.name):
            return mapping.name if self._same_machine or not mapping.name.startswith("/dev/shm/") else None
        for entry in list(os.scandir(f"/proc/{os.getpid()}/fd")) if self._same_machine else ():
            with contextlib.suppress(OSError):  # another thread has closed it
                if os.readlink(entry.path) == mapping.name and entry.stat().st_ino == mapping.inode:
                    return entry.path if entry.is_file() else None
        return None

    def reduce_array(self, array: Array) -> Any:
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if whole.base is None or not array.size or type(array) not in (np.ndarray, np.memmap):
            return NotImplemented
        place = self._locate(array.ctypes.data) if sys.platform == "linux" else _place_by_name(array, whole)
        return NotImplemented if place is None else (np.ndarray, (array.shape, array.dtype, *place, array.strides))

    def reduce_tensor(self, tensor: Any) -> Any:
        """For one on which `share_memory_` was called."""
        storage = tensor.untyped_storage()
        if (place := self._locate(storage.data_ptr())) is None or place[1] or not place[0].writable:
            return NotImplemented
        view = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _shared_tensor, (place[0].path, storage.nbytes(), tensor.dtype, view)

    def reduce_ctypes(self, value: Any) -> Any:
        """For a `RawValue` or `RawArray`."""
        if not hasattr(value, "_wrapper"):
            return NotImplemented
        kind, length = (value._type_, len(value)) if isinstance(value, ctypes.Array) else (type(value), None)
        return _shared_ctypes, (kind, length, *self._place_of(value))

    def reduce_synchronized(self, value: Any) -> Any:
        """For a `Value` or `Array`."""
        file, offset = self._place_of(value.get_obj())
        return _synchronized, (value.get_obj(), file.path, offset)

    def _place_of(self, value: Any) -> tuple[_MappedFile, int]:
        if (place := self._locate(ctypes.addressof(value))) is None:
            raise TypeError("a multiprocessing.Value or Array reaches only pipeflow's own workers, and only on Linux")
        return place


def _place_by_name(array: Array, whole: Any) -> tuple[_MappedFile, int] | None:
    if (
        not isinstance(whole, np.memmap)
        or not isinstance(whole.base, mmap.mmap)
        or not whole.filename
        or whole.mode == "c"
    ):
        return None
    return _MappedFile(str(whole.filename), whole.mode != "r"), whole.offset + array.ctypes.data - whole.ctypes.data


def _shared_tensor(path: str, size: int, dtype: Any, view: tuple[Any, ...]) -> Any:
    import torch

    storage: Any = torch.UntypedStorage.from_file(path, True, size)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, *view)


def _shared_ctypes(kind: Any, length: int | None, memory: Array, offset: int) -> Any:
    return (kind if length is None else kind * length).from_buffer(memory, offset)


def _synchronized(value: Any, path: str, offset: int) -> Any:
    from multiprocessing import sharedctypes

    return sharedctypes.synchronized(value, _ByteLock(path, offset))  # type: ignore[call-overload]


class _ByteLock:
    """A re-entrant lock among workers, on one byte of a file. The value's own lock has no name to open it by."""

    def __init__(self, path: str, offset: int) -> None:
        self._file, self._offset, self._depth, self._threads = _opened(path), offset, 0, threading.RLock()

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        if not self._threads.acquire(block, -1 if timeout is None else timeout):
            return False
        self._depth += 1
        if self._depth == 1:
            self._at_byte("LOCK_EX")
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._at_byte("LOCK_UN")
        self._threads.release()

    def _at_byte(self, operation: str) -> None:
        import fcntl

        fcntl.lockf(self._file, getattr(fcntl, operation), 1, self._offset)

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


@functools.cache
def _opened(path: str) -> int:
    """It stays open, since closing any descriptor of a file drops all of a process's locks on it."""
    return os.open(path, os.O_RDWR)
