"""Checks of users' arguments. Each returns the value in its one normal form, or raises and names the argument."""

import difflib
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Names = str | Sequence[str]


def integer(name: str, value: Any, least: int | None = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def optional_integer(name: str, value: Any, least: int | None = 1) -> int | None:
    return None if value is None else integer(name, value, least)


def number(name: str, value: Any, least: float = 0, most: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must lie between {least} and {most}, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: T, choices: Collection[Any]) -> T:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def weights(name: str, value: Any) -> np.ndarray[Any, Any]:
    array = np.array(np.asarray(value), np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or (array < 0).any() or not array.any():
        raise ValueError(f"{name} must be a list of finite numbers, none negative and at least one positive")
    return array


def names(name: str, value: Any) -> tuple[str, ...]:
    """One column name or several, all different."""
    listed = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not listed or not all(isinstance(item, str) for item in listed):
        raise TypeError(f"{name} must be a column name or a list of them, not {value!r}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"{name} names the column {max(listed, key=listed.count)!r} twice")
    return listed


def optional_names(name: str, value: Any) -> tuple[str, ...] | None:
    return None if value is None else names(name, value)


def present(wanted: Iterable[str] | None, columns: Collection[str] | None) -> None:
    """Raises if a wanted column is missing. `columns` is None while they are not known."""
    if wanted is None or columns is None:
        return
    for name in wanted:
        if name not in columns:
            near = difflib.get_close_matches(name, columns, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"there is no column {name!r}: the columns are {list(columns)}{hint}")


def distinct(columns: Sequence[str]) -> None:
    if len(set(columns)) < len(columns):
        raise ValueError(f"there would be two columns named {max(columns, key=columns.count)!r}; rename one first")


def shard_of(num_shards: Any, shard_id: Any) -> tuple[int, int]:
    size, rank = integer("num_shards", num_shards), integer("shard_id", shard_id, 0)
    if rank >= size:
        raise ValueError(f"shard_id must be less than num_shards={size}, not {rank}")
    return size, rank
