"""Reading a text file in spans of whole records."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow.io.files import File, FileFormatError

RECORD_LIMIT = 2**28
span_bytes = 2**20
_TOO_LONG = "a line or record is over the limit of 256 MiB, or a quote or bracket is never closed"


class MalformedError(ValueError):
    """A syntax error at the byte offset `at` of some data. `Span.error` adds the file and the line."""

    def __init__(self, at: int, problem: str) -> None:
        self.at, self.problem = at, problem


class Span(NamedTuple):
    file: File
    start: int
    line: int  # the line number of its first byte, counted from 1
    data: bytes

    def error(self, at: int, problem: str) -> FileFormatError:
        return FileFormatError(f"{self.file}, line {self.line + line_ends(self.data[:at])}: {problem}")


def canonical(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, such as 'latin-1', not {encoding!r}") from None


def line_ends(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # in blocks, since one large temporary array would cost fresh pages
    counts = (np.count_nonzero(codes[start : start + 2**17] == ord("\n")) for start in range(0, len(data), 2**17))
    return int(sum(counts)) or data.count(b"\r")


def after_last_line(data: bytes, start: int = 0, stop: int | None = None) -> int:
    """Where the last whole line ends, or 0. A CR at the very end may be half of a CRLF."""
    stop = len(data) if stop is None else stop
    return max(data.rfind(b"\n", start, stop), data.rfind(b"\r", start, min(stop, len(data) - 1))) + 1


def spans_of(file: File, encoding: str, cut: Callable[[bytes], int], start: int = 0, line: int = 1) -> Iterator[Span]:
    """Yields UTF-8 with no byte order mark. `cut(data)` gives the end of the last whole record, or 0 for none."""
    with file.stream(start, encoding) as stream:
        data, size = b"", span_bytes
        while True:
            data, ended = _filled(data, stream, max(size, 4), file.size)
            if not start:
                data, start = _after_byte_order_mark(file, encoding, data)
            span = _whole_records(Span(file, start, line, data), len if ended else cut)
            if end := len(span.data):
                yield span
            if ended:
                return
            if not end and len(data) > RECORD_LIMIT + 1:
                raise span.error(0, _TOO_LONG)
            size = span_bytes if end else min(4 * size, RECORD_LIMIT + 2)
            start, line, data = start + end, line + line_ends(span.data), data[end:]


def _after_byte_order_mark(file: File, encoding: str, data: bytes) -> tuple[bytes, int]:
    if b"\0" in data[:4]:
        raise FileFormatError(f"{file} is not {encoding} text; if it is UTF-16 or UTF-32, say so with encoding=")
    return (data[3:], 3) if data.startswith(codecs.BOM_UTF8) else (data, 0)


def _filled(data: bytes, stream: Any, size: int, stored: int | None) -> tuple[bytes, bool]:
    """Extends `data` to `size` bytes, and tells if the stream ended. Reads start small, as each allocates in full."""
    most = (stored or 0) + 1
    while fresh := stream.read(max(1, min(size - len(data), most))):
        data, most = data + fresh, most if len(fresh) < most else size
        if len(data) >= size:
            return data, False
    return data, True


def _whole_records(span: Span, cut: Callable[[bytes], int]) -> Span:
    try:
        whole = span.data[: cut(span.data)]
        if not whole.isascii():
            whole.decode()
    except MalformedError as error:
        raise span.error(error.at, error.problem) from None
    except UnicodeDecodeError as error:
        advice = "name the file's encoding, as in encoding='cp1252'"
        raise span.error(error.start, f"the byte {span.data[error.start]:#x} is not UTF-8; {advice}") from None
    return Span(span.file, span.start, span.line, whole)
