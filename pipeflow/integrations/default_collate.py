"""The batches of torch's `default_collate`, made in less time for the common types of cell."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate as torch_collate

from pipeflow.columns import memory
from pipeflow.columns.arrays import stack_arrays
from pipeflow.columns.base import NUMERIC
from pipeflow.columns.cells import is_plain_tensor

_SMALL_ROW = 2**14
_HUGE_BATCH = 2**25  # the C library never reuses a freed block of this size, and fresh pages are slow to fill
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


def avoid_shared_memory() -> None:
    """For a worker, in which a user's function may call `default_collate`. That would stack into a small /dev/shm."""
    if torch_collate.default_collate_fn_map[torch.Tensor] is torch_collate.collate_tensor_fn:
        torch_collate.default_collate_fn_map[torch.Tensor] = _stack_in_worker


def _stack_in_worker(rows: Any, collate_fn_map: Any = None) -> Any:
    return _stack_tensors(rows) if is_plain_tensor(rows[0]) else torch_collate.collate_tensor_fn(rows)


def collate(rows: Sequence[Any]) -> Any:
    """Whatever is unusual, or wrong, goes to torch, so that results and errors are its own."""
    first, kind = rows[0], type(rows[0])
    if kind is torch.Tensor and first.layout is torch.strided and not first.is_nested:
        return _stack_tensors(rows)
    if kind is dict:
        return {key: collate([row[key] for row in rows]) for key in first}
    if (kind is tuple or kind is list) and len(set(map(len, rows))) == 1:
        return list(map(collate, zip(*rows, strict=True)))
    return _collate_leaves(rows, kind)


def _collate_leaves(rows: Sequence[Any], kind: type) -> Any:
    array = _as_one_array(rows, kind) if len(set(map(type, rows))) == 1 else None
    if array is not None:
        return torch.from_numpy(array)
    if kind is np.ndarray and rows[0].dtype.kind in NUMERIC:
        return _stack_tensors(list(map(torch.as_tensor, rows)))
    return default_collate(rows)  # type: ignore[arg-type]


def _as_one_array(rows: Sequence[Any], kind: type) -> memory.Array | None:
    """torch makes a tensor of each row first. That pays only for large arrays, which it copies on several threads."""
    if kind in _NUMBERS:
        with contextlib.suppress(OverflowError):
            return np.array(rows, _NUMBERS[kind])
    if (
        kind is not np.ndarray
        or _NUMBERS.get(rows[0].dtype.type) != rows[0].dtype
        or not 0 < rows[0].nbytes < _SMALL_ROW
    ):
        return None
    alike = len({(row.shape, row.dtype) for row in rows}) == 1 and rows[0].flags.c_contiguous
    return stack_arrays(rows) if alike else None


def _stack_tensors(rows: Sequence[Any]) -> Any:
    """In a worker, torch would stack into shared memory, which only its own transport needs."""
    first, listed = rows[0], list(rows)
    if first.nbytes * len(rows) < _HUGE_BATCH or not all(_is_like(first, row) for row in rows):
        return torch.stack(listed)
    block = torch.from_numpy(memory.empty((first.nbytes * len(rows),), np.uint8))
    return torch.stack(listed, out=block.view(first.dtype).view(len(rows), *first.shape))


def _is_like(first: Any, row: Any) -> bool:
    plain = type(row) is torch.Tensor and row.is_cpu and not row.requires_grad and not row.is_quantized
    return plain and row.dtype == first.dtype and row.shape == first.shape and row.is_contiguous()
