"""JSON Lines, and arrays of records. This finds where records end; Arrow parses them."""

import bisect
import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from pipeflow.columns.base import spans
from pipeflow.columns.memory import Array
from pipeflow.io import records, tiny_files
from pipeflow.io.files import FileFormatError
from pipeflow.io.format import Block, Format, Fragment, Wanted
from pipeflow.io.records import MalformedError

DEPTH_LIMIT = 64
_SAMPLED_BYTES = 2**26
_BETWEEN = np.zeros(256, bool)
_BETWEEN[list(b" \t\r\n,[]")] = True


class Json(Format):
    def __init__(self, encoding: str) -> None:
        self.encoding = records.canonical(encoding)

    def sample(self, fragments: Sequence[Fragment], wanted: Wanted) -> list[Block]:
        """Samples more than other formats do, since a key can first appear late. It keeps only the types."""
        sample, size = [], 0
        for fragment in fragments:
            for block in self.named_blocks(fragment, None, wanted):
                sample.append(block._replace(table=block.table.schema.empty_table()))
                size += max(block.table.nbytes, records.span_bytes // 16)
                if size > _SAMPLED_BYTES:
                    return sample
        return sample

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, line, row, open_arrays = offset or (0, 1, 0, 0)
        for span in records.spans_of(fragment.file, self.encoding, _after_last_record, start, line):
            try:
                table, opened = _parse(span.data, *_find_records(span.data))
            except MalformedError as error:
                raise span.error(error.at, error.problem) from None
            if table is not None:
                yield Block(fragment.file, (span.start, span.line, row, open_arrays), row, table)
                row += table.num_rows
            open_arrays += opened
        if open_arrays:
            raise FileFormatError(f"{fragment.file} is cut off: its array of records has no closing bracket")

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        texts = tiny_files.contents(fragments, self.encoding)
        data, edges = b"".join(texts), np.cumsum(list(map(len, texts)))
        starts, ends = _find_records(data)
        (table, opened), before = _parse(data, starts, ends), starts.searchsorted(edges)
        closed = all(text.count(b"[", 0, text.find(b"{")) == text.count(b"]", text.rfind(b"}")) for text in texts)
        if table is None or opened or not closed or (before != ends.searchsorted(edges, "right")).any():
            raise ValueError("a file is cut off, or none has a record")
        return table, np.diff(before, prepend=0).tolist()


def _find_records(data: bytes) -> tuple[Array, Array]:
    """The offsets at which the outermost objects start and end. The last object may have no end yet."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    text = np.frombuffer(data, np.uint8)
    folded = text | 32  # setting this bit turns [ and ] into { and }
    brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    brackets = brackets[np.searchsorted(np.flatnonzero(text == ord('"')), brackets) % 2 == 0]
    steps = np.where(folded[brackets] == ord("{"), 1, -1)
    curly = text[brackets] >= ord("{")
    braces, depths = brackets[curly], np.cumsum(steps[curly])
    starts, ends = braces[(depths == 1) & (steps[curly] > 0)], braces[(depths == 0) & (steps[curly] < 0)] + 1
    if len(depths) and depths.min() < 0:
        raise MalformedError(int(braces[np.argmax(depths < 0)]), "a closing brace has no opening one")
    if len(steps) and (nesting := np.cumsum(steps)).max() > DEPTH_LIMIT:
        problem = f"the JSON is nested more than the limit of {DEPTH_LIMIT} levels, or brackets are left open"
        raise MalformedError(int(brackets[np.argmax(nesting > DEPTH_LIMIT)]), problem)
    return starts, ends


def _after_last_record(data: bytes) -> int:
    ends = _find_records(data)[1]
    return int(ends[-1]) if len(ends) else 0


def _parse(data: bytes, starts: Array, ends: Array) -> tuple[pa.Table | None, int]:
    """The records as a table, and how many more square brackets open than close between them."""
    if len(starts) > len(ends):
        raise MalformedError(int(starts[-1]), "a record is never closed; the file is damaged or cut off")
    text, gaps = np.frombuffer(data, np.uint8).copy(), np.append(0, ends)
    between = spans(gaps, np.append(starts, len(data)) - gaps)
    fillers = text[between]
    if not _BETWEEN[fillers].all():
        problem = 'expected a record, which is a JSON object such as {"id": 1}'
        raise MalformedError(int(between[np.argmin(_BETWEEN[fillers])]), problem)
    text[between] = ord("\n")
    opened = int(np.sum(fillers == ord("[")) - np.sum(fillers == ord("]")))
    if not len(starts):
        return None, opened
    try:
        table = _read(text, None)
    except pa.ArrowInvalid as error:
        raise _first_fault(text, starts.tolist(), ends.tolist(), str(error)) from None
    large = functools.partial(_type_of_large_numbers, data, starts, ends)
    schema = pa.schema({name: _exact_type(table[name].combine_chunks(), (name,), large) for name in table.column_names})
    return table if schema.equals(table.schema) else _read(text, schema), opened


def _first_fault(text: Array, starts: list[int], ends: list[int], problem: str) -> MalformedError:
    """Arrow does not always say where, so this looks for the shortest run of records that it refuses."""

    def refuses(last: int) -> bool:
        try:
            _read(text[: ends[last]], None)
        except pa.ArrowInvalid:
            return True
        return False

    row = min(bisect.bisect_left(range(len(starts)), True, key=refuses), len(starts) - 1)
    if "BIGINT" in problem:
        problem = "an integer needs over 64 bits and would be rounded; write it as a string"
    return MalformedError(starts[row], re.sub(r" in row \d+", "", problem))


def _read(text: Array, schema: pa.Schema | None) -> pa.Table:
    reading = pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    parsing = pa.json.ParseOptions(explicit_schema=schema, newlines_in_values=True)
    try:
        table = pa.json.read_json(pa.BufferReader(pa.py_buffer(text)), reading, parsing)
    except pa.ArrowInvalid:
        if not re.search(rb"NaN|Infinity", text.data):  # Python writes these, and Arrow may refuse them
            raise
        return _read_in_python(text)
    try:
        table.validate()
    except pa.ArrowInvalid:  # Arrow miscounts nulls that stand in a list before its first value
        return _read_in_python(text)
    return table


def _read_in_python(text: Array) -> pa.Table:
    decoder, written, rows, at = json.JSONDecoder(parse_float=_finite), text.tobytes().decode(), [], 0
    try:
        while (at := written.find("{", at)) >= 0:
            row, at = decoder.raw_decode(written, at)
            rows.append(row)
        return pa.Table.from_struct_array(pa.array(rows))
    except (ValueError, TypeError, OverflowError) as error:
        raise pa.ArrowInvalid(getattr(error, "msg", str(error))) from None


def _finite(written: str) -> float:
    if math.isinf(value := float(written)):
        raise ValueError(f"the number {written} is too large for float64")
    return value


def _exact_type(array: pa.Array, path: tuple[str, ...], type_of_large: Callable[..., pa.DataType]) -> pa.DataType:
    """Undoes two of Arrow's guesses: strings that look like dates, and integers too large for int64."""
    kind = array.type
    if pa.types.is_struct(kind):
        children = zip(kind.names, array.flatten(), strict=True)
        return pa.struct([(name, _exact_type(child, (*path, name), type_of_large)) for name, child in children])
    if pa.types.is_list(kind):
        return pa.list_(_exact_type(array.flatten(), path, type_of_large))
    if pa.types.is_floating(kind) and (pc.max(pc.abs(array)).as_py() or 0) >= 2**53:
        return type_of_large(path)
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _type_of_large_numbers(data: bytes, starts: Array, ends: Array, path: tuple[str, ...]) -> pa.DataType:
    """Python parses the records again, since Arrow has already rounded these numbers to floats."""
    bounds = zip(starts.tolist(), ends.tolist(), strict=True)
    found = [(at, number) for at, end in bounds for number in _at(json.loads(data[at:end]), path)]
    if all(type(number) is int and 0 <= number < 2**64 for _, number in found):
        return pa.uint64()
    for at, number in found:
        if type(number) is int and (abs(number) > 1e308 or float(number) != number):
            problem = f"the integer {number} in {'.'.join(path)!r} would be rounded; write it as a string"
            raise MalformedError(at, problem)
    return pa.float64()


def _at(value: Any, path: tuple[str, ...]) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif value is not None:
        yield from _at(value.get(path[0]), path[1:]) if path else [value]
