"""Columns from the rows that users' code gives (dicts, tuples or bare cells), and rows for it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.collected import field_of, specimens, transposed
from pipeflow.columns.dicts import dicts
from pipeflow.errors import blame


class Positional(str):
    """The name of a column that came from a tuple with no names. `collate_fn` gets such rows as tuples again."""

    __slots__ = ()


def default_names(count: int) -> list[str]:
    return [Positional(f"column_{index}") for index in range(count)]


def check_same_names(found: Collection[Any], expected: Collection[Any], row: int = 0) -> None:
    if len(found) != len(expected) or any(name not in found for name in expected):
        message = (
            f"a row has the columns {list(found)}, but earlier rows have {list(expected)}; "
            "give every row the same keys, with None for a missing value"
        )
        raise blame(ValueError(message), row)


def names_in(row: Any) -> list[str]:
    if isinstance(row, Mapping):
        if not row or not all(isinstance(name, str) for name in row):
            raise TypeError(f"the keys of a row name its columns and must be strings, not {list(row)}")
        return list(row)
    if isinstance(row, tuple) and row:
        return list(getattr(row, "_fields", ())) or default_names(len(row))
    return ["column_0"]


def from_rows(rows: Sequence[Any], names: Sequence[str] | None) -> dict[str, Column]:
    return {name: named_column(name, cells) for name, cells in fields_of(rows, names).items()}


def fields_of(rows: Sequence[Any], names: Sequence[str] | None) -> dict[str, Sequence[Any]]:
    """`names` select from dicts and label the cells of tuples. Without them, the rows must name their own."""
    shown = specimens(rows)
    columns, kinds = names or names_in(shown[0]), set(map(type, shown))
    if all(issubclass(kind, Mapping) for kind in kinds):
        fields = _from_mappings(rows, columns, exactly=names is None)
    elif all(issubclass(kind, tuple) or (kind is list and len(columns) > 1) for kind in kinds):
        fields = _from_tuples(rows, columns)
    else:
        fields = _from_bare_cells(rows, columns, kinds)
    return dict(zip(columns, fields, strict=True))


def _from_mappings(rows: Sequence[Any], names: Sequence[str], exactly: bool) -> list[Sequence[Any]]:
    try:
        if not exactly or set(map(len, specimens(rows))) == {len(names)}:
            return [field_of(rows, name) for name in names]
    except KeyError as error:
        if not exactly:
            raise ValueError(f"a row has no key {error}, which column_names asks for") from None
    for number, row in enumerate(rows):
        check_same_names(row, names, number)
    raise AssertionError("some row has other keys")


def _from_tuples(rows: Sequence[Any], names: Sequence[str]) -> list[Sequence[Any]]:
    for count in set(map(len, specimens(rows))) - {len(names)}:
        raise ValueError(f"a row has {count} cells, but the columns are {list(names)}; see column_names")
    return transposed(rows)


def _from_bare_cells(rows: Sequence[Any], names: Sequence[str], kinds: set[type]) -> list[Sequence[Any]]:
    if len(names) > 1 or any(issubclass(kind, Mapping | tuple) for kind in kinds):
        found = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"rows for the columns {list(names)} must be all tuples or all dicts, not {found}")
    return [rows]


def named_column(name: str, cells: Sequence[Any], build: Callable[[Sequence[Any]], Column] = from_cells) -> Column:
    try:
        return build(cells)
    except ValueError as error:
        raise ValueError(f"in column {name!r}, {error}") from None


def as_dicts(columns: Mapping[str, Column], form: OutputFormat) -> Iterator[dict[str, Any]]:
    return dicts(list(map(str, columns)), [column.each(form) for column in columns.values()])


def as_tuples(columns: Mapping[str, Column], form: OutputFormat) -> Iterator[tuple[Any, ...]]:
    return zip(*[column.each(form) for column in columns.values()], strict=True)
