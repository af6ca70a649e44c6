"""Making many dicts with the same keys."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_WIDEST = 16


def dicts(keys: Sequence[Any], fields: Sequence[Iterable[Any]]) -> Iterator[dict[Any, Any]]:
    """One dict for each position in the fields."""
    if len(keys) > _WIDEST:
        return map(dict, map(functools.partial(zip, keys), zip(*fields, strict=True)))
    return map(_literal(len(keys))(*keys), *fields)


@functools.cache
def _literal(size: int) -> Callable[..., Callable[..., dict[Any, Any]]]:
    """`lambda k0, k1: lambda v0, v1: {k0: v0, k1: v1}`, which takes a third of the time of `dict(zip())`."""
    keys, values = ([f"{letter}{number}" for number in range(size)] for letter in "kv")
    items = ", ".join(map("{}: {}".format, keys, values))
    return eval(f"lambda {', '.join(keys)}: lambda {', '.join(values)}: {{{items}}}")  # type: ignore[no-any-return]
