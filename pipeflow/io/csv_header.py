"""The start of a CSV file: its separator and its column names."""

import contextlib
import csv
import itertools
import re
from typing import NamedTuple

from pipeflow.io import records
from pipeflow.io.files import File, FileFormatError

_SEPARATORS = ",\t;|"
_ROWS_SAMPLED = 50
_LONGEST_SAMPLED = 2**16  # bytes; this stays below the csv module's field limit, which is process-wide
SKIP_ROWS = "If a title or notes stand above the header, pass over them with skip_rows"


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # a column after the last named one has the name ""
    start: int  # the byte offset of the first row
    line: int  # the line number of the first row
    padded: bool  # the file puts a space after each separator


def read_header(
    file: File, encoding: str, delimiter: str | None, names: tuple[str, ...] | None, skip: int
) -> Header | None:
    """Returns None for a file with no rows and no header."""
    lines, start, line, delimiter = _after_preamble(file, encoding, delimiter or "", skip)
    if not lines:
        return None
    delimiter = delimiter or _find_separator(file, lines, len(names or ()))
    if names:
        return Header(delimiter, list(names), start, line, False)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    cells, used = [cell.strip() for cell in next(reader)], lines[: reader.line_num]
    _check_is_header(file, line, list(filter(None, cells)))
    padded = len(cells) > 1 and used[0].count(f"{delimiter} ") >= len(cells) - 1
    return Header(delimiter, _names(cells), start + len("".join(used).encode()), line + len(used), padded)


def _after_preamble(file: File, encoding: str, delimiter: str, skip: int) -> tuple[list[str], int, int, str]:
    """The first lines that hold cells, their byte offset and line number, and the separator if it is known."""
    start, line = 0, 1
    for span in records.spans_of(file, encoding, records.after_last_line):
        start, lines = start or span.start, _first_lines(span.data, skip)
        for index, text in enumerate(lines):
            if hint := re.fullmatch(r'"?sep=(.)"?\s*', text):  # Excel's way to name the separator
                delimiter = delimiter or hint[1]
            elif line > skip and text.strip(f"{_SEPARATORS}{delimiter} \r\n"):
                return lines[index:], start, line, delimiter
            start, line = start + len(text.encode()), line + 1
    return [], start, line, delimiter


def _first_lines(data: bytes, skip: int) -> list[str]:
    """Only the start of long data is split into lines, unless the header may lie beyond it."""
    head = data if skip or len(data) < 4096 else data[: records.after_last_line(data[:_LONGEST_SAMPLED])]
    lines = (head if head.strip(f"{_SEPARATORS} \r\n".encode()) else data).splitlines(keepends=True)
    return list(map(bytes.decode, lines))


def _widths(lines: list[str], delimiter: str) -> list[int]:
    """How many cells each of the first rows would have with this separator."""
    widths = []
    with contextlib.suppress(csv.Error):
        for cells in itertools.islice(csv.reader(lines, delimiter=delimiter), _ROWS_SAMPLED):
            if any(cell.strip() for cell in cells):
                widths.append(len(cells))
    return widths or [lines[0].count(delimiter) + 1]


def _find_separator(file: File, lines: list[str], columns: int) -> str:
    """`columns` is how many names the user gave, or 0."""
    if columns == 1:
        return ","
    widths = {separator: _widths(lines, separator) for separator in _SEPARATORS}
    if splitting := {key: counts for key, counts in widths.items() if counts[0] > 1 and columns in (0, counts[0])}:
        return _most_even(file, splitting)
    if not columns:
        _check_no_title(file, widths)
    return max(_SEPARATORS, key=lambda separator: widths[separator][0])


def _most_even(file: File, widths: dict[str, list[int]]) -> str:
    """If no separator gives all rows one width, the closest is taken, and reading will name the odd row."""
    even = [separator for separator, counts in widths.items() if len(set(counts)) == 1]
    if "\t" in even:
        return "\t"
    if len(even) > 1:
        raise FileFormatError(f"{file} splits evenly at each of {even}; name the separator with field_delim")
    return max(even or widths, key=lambda separator: widths[separator].count(widths[separator][0]))


def _check_no_title(file: File, widths: dict[str, list[int]]) -> None:
    for separator, counts in widths.items():
        if counts[-1] > 1 and counts.count(counts[-1]) * 2 >= len(counts):
            raise FileFormatError(
                f"{file} starts with one cell, but its rows split at {separator!r}. {SKIP_ROWS}. If it has one column, "
                "give a field_delim that it does not use, and decimal_point=',' for decimal commas"
            )


def _check_is_header(file: File, line: int, names: list[str]) -> None:
    where = f"{file}, line {line}"
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise FileFormatError(f"{where}: the header has {twice!r} twice; give column_names, with skip_rows={line}")
    numbered = names == list(map(str, range(len(names))))  # pandas names columns 0, 1, 2 by default
    if not numbered and all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name) for name in names):
        raise FileFormatError(
            f"{where}: the header holds only numbers. Give column_names, and if this line is no data, skip_rows={line}"
        )


def _names(cells: list[str]) -> list[str]:
    last = max((index for index, name in enumerate(cells) if name), default=-1)
    return [name or (f"column_{index}" if index < last else "") for index, name in enumerate(cells)]
