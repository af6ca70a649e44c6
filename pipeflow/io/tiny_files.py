"""Reading many small local files at once."""

import codecs
import io
import os
import threading
from collections.abc import Sequence

from pipeflow.io.format import Fragment

_LINE_FEED = ord("\n")
_FILES_AT_ONCE = 64
_LOCK_SECONDS = 0.004
_reading = threading.Lock()


def contents(fragments: Sequence[Fragment], encoding: str) -> list[bytes]:
    """Reads local, uncompressed files as UTF-8 with no byte order mark, each ending in a line feed."""
    stored = read_all([fragment.file.path for fragment in fragments], [fragment.file.size for fragment in fragments])
    recoded = stored if encoding == "utf-8" else [data.decode(encoding).encode() for data in stored]
    texts = [data.removeprefix(codecs.BOM_UTF8) for data in recoded]
    found = [text if not text or text[-1] == _LINE_FEED else text + b"\n" for text in texts]
    if "\0" in b"".join(found).decode():
        raise ValueError("a file may be in another encoding")
    return found


def read_all(paths: Sequence[str], likely_sizes: Sequence[int | None]) -> list[bytes]:
    """One thread reads at a time, as more only fight for the GIL. On slow storage the wait times out, and all read."""
    stored: list[bytes] = []
    for start in range(0, len(paths), _FILES_AT_ONCE):
        mine, turn = _reading.acquire(timeout=_LOCK_SECONDS), slice(start, start + _FILES_AT_ONCE)
        try:
            stored += map(_read, paths[turn], likely_sizes[turn])
        finally:
            if mine:
                _reading.release()
    return stored


def _read(path: str, size: int | None) -> bytes:
    """Reads a whole file in half the system calls that `open().read()` makes."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size if size is None else size
        if len(data := os.read(descriptor, size + 1)) == size:
            return data
        return data + io.FileIO(descriptor, closefd=False).readall()
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
