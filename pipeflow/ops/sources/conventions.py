"""What pipeflow looks for on a user's dataset or sampler, and on those that it wraps."""

import itertools
import os
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeflow.randomness.generators import is_generator

SAMPLER_LINKS = ("sampler", "batch_sampler", "base_sampler", "_sampler", "samplers")
DATASET_LINKS = ("dataset", "_dataset", "datasets", "pipeline", "reader", "_ex_iterable", "ex_iterable")
ALL_LINKS = SAMPLER_LINKS + DATASET_LINKS

_RANK_NAMES = {"rank", "global_rank", "process_index", "dp_rank", "get_rank"}
_SIZE_NAMES = {"num_replicas", "world_size", "num_processes", "dp_size", "dp_world_size", "get_world_size"}

_MARKED = 8


def attributes_of(value: Any) -> dict[str, Any]:
    return vars(value) if hasattr(value, "__dict__") and not isinstance(value, type) else {}


def _inner(value: Any, links: Sequence[str]) -> Iterator[Any]:
    for linked in map(attributes_of(value).get, links):
        for item in linked if isinstance(linked, list | tuple) else [linked]:
            if not hasattr(item, "__dict__"):  # such as the rows of a list
                break
            yield item


def wrapped(value: Any, links: Sequence[str], until: str | None = None) -> list[Any]:
    """The object, and all that it wraps. One that has the method `until` is left to pass that call on itself."""
    found, seen = [value], {id(value)}
    for outer in found:
        for inner in () if until and hasattr(type(outer), until) else _inner(outer, links):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found


def is_spent_by_use(iterator: Iterator[Any]) -> bool:
    """A class of the user's with `__next__` may rewind in `__iter__`, unlike a generator or a built-in iterator."""
    return not hasattr(type(iterator).__iter__, "__code__")


def held_generators(sampler: Any) -> list[Any]:
    values = (value for own in wrapped(sampler, SAMPLER_LINKS) for value in attributes_of(own).values())
    return list({id(value): value for value in values if is_generator(value)}.values())


def is_split_by_rank(value: Any, links: Sequence[str]) -> bool:
    """Whether it knows both its rank and the number of ranks, which it would need for nothing else."""
    return any(map(_knows_the_ranks, wrapped(value, links)))


def _knows_the_ranks(value: Any) -> bool:
    attributes = attributes_of(value)
    if attributes.get("_distributed") is not None and hasattr(value, "features"):  # `split_dataset_by_node`
        return True
    if type(value).__module__.startswith("datasets."):  # its methods name ranks whether it is split or not
        return False
    names = {_bare(name) for name in _names_set(attributes) or _names_used(value)}
    return not (names.isdisjoint(_RANK_NAMES) or names.isdisjoint(_SIZE_NAMES))


def _bare(name: str) -> str:
    return name.lstrip("_").lower().removeprefix("dist_")


def _names_set(attributes: dict[str, Any]) -> list[str]:
    """Attributes that hold a rank and a size settle the matter: a size of 1 or None means that it is not split."""
    sizes = [value for name, value in attributes.items() if _bare(name) in _SIZE_NAMES]
    if not sizes:
        return []
    return list(attributes) if any(isinstance(size, int) and size > 1 for size in sizes) else ["not split"]


def _names_used(value: Any) -> Iterator[str]:
    """The names of attributes and globals, and the constant strings, in its code and in the functions that calls."""
    own = _functions_of(value.__self__ if isinstance(value, types.MethodType) else value)
    called = _functions_among(function.__globals__.get(name) for function in own for name in function.__code__.co_names)
    for code in (function.__code__ for function in own + called):
        yield from code.co_names + code.co_freevars
        yield from (constant for constant in code.co_consts if isinstance(constant, str))


def _functions_of(value: Any) -> list[types.FunctionType]:
    return _functions_among([value, *(member for kind in type(value).__mro__ for member in vars(kind).values())])


def _functions_among(values: Iterable[Any]) -> list[types.FunctionType]:
    functions = (value for value in values if isinstance(value, types.FunctionType))
    return [function for function in functions if not str(function.__module__).startswith("torch.")]


def content_mark(value: Any, links: Sequence[str]) -> list[Any]:
    """The first paths, ids or indices that it holds. They differ between ranks that each hold a part of a dataset."""
    marks = []
    for own in wrapped(value, links):
        if type(own).__module__.startswith("datasets.") and hasattr(own, "num_rows"):
            own = own.with_format("arrow")[:1].to_pylist()
        marks += [_mark_of(name, held) for name, held in {"rows": own, **attributes_of(own)}.items()]
    return [mark for mark in marks if mark is not None]


def _mark_of(name: str, held: Any) -> Any:
    if name == "kwargs" and isinstance(held, dict):  # the shards of a Hugging Face stream
        return [content_mark(part, ()) for part in held.values()]
    if name == "indices" and hasattr(held, "tolist"):
        return held[:_MARKED].tolist()
    return _plain_start(held) if isinstance(held, list | tuple | range) else None


def _plain_start(value: Any) -> Any:
    """Other kinds of value are left out, and so are folders, which may differ from machine to machine."""
    if isinstance(value, list | tuple | range | dict):
        items = value.values() if isinstance(value, dict) else value
        return list(map(_plain_start, itertools.islice(items, _MARKED)))
    if isinstance(value, str | os.PathLike):
        return os.path.basename(value)
    if type(value).__module__.startswith("datasets."):
        return content_mark(value, ()) if hasattr(value, "num_rows") else None
    return value if type(value) is int else None
