"""Making many dicts with the same keys."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any


def dicts(keys: Sequence[Any], fields: Sequence[Iterable[Any]]) -> Iterator[dict[Any, Any]]:
    """One dict for each position in the fields. A literal takes a third of the time of `dict(zip())`."""
    match keys:
        case [a]:
            return ({a: x} for x in fields[0])
        case [a, b]:
            return ({a: x, b: y} for x, y in zip(*fields, strict=True))
        case [a, b, c]:
            return ({a: x, b: y, c: z} for x, y, z in zip(*fields, strict=True))
    return map(dict, map(functools.partial(zip, keys), zip(*fields, strict=True)))
