"""Plain text: one row for each line."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeflow.columns.memory import Array
from pipeflow.io import records, tiny_files
from pipeflow.io.format import Block, Format, Fragment, Wanted

_SCHEMA = pa.schema({"text": pa.large_string()})


class Text(Format):
    columns = ("text",)

    def __init__(self, keep_empty: bool, encoding: str) -> None:
        self.keep_empty, self.encoding = keep_empty, records.canonical(encoding)

    def sample(self, fragments: Sequence[Fragment], wanted: Wanted) -> list[Block]:
        return []

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, line, row = offset or (0, 1, 0)
        for span in records.spans_of(fragment.file, self.encoding, records.after_last_line, start, line):
            lines = self._lines(_with_line_feeds(span.data))[0]
            yield Block(fragment.file, (span.start, span.line, row), row, pa.Table.from_arrays([lines], schema=_SCHEMA))
            row += len(lines)

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        texts = list(
            map(_with_line_feeds, tiny_files.contents([fragment.file for fragment in fragments], self.encoding))
        )
        lines, ends = self._lines(b"".join(texts))
        counts = np.diff(ends.searchsorted(np.cumsum(list(map(len, texts)))), prepend=0)
        return pa.Table.from_arrays([lines], schema=_SCHEMA), counts.tolist()

    def _lines(self, data: bytes) -> tuple[pa.Array, Array]:
        """The rows, and where each ends in the data."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        ends = np.append(ends, len(data)) if data[-1:] not in b"\n" else ends
        offsets = np.concatenate([[0], ends - np.arange(len(ends))])
        if not self.keep_empty:
            kept = np.diff(offsets, prepend=-1) > 0
            offsets, ends = offsets[kept], ends[kept[1:]]
        letters = pa.py_buffer(data.replace(b"\n", b""))
        return pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(offsets), letters), ends


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
