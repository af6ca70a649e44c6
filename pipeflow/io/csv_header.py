"""The start of a CSV file: its separator and its column names."""

import csv
import itertools
import re
from typing import NamedTuple

from pipeflow.io import records
from pipeflow.io.files import File, FileFormatError

_SEPARATORS = ",\t;|"
_ROWS_SAMPLED = 50
_LONGEST_SAMPLED = 2**16  # within the csv module's limit for a field, which is process-wide and not ours to raise
SKIP_ROWS = "If a title or notes stand above the header, pass over them with skip_rows"


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # "" for a column after the last named one
    start: int  # of the first row
    line: int
    padded: bool  # the file puts a space after each separator


def read_header(
    file: File, encoding: str, delimiter: str | None, names: tuple[str, ...] | None, skip: int
) -> Header | None:
    """None for a file with no rows and no header."""
    lines: list[str] = []
    start, line = 0, 1
    for span in records.spans_of(file, encoding, records.after_last_line):
        start = span.start if line == 1 and not lines else start
        for raw in span.data.splitlines(keepends=True) if skip or len(span.data) < 4096 else _first_lines(span.data):
            text = raw.decode()
            hint = re.fullmatch(r'"?sep=(.)"?\s*', text)  # as Excel reads it
            if lines or not (line <= skip or hint or not text.strip(f"{_SEPARATORS}{delimiter or ''} \r\n")):
                lines.append(text)
                continue
            start, line, delimiter = start + len(raw), line + 1, delimiter or (hint[1] if hint else None)
        if lines:
            break
    if not lines:
        return None
    delimiter = delimiter or _find_separator(file, lines, names)
    if names:
        return Header(delimiter, list(names), start, line, False)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    cells, used = next(reader), lines[: reader.line_num]
    padded = len(cells) > 1 and used[0].count(f"{delimiter} ") >= len(cells) - 1
    return Header(delimiter, _names(file, line, cells), start + len("".join(used).encode()), line + len(used), padded)


def _first_lines(data: bytes) -> list[bytes]:
    end = records.after_last_line(data[:_LONGEST_SAMPLED])
    head = data[:end]
    return (head if head.strip(f"{_SEPARATORS} \r\n".encode()) else data).splitlines(keepends=True)


def _widths(lines: list[str], delimiter: str) -> list[int]:
    widths = []
    try:
        for cells in itertools.islice(csv.reader(lines, delimiter=delimiter), _ROWS_SAMPLED):
            if any(cell.strip() for cell in cells):
                widths.append(len(cells))
    except csv.Error:
        pass
    return widths or [lines[0].count(delimiter) + 1]


def _find_separator(file: File, lines: list[str], names: tuple[str, ...] | None) -> str:
    widths = {separator: _widths(lines, separator) for separator in _SEPARATORS}
    if names and len(names) == 1:
        return ","
    splitting = {s: counts for s, counts in widths.items() if counts[0] > 1 and (not names or counts[0] == len(names))}
    even = [separator for separator, counts in splitting.items() if len(set(counts)) == 1]
    if len(even) > 1 and "\t" not in even:
        raise FileFormatError(f"{file} splits evenly at each of {even}; name the separator with field_delim")
    if even:
        return "\t" if "\t" in even else even[0]
    if splitting:  # reading it will name the row that does not fit
        return max(splitting, key=lambda separator: splitting[separator].count(splitting[separator][0]))
    for separator, counts in widths.items():
        if not names and counts[-1] > 1 and counts.count(counts[-1]) * 2 >= len(counts):
            raise FileFormatError(
                f"{file} starts with one cell, but its rows split at {separator!r}. {SKIP_ROWS}. If it has one column, "
                "give a field_delim that it does not use, and decimal_point=',' for decimal commas"
            )
    return max(_SEPARATORS, key=lambda separator: widths[separator][0])


def _names(file: File, line: int, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    named = [name for name in names if name]
    where = f"{file}, line {line}"
    if len(set(named)) < len(named):
        twice = max(named, key=named.count)
        raise FileFormatError(f"{where}: the header has {twice!r} twice; give column_names, with skip_rows={line}")
    numbered = named == list(map(str, range(len(named))))  # as pandas names columns
    if not numbered and all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name) for name in named):
        raise FileFormatError(
            f"{where}: the header holds only numbers. Give column_names, and if this line is no data, skip_rows={line}"
        )
    last = max((index for index, name in enumerate(names) if name), default=-1)
    return [name or (f"column_{index}" if index < last else "") for index, name in enumerate(names)]
