"""The batches of torch's `default_collate`, made in less time for the common types of cell."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate as torch_collate

from pipeflow.columns import memory
from pipeflow.columns.arrays import stack_arrays

_LARGE = 2**18  # bytes in a batch from which reused memory is worth having
_NUMBERS: dict[type, np.dtype[Any]] = {int: np.dtype(np.int64), float: np.dtype(np.float64)}
_NUMBERS |= {np.dtype(code).type: np.dtype(code) for code in "?bhilBefd"}


def equivalent(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`collate`, in place of `default_collate`. Types that the user has added to that go to workers with it."""
    if collate_fn is not default_collate:
        return collate_fn
    handlers = torch_collate.default_collate_fn_map
    if all(getattr(handler, "__module__", "") == torch_collate.__name__ for handler in handlers.values()):
        return collate
    return functools.partial(torch_collate.collate, collate_fn_map=dict(handlers))


def collate(rows: Sequence[Any]) -> Any:
    """Whatever is unusual, or wrong, goes to torch, so that results and errors are its own."""
    first, kind = rows[0], type(rows[0])
    if kind is torch.Tensor and first.layout is torch.strided and not first.is_nested:
        return _stack_tensors(rows)
    if kind is dict:
        return {key: collate([row[key] for row in rows]) for key in first}
    if (kind is tuple or kind is list) and len(set(map(len, rows))) == 1:
        return list(map(collate, zip(*rows, strict=True)))
    array = _as_one_array(rows, kind) if len(set(map(type, rows))) == 1 else None
    return default_collate(rows) if array is None else torch.from_numpy(array)  # type: ignore[arg-type]


def _as_one_array(rows: Sequence[Any], kind: type) -> memory.Array | None:
    if kind in _NUMBERS:
        return np.array(rows, _NUMBERS[kind]) if kind is not int or -(2**63) <= min(rows) <= max(rows) < 2**63 else None
    if kind is not np.ndarray or _NUMBERS.get(rows[0].dtype.type) != rows[0].dtype or not rows[0].size:
        return None
    alike = len({(row.shape, row.dtype) for row in rows}) == 1 and rows[0].flags.c_contiguous
    return stack_arrays(rows) if alike else None


def _stack_tensors(rows: Sequence[Any]) -> Any:
    first = rows[0]
    if first.nbytes * len(rows) < _LARGE or not first.is_cpu or not all(map(functools.partial(_is_like, first), rows)):
        return torch.stack(rows if isinstance(rows, list | tuple) else list(rows))
    block = torch.from_numpy(memory.empty((first.nbytes * len(rows),), np.uint8))
    return torch.stack(list(rows), out=block.view(first.dtype).view(len(rows), *first.shape))


def _is_like(first: Any, row: Any) -> bool:
    plain = type(row) is torch.Tensor and not row.requires_grad and not row.is_quantized
    return plain and row.dtype == first.dtype and row.shape == first.shape and row.is_contiguous()
