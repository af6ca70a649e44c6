"""Where the records of a CSV file end. Arrow lets an unclosed quote swallow the rows after it, so this checks them."""

import numpy as np

from pipeflow.io.records import MalformedError, after_last_line

_QUOTE = ord('"')
_NOT_CLOSED = 'a quote opens a field and is not closed at its end; write a quote as ""'


def quoted_ranges(data: bytes, delimiter: str) -> list[int]:
    """The offsets of each quoted field's opening and closing quote. The last field may lack its closing one."""
    padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(padded == _QUOTE)
    edge = np.zeros(256, bool)
    edge[list(f'{delimiter}\r\n"'.encode())] = True
    if edge[padded[quotes[::2] - 1]].all() and edge[padded[quotes[1::2] + 1]].all():
        return list((quotes - 1).tolist())
    ranges: list[int] = []
    for at in (quotes - 1).tolist():  # some quote is inside an unquoted field, as in 5" nail, or the file is damaged
        if len(ranges) % 2:
            if not edge[padded[at + 2]] and data[at + 1 : at + 65].lstrip(b" ")[:1] not in f"{delimiter}\r\n".encode():
                raise MalformedError(ranges[-1], _NOT_CLOSED)
            ranges.append(at)
        elif edge[padded[at]] and (padded[at] != _QUOTE or ranges[-1:] == [at - 1]):
            ranges.append(at)
    return ranges


def after_last_record(data: bytes, delimiter: str) -> int:
    if b'"' not in data:
        return after_last_line(data)
    edges = [0, *quoted_ranges(data, delimiter), len(data)]
    for index in reversed(range(0, len(edges) - 1, 2)):
        if end := after_last_line(data, edges[index], edges[index + 1]):
            return end
    return 0


def check_closed(data: bytes, delimiter: str) -> None:
    if b'"' in data and len(ranges := quoted_ranges(data, delimiter)) % 2:
        raise MalformedError(ranges[-1], "a quote is never closed; the file is cut off, or the quote must be doubled")
