"""Buffers in an anonymous file, which the kernel frees when the last process lets go of it."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

AVAILABLE = hasattr(os, "memfd_create")
_ALIGNMENT = 64
_STEP = 2**22


def create() -> int | None:
    try:
        return os.memfd_create("pipeflow") if AVAILABLE else None
    except OSError:
        return None


def starts_of(sizes: Sequence[int], first: int = 0) -> list[int]:
    """The aligned offset of each buffer, followed by the offset of their end."""
    starts = [first]
    for size in sizes:
        starts.append(starts[-1] + size + -size % _ALIGNMENT)
    return starts


def write(file: int, buffers: Sequence[memoryview], first: int = 0) -> bool:
    """Returns False if there is no room. It uses `pwrite`, since writing to a full mapping would raise SIGBUS."""
    try:
        for buffer, start in zip(buffers, starts_of([len(buffer) for buffer in buffers], first), strict=False):
            done = 0
            while done < len(buffer):
                done += os.pwrite(file, buffer[done:], start + done)
    except OSError:
        return False
    return True


def read_into(file: int, target: Any, start: int) -> None:
    view, done = memoryview(target), 0
    while done < len(view):
        done += os.preadv(file, [view[done:]], start + done)


def holds(file: int, buffers: Sequence[memoryview]) -> bool:
    """Whether the file already holds exactly these buffers."""
    scratch = np.empty(_STEP, np.uint8)
    for buffer, start in zip(buffers, starts_of([len(buffer) for buffer in buffers]), strict=False):
        for done in range(0, len(buffer), _STEP):
            part = np.frombuffer(buffer[done : done + _STEP], np.uint8)
            read_into(file, scratch[: len(part)], start + done)
            if not np.array_equal(part, scratch[: len(part)]):
                return False
    return True


def map_buffers(file: int, sizes: Sequence[int]) -> list[memoryview]:
    """Views of what `write` stored. Changes to them stay in this process."""
    if not sizes:
        return []
    whole = memoryview(mmap.mmap(file, 0, access=mmap.ACCESS_COPY))
    return [whole[start : start + size] for start, size in zip(starts_of(sizes), sizes, strict=False)]


def map_shared(file: int, start: int, size: int) -> Any:
    """A writable buffer over a part of the file, or None. Unlike `mmap.mmap`, it holds no descriptor of its own."""
    library = ctypes.CDLL(None)
    library.mmap.restype, length = ctypes.c_ssize_t, ctypes.c_size_t(size)
    address = library.mmap(None, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, ctypes.c_int64(start))
    if address == -1:
        return None
    buffer = (ctypes.c_char * size).from_address(address)
    weakref.finalize(buffer, library.munmap, ctypes.c_void_p(address), length).atexit = False
    return buffer
