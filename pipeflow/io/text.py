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
    _sampled_files = 0  # the type is always the same

    def __init__(self, keep_empty: bool, encoding: str) -> None:
        self.keep_empty, self.encoding = keep_empty, records.canonical(encoding)

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, line, row = offset or (0, 1, 0)
        for span in records.spans_of(fragment.file, self.encoding, records.after_last_line, start, line):
            table = self._lines(_with_line_feeds(span.data))[0]
            yield Block(fragment.file, (span.start, span.line, row), row, table)
            row += len(table)

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        texts = list(map(_with_line_feeds, tiny_files.contents(fragments, self.encoding)))
        table, ends = self._lines(b"".join(texts))
        return table, np.diff(ends.searchsorted(np.cumsum(list(map(len, texts)))), prepend=0).tolist()

    def _lines(self, data: bytes) -> tuple[pa.Table, Array]:
        """The lines as a table, and the offset in `data` at which each ends."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        ends = np.append(ends, len(data)) if data[-1:] not in b"\n" else ends
        offsets = np.concatenate([[0], ends - np.arange(len(ends))])
        if not self.keep_empty:
            kept = np.diff(offsets, prepend=-1) > 0
            offsets, ends = offsets[kept], ends[kept[1:]]
        buffers = pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b""))
        return pa.Table.from_arrays([pa.LargeStringArray.from_buffers(len(ends), *buffers)], schema=_SCHEMA), ends


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
