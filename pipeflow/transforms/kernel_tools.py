"""Running array code over a column, however the column holds its cells."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeflow.columns.arrays import RAGGED, Arrays, Dense, Ragged, array_views, marks_of
from pipeflow.columns.base import NUMERIC, Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import is_plain_tensor, snapshot
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.tensor_objects import holds_subclass
from pipeflow.columns.tensor_parts import with_class

ALL = slice(None)


def as_arrays(column: Column) -> Column:
    """The column as NumPy arrays, which may differ in dtype. Tensors and PIL images are converted."""
    if isinstance(column, Tensors) and not column.viewed_as:
        column = column.inner
    if isinstance(column, NullColumn) and column.lists:
        return column.untyped()
    values = column.values if isinstance(column, Ragged) else column
    if isinstance(values, Dense) or isinstance(column, Arrays):
        return column
    if isinstance(values, Nullable | NullColumn):
        raise ValueError("the column has nulls; use fill_null or drop_null first")
    return Arrays(list(map(_as_array, column.cells(OutputFormat.NUMPY))))


def _as_array(cell: Any) -> Array:
    if not hasattr(cell, "__array_interface__"):
        advice = "; decode it first" * isinstance(cell, bytes) + "; see text.ToNumber" * isinstance(cell, str)
        raise TypeError(f"expected numbers or arrays, not {type(cell).__name__}{advice}")
    return np.asarray(cell)


def cell_arrays(column: Column) -> list[Array]:
    return array_views(as_arrays(column)) or []


def on_stacks(column: Column, function: Callable[[Array, slice], Array]) -> Column:
    """Calls `function(stacked cells, slice of their rows)`: once if the column is one array, else for each row."""
    arrays = as_arrays(column)
    if isinstance(arrays, Dense):
        result: Column = Dense(function(arrays.array, ALL))
    else:
        cells = array_views(arrays) or []
        done = [function(cell[None], slice(row, row + 1))[0, ...] for row, cell in enumerate(cells)]
        result = from_cells(done)
        if isinstance(result, Arrays):
            result.borrowed = any(map(np.may_share_memory, cells, done))
        elif isinstance(result, Dense) and result.array.ndim > 1 and marks_of(arrays) & RAGGED:
            result = result.as_ragged()  # these rows came out equally long only by chance
    return _as_tensors_like(result, column) if isinstance(column, Tensors) else result


def _as_tensors_like(result: Column, source: Tensors) -> Column:
    """A subclass keeps its attributes, unless the new shape could make them untrue."""
    tensors = Tensors(result, None)
    if not holds_subclass(source) or not np.array_equal(result.shapes(), source.shapes()):  # type: ignore[arg-type]
        return tensors
    pairs = zip(tensors.each(OutputFormat.FUNCTION), source.each(OutputFormat.FUNCTION), strict=True)
    return from_cells([with_class(new, type(old), snapshot(vars(old))) for new, old in pairs])


def on_values(column: Column, function: Callable[[Array], Array]) -> Column:
    """Applies a function that treats each entry of the first axis alone, and so can take all ragged rows at once."""
    if isinstance(column, Ragged):
        return Ragged.of(on_values(column.flat(), function), column.lengths)
    return on_stacks(column, lambda stack, _: function(stack))


def as_sequences(column: Column) -> Ragged:
    """The cells as sequences along their first axis."""
    if isinstance(column, Ragged):
        return column
    if isinstance(column, NullColumn) and column.lists:
        return Ragged.of(NullColumn(0), np.zeros(len(column), np.int64))
    arrays = as_arrays(column)
    if (shapes := arrays.shapes()) is None or not shapes.shape[1]:
        raise ValueError("expected sequences, not single values")
    if isinstance(arrays, Dense):
        return arrays.as_ragged()
    return Ragged.of(concat([Dense(cell) for cell in array_views(arrays) or []]), shapes[:, 0])


def end_to_end(parts: list[Ragged]) -> Ragged:
    """Joins each row's sequences from all the parts into one."""
    stacks = [dense.array for part in parts if (dense := part.as_dense())]
    if len(stacks) == len(parts) and len({(stack.dtype, stack.shape[2:]) for stack in stacks}) == 1:
        return Dense(np.concatenate(stacks, axis=1)).as_ragged()
    lengths = np.stack([part.lengths for part in parts])
    starts = (np.cumsum(lengths) - lengths.ravel()).reshape(lengths.shape)
    runs = Ragged(concat([part.flat() for part in parts]), starts.T.ravel(), lengths.T.ravel())
    return Ragged.of(runs.flat(), lengths.sum(0))


def numeric_dtype(name: str, dtype: Any) -> np.dtype[Any]:
    """Checks a dtype argument, which may also be one of torch's."""
    try:
        resolved = np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        resolved = np.dtype(object)
    if dtype is None or resolved.kind not in NUMERIC:
        raise TypeError(f"{name} must be a numeric NumPy dtype, such as np.float32, not {dtype!r}")
    return resolved


def converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Casts values. Fractions are dropped and floats rounded, but a value that is out of range raises."""
    if dtype.kind in "iu" and values.size and values.dtype.kind in "iuf" and not np.can_cast(values.dtype, dtype):
        limits = np.iinfo(dtype)
        for value in (values.min().item(), values.max().item()):
            if not limits.min - 1 < value < limits.max + 1:
                raise ValueError(f"the value {value} does not fit {dtype}")
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype)
    except FloatingPointError:
        raise ValueError(f"the value {np.abs(values[np.isfinite(values)]).max()} does not fit {dtype}") from None


def on_device_stacks(batches: list[Any], function: Callable[[Any], Any]) -> list[Any]:
    """`on_stacks` for one column's batch on a device: a tensor, or a list of one for each row."""
    if len(batches) != 1:
        raise ValueError(f"this transform takes one column, not {len(batches)}; map each on its own")
    rows = batches[0] if isinstance(batches[0], list) else None
    if not all(map(is_plain_tensor, batches if rows is None else rows)):
        raise TypeError(f"expected a batch of numbers or arrays, not {batches[0]!r:.60}")
    return [function(batches[0]) if rows is None else [function(row[None])[0] for row in rows]]


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    import torch

    return getattr(torch, dtype.name)


def beside(tensor: Any, values: Array) -> Any:
    """Values as a tensor on the device of another."""
    import torch

    return torch.from_numpy(np.ascontiguousarray(values)).to(tensor.device, non_blocking=True)
