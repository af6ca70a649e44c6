"""Plain text: one row for each line."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeflow.formats import records
from pipeflow.formats.base import Block, Format, Piece, Wanted

_SCHEMA = pa.schema({"text": pa.large_string()})
_TINY = 1024  # bytes below which the calls of NumPy take longer than a split


class Text(Format):
    columns = ("text",)

    def __init__(self, keep_empty: bool, encoding: str) -> None:
        self.keep_empty, self.encoding = keep_empty, records.canonical(encoding)

    def sample(self, pieces: Sequence[Piece], wanted: Wanted) -> list[Block]:
        return []

    def blocks(self, piece: Piece, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, line, row = offset or (0, 1, 0)
        for span in records.spans_of(piece.file, self.encoding, records.after_last_line, start, line):
            lines = self._lines(span.data)
            yield Block(piece.file, (span.start, span.line, row), row, pa.Table.from_arrays([lines], schema=_SCHEMA))
            row += len(lines)

    def _lines(self, data: bytes) -> pa.Array:
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if len(data) < _TINY:
            lines = data.removesuffix(b"\n").decode().split("\n")
            return pa.array(lines if self.keep_empty else list(filter(None, lines)), pa.large_string())
        ends = np.flatnonzero(np.frombuffer(data.removesuffix(b"\n") + b"\n", np.uint8) == ord("\n"))
        offsets = np.concatenate([[0], ends - np.arange(len(ends))])
        if not self.keep_empty:
            offsets = offsets[np.diff(offsets, prepend=-1) > 0]
        return pa.LargeStringArray.from_buffers(
            len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b""))
        )
