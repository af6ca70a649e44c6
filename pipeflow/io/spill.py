"""Chunks in a temporary file, mapped back into memory."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.objects import as_strings
from pipeflow.io import pickling

_ALIGNMENT = 64


def spilled(chunks: Iterator[Chunk], directory: Path, owner: Any) -> list[Chunk]:
    """The same chunks, with their arrays in a file that lasts as long as `owner`."""
    directory.mkdir(parents=True, exist_ok=True)
    file = tempfile.NamedTemporaryFile(prefix="pipeflow-cache-", dir=directory)  # noqa: SIM115
    remove = weakref.finalize(owner, file.close)
    try:
        stored = [_write(chunk, file) for chunk in chunks]
        file.flush()
    except BaseException:
        remove()
        raise
    mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"")
    return [pickling.loads(payload, [mapped[span] for span in spans]) for payload, spans in stored]


def _write(chunk: Chunk, file: IO[bytes]) -> tuple[bytes, list[slice]]:
    columns = {name: as_strings(column) or column for name, column in chunk.columns.items()}  # Arrow's can be mapped
    payload, buffers = pickling.dumps(Chunk(columns, chunk.ids), local=True)
    spans = []
    for buffer in buffers:
        spans.append(slice(file.tell(), file.tell() + len(buffer)))
        file.write(buffer)
        file.write(bytes(-file.tell() % _ALIGNMENT))
    return payload, spans
