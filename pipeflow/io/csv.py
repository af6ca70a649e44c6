"""CSV. Arrow only splits the fields; `csv_types` converts them, since Arrow's guesses can change a value."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeflow import checks
from pipeflow.columns.objects import Strings
from pipeflow.io import csv_quotes, records, tiny_files
from pipeflow.io.csv_header import SKIP_ROWS, Header, read_header
from pipeflow.io.csv_types import TEXT, Converter, Kind, parse_kind
from pipeflow.io.files import FileFormatError, naming
from pipeflow.io.format import Block, Format, Fragment, SchemaCaster, Wanted, if_present

_DEFAULT_KINDS = {int: pa.int32(), float: pa.float32(), str: TEXT}
_NO_ROW = re.compile(rb'\xef\xbb\xbf|"?sep=|[,;|\t ]*[\r\n]')  # lines that may stand above a header
_TOTAL = r"(?i)\s*(grand )?(totals?|sum):?\s*"


@dataclasses.dataclass
class Csv(Format):
    delimiter: str | None
    defaults: Sequence[int | float | str] | None
    names: tuple[str, ...] | None
    types: Mapping[str, Any] | None
    null_values: Sequence[str] | None
    skip_rows: int
    decimal_point: str
    encoding: str

    def __post_init__(self) -> None:
        if self.delimiter is not None and not (isinstance(self.delimiter, str) and len(self.delimiter.encode()) == 1):
            raise ValueError(f"field_delim must be one ASCII character, not {self.delimiter!r}")
        if self.defaults is not None and not set(map(type, self.defaults)) <= _DEFAULT_KINDS.keys():
            raise TypeError(f"column_defaults must be a list of integers, floats and strings, not {self.defaults!r}")
        self.converter = Converter(self.null_values, self.decimal_point)
        checks.integer("skip_rows", self.skip_rows, 0)
        self.columns, self.encoding = self.names, records.canonical(self.encoding)
        self.kinds = {name: parse_kind(name, dtype) for name, dtype in (self.types or {}).items()}

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        header = read_header(fragment.file, self.encoding, self.delimiter, self.names, self.skip_rows)
        if header is None:
            return
        start, line, row = offset or (header.start, header.line, 0)
        cut = functools.partial(csv_quotes.after_last_record, delimiter=header.delimiter)
        for span in records.spans_of(fragment.file, self.encoding, cut, start, line):
            try:
                table = _split(span.data, header)
            except records.MalformedError as error:
                raise span.error(error.at, error.problem) from None
            yield Block(fragment.file, (span.start, span.line, row), row, table)
            row += table.num_rows
        if not row:
            yield Block(fragment.file, None, 0, pa.table({name: pa.array([], TEXT) for name in header.names if name}))

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        """Parses the files in one call, if they have the same header and separator, and each other line is a row."""
        texts = tiny_files.contents(fragments, self.encoding)
        header = read_header(fragments[0].file, self.encoding, self.delimiter, self.names, self.skip_rows)
        if header and len(header.names) > 1 and (bodies := self._below_same_header(texts, header)):
            table, counts = _split(b"".join(bodies), header), [len(body.splitlines()) for body in bodies]
            if len(table) == sum(counts):
                return table, counts
        return super().together(fragments, wanted)

    def _below_same_header(self, texts: list[bytes], header: Header) -> list[bytes] | None:
        top = b"".join(texts[0].splitlines(keepends=True)[: header.line - 1])
        bodies = [text[len(top) :] for text in texts if text.startswith(top)]
        alike = len(bodies) == len(texts) and (top or self.delimiter)
        return bodies if alike and not any(map(_NO_ROW.match, bodies)) else None

    def caster(self, sample: Sequence[Block], wanted: Wanted) -> SchemaCaster:
        names = sample[0].table.column_names if sample else []
        for block in sample:
            _check_names(block, names)
        (asked, defaults), wanted = self._asked_for(names), if_present(wanted, names)
        kept = [name for name in names if wanted is None or name in wanted]
        kinds = {name: asked[name] if name in asked else self._infer(name, sample) for name in kept}

        def typed(block: Block) -> pa.Table:
            _check_names(block, names)
            arrays = {name: self._convert(block, name, kind, name in asked) for name, kind in kinds.items()}
            filled = {name: array.fill_null(defaults[name]) for name, array in arrays.items() if name in defaults}
            return pa.table(arrays | filled)

        return typed

    def _asked_for(self, names: list[str]) -> tuple[dict[str, Kind], dict[str, Any]]:
        """The types that the user gave for these columns, and the values that replace their nulls."""
        checks.present(self.kinds, names or None)
        if self.defaults is not None and names and len(self.defaults) != len(names):
            raise ValueError(f"column_defaults has {len(self.defaults)} entries, but the columns are {names}")
        defaults = dict(zip(names, self.defaults or (), strict=False))
        return {name: _DEFAULT_KINDS[type(default)] for name, default in defaults.items()} | self.kinds, defaults

    def _infer(self, name: str, sample: Sequence[Block]) -> Kind | None:
        text = pa.concat_arrays([chunk for block in sample for chunk in block.table[name].chunks])
        with naming(sample[0].file):
            kind = self.converter.infer(name, text)[0]
            if kind != TEXT or len(text) < 3:
                return kind
            keep = f"column_types={{{name!r}: str}} keeps it as text"
            if _only_words(sample[0].table[:1]) and self._is_typed_but_for(name, text, text[0]):
                raise ValueError(
                    f"column {name!r} has the text {text[0].as_py()!r} in its first row, like a header. "
                    f"{SKIP_ROWS}, and if the header has two lines, give column_names too; {keep}"
                )
            if re.fullmatch(_TOTAL, text[-1].as_py()) and self._is_typed_but_for(name, text, text[-1]):
                raise ValueError(
                    f"column {name!r} ends in {text[-1].as_py()!r}, like a row of sums; remove that row, or {keep}"
                )
        return kind

    def _is_typed_but_for(self, name: str, text: pa.Array, odd: pa.Scalar) -> bool:
        """Whether the column would be more than text without every copy of `odd`, which each file may hold."""
        return self.converter.infer(name, text.filter(pc.not_equal(text, odd)))[0] not in (TEXT, None)

    def _convert(self, block: Block, name: str, kind: Kind | None, asked: bool) -> pa.Array:
        text = block.table[name].combine_chunks()
        if kind is None:
            return self.converter.infer(name, text)[1]
        try:
            return self.converter.convert(text, kind, asked)
        except ValueError:
            row = self.converter.first_unfit(text, kind, asked)
        line = (block.offset[1] if block.offset else 0) + row
        why = "as asked" if asked else "as in the first rows"
        raise FileFormatError(
            f"{block.file}, row {block.first_row + row} (line {line}, unless rows are blank or span lines): column "
            f"{name!r} holds {text[row].as_py()!r:.80}, which is not {kind} {why}; give its type with column_types, "
            "or list the value in null_values"
        )


def _only_words(row: pa.Table) -> bool:
    """Whether the row has several cells and none starts with a number, as in a header."""
    cells = [cell for column in row.columns for cell in column.to_pylist()]
    return len(cells) > 1 and not any(re.match(r"\s*[-+.]?\d", cell) for cell in cells)


def _check_names(block: Block, names: list[str]) -> None:
    if set(found := block.table.column_names) != set(names):
        raise FileFormatError(f"{block.file} has the columns {found}, but the first file has {names}")


def _split(data: bytes, header: Header) -> pa.Table:
    csv_quotes.check_closed(data, header.delimiter)
    unfit: list[Any] = []

    def on_unfit(row: Any) -> str:
        if row.text.strip(f"{header.delimiter} \t\x1a"):
            unfit.append(row)
        return "error" if unfit else "skip"

    numbers = [str(number) for number in range(len(header.names))]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            # It is read as one block, since Arrow damages a quoted CRLF that falls between two blocks.
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=numbers),
            pa.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=on_unfit),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(numbers, TEXT)),
        )
    except pa.ArrowInvalid:
        if not unfit:
            raise
        row = unfit[0]
        at = (b"\n" + data.replace(b"\r", b"\n") + b"\n").find(f"\n{row.text}\n".replace("\r", "\n").encode())
        problem = f"a row has {row.actual_columns} cells where the header has {len(numbers)}: {row.text!r:.80}"
        raise records.MalformedError(max(at, 0), f"{problem}. {SKIP_ROWS}; or check field_delim and quotes") from None
    columns = [column.combine_chunks() for column in table.columns]
    return _without_blanks([pc.utf8_trim(column, " ") for column in columns] if header.padded else columns, header)


def _without_blanks(columns: list[pa.Array], header: Header) -> pa.Table:
    filled = Strings(columns[0]).row_bytes() > 0
    for name, column in zip(header.names, columns, strict=True):
        if not name and Strings(column).nbytes():
            raise records.MalformedError(0, f"a column has values but no name. {SKIP_ROWS}; or give column_names")
        if not filled.all():
            filled |= Strings(column).row_bytes() > 0
    table = pa.table({name: column for name, column in zip(header.names, columns, strict=True) if name})
    return table if filled.all() or len(columns) == 1 else table.take(np.flatnonzero(filled))
