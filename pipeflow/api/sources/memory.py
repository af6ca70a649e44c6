"""Sources over data that the program already holds."""

import functools
import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any, Unpack, overload

import numpy as np

from pipeflow import checks
from pipeflow.api.dataset import Dataset
from pipeflow.api.sources.options import SourceOptions, with_options
from pipeflow.checks import Names
from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column
from pipeflow.columns.build import as_stored, from_array
from pipeflow.columns.cells import IMMUTABLE, is_tensor
from pipeflow.columns.from_arrow import from_table
from pipeflow.columns.on_demand import from_stored_array, is_stored_array
from pipeflow.columns.rows import default_names, named_column
from pipeflow.integrations import hugging_face_rows
from pipeflow.io import arrow
from pipeflow.io.files import File, find_files
from pipeflow.ops.sources.memory import InMemory, Range
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import for_a_source


class NumpySlicesDataset(Dataset):
    """Rows along the first axis of an array, memmap, tensor or list, or of a tuple or dict of them.

    Arrays are borrowed, not copied. The rows of a list may differ in shape. HDF5 and Zarr arrays are read by row.

    >>> pf.NumpySlicesDataset({"x": np.eye(2), "label": ["a", "b"]})[1]
    {'x': tensor([0., 1.], dtype=torch.float64), 'label': 'b'}
    """

    def __init__(self, data: Any, column_names: Names | None = None, **options: Unpack[SourceOptions]) -> None:
        parts = _named_parts(data, checks.optional_names("column_names", column_names))
        size, *others = map(_row_count, parts, parts.values())
        if others.count(size) < len(others):
            sizes = {str(name): _row_count(name, part) for name, part in parts.items()}
            raise ValueError(f"the columns must have the same number of rows, not {sizes}")
        node = InMemory("NumpySlicesDataset", functools.partial(_columns, parts), tuple(parts), size)
        node.borrows = not all(
            type(part) is list and part[:1] and type(part[0]) in IMMUTABLE for part in parts.values()
        )
        super().__init__(with_options(node, **options) if options else node)


def _row_count(name: str, part: Any) -> int:
    axes = getattr(part, "ndim", None)
    if axes == 0 or (axes is None and (isinstance(part, str | bytes | Mapping | set) or not isinstance(part, Sized))):
        raise TypeError(f"column {name!r} must be an array, tensor or list of rows, not {type(part).__name__}")
    return int(part.shape[0]) if is_stored_array(part) else len(part)


def _named_parts(data: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if hasattr(data, "columns") or hasattr(data, "features"):
        raise TypeError(f"a {type(data).__name__} is a table; give it to ArrowDataset")
    if isinstance(data, Mapping):
        return _renamed(data, names)
    return _labelled(data, names) if isinstance(data, tuple) and data else _labelled([data], names or ["column_0"])


def _renamed(data: Mapping[Any, Any], names: tuple[str, ...] | None) -> dict[str, Any]:
    """`names` choose among the keys if they are all keys, and else replace them."""
    if names and set(names) <= set(data):
        return {name: data[name] for name in names}
    return _labelled(list(data.values()), names or checks.names("the keys of data", list(data)))


def _labelled(parts: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    if names and len(names) != len(parts):
        raise ValueError(f"column_names has {len(names)} names for {len(parts)} columns; a tuple gives several columns")
    return dict(zip(names or default_names(len(parts)), parts, strict=True))


def _columns(parts: dict[str, Any]) -> dict[str, Column]:
    return {name: _column(name, part) for name, part in parts.items()}


def _column(name: str, part: Any) -> Column:
    if isinstance(part, np.ndarray) or is_tensor(part):
        column = from_array(part)
        return column if type(column) is Dense else as_stored(column)
    if is_stored_array(part):
        return from_stored_array(part)
    if hasattr(part, "to_frame"):  # a pandas or Polars series, whose integers may have nulls
        return next(iter(from_table(arrow.table_of(part.to_frame(name))).values()))
    return as_stored(from_array(np.asarray(part)) if hasattr(part, "__array__") else named_column(name, list(part)))


class RangeDataset(Dataset):
    """One int64 column, `index`, with the numbers of `range`. It can be of any size and takes no memory.

    >>> [int(row["index"]) for row in pf.RangeDataset(2, 9, 3)]
    [2, 5, 8]
    """

    @overload
    def __init__(self, stop: int, **options: Unpack[SourceOptions]) -> None: ...

    @overload
    def __init__(self, start: int, stop: int, step: int = 1, **options: Unpack[SourceOptions]) -> None: ...

    def __init__(  # type: ignore[misc]
        self, start: int | None = None, stop: int | None = None, step: int = 1, **options: Unpack[SourceOptions]
    ) -> None:
        if stop is None:
            start, stop = None, start
        if checks.integer("step", step, None) == 0:
            raise ValueError("step must not be 0")
        numbers = range(checks.optional_integer("start", start, None) or 0, checks.integer("stop", stop, None), step)
        super().__init__(with_options(Range(numbers), **options))


class ArrowDataset(Dataset):
    """An Arrow table, a pandas or Polars frame, a Hugging Face dataset, or Arrow IPC files, which are memory-mapped.

    A Hugging Face dataset, or its `save_to_disk` folder, keeps its transform, format and `Json` features.

    >>> import pyarrow as pa
    >>> pf.ArrowDataset(pa.table({"ids": [[1, 2], [3]]}))[1]
    {'ids': tensor([3])}
    """

    def __init__(
        self, data: Any, *, storage_options: Mapping[str, Any] | None = None, **options: Unpack[SourceOptions]
    ) -> None:
        node: Node
        if hugging_face_rows.is_dataset(data := hugging_face_rows.loaded_if_saved(data)):
            node = hugging_face_rows.source_of(data, for_a_source(options.get("num_parallel_workers"), True))
        elif isinstance(data, str | os.PathLike | list | tuple):
            files = find_files(data, storage_options)
            node = InMemory("ArrowDataset", functools.partial(_mapped, files), None, files=files[0])
        else:
            table = arrow.table_of(data)
            names = checks.names("the columns of data", table.column_names)
            node = InMemory("ArrowDataset", functools.partial(from_table, table), names, table.num_rows)
            node.borrows = True  # Arrow borrows NumPy's memory
        super().__init__(with_options(node, **options))


def _mapped(files: list[File]) -> dict[str, Column]:
    return from_table(arrow.read_ipc(files))
