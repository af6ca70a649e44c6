"""The text of many tiny files, which a format can then parse in one go."""

import codecs
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence

from pipeflow.formats.files import File

_LINE_FEED = ord("\n")
_PATIENCE = 0.01  # seconds
_reading = threading.Lock()


def contents(files: Sequence[File], encoding: str) -> list[bytes]:
    """UTF-8 without a byte order mark, each ending in a line end. The files are local and not compressed."""
    with _taking_turns():
        stored = list(map(_stored_bytes, files))
    recoded = stored if encoding == "utf-8" else [data.decode(encoding).encode() for data in stored]
    texts = [data.removeprefix(codecs.BOM_UTF8) for data in recoded]
    found = [text if not text or text[-1] == _LINE_FEED else text + b"\n" for text in texts]
    if "\0" in b"".join(found).decode():
        raise ValueError("a file may be in another encoding")
    return found


@contextlib.contextmanager
def _taking_turns() -> Iterator[None]:
    """Threads that read cached files only pass the GIL back and forth. Behind slow storage they go on side by side."""
    mine = _reading.acquire(timeout=_PATIENCE)
    try:
        yield
    finally:
        if mine:
            _reading.release()


def _stored_bytes(file: File) -> bytes:
    descriptor = os.open(file.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        data = os.read(descriptor, (file.size or 0) + 1)
    finally:
        os.close(descriptor)
    if len(data) != file.size:
        raise ValueError("the file has changed")
    return data
