"""A Hugging Face dataset as a source: straight from its Arrow table, wherever that gives what the dataset would."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Arrays, Dense, Ragged, dtype_of
from pipeflow.columns.base import Column
from pipeflow.columns.from_arrow import from_table
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Tensors
from pipeflow.columns.objects import Objects
from pipeflow.columns.on_demand import OnDemand
from pipeflow.extras import require
from pipeflow.ops.sources.getitem import Fetched
from pipeflow.ops.sources.memory import InMemory
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Workers

_NAME = "ArrowDataset"
_TABLE_FORMATS = (None, "python", "arrow", "pandas", "polars")


def is_dataset(data: Any) -> bool:
    from_library = any(kind.__module__.startswith("datasets.") for kind in type(data).__mro__)
    return from_library and hasattr(data, "features") and hasattr(data, "__len__")


def loaded_if_saved(path: Any) -> Any:
    """The dataset that `save_to_disk` wrote to this folder. Anything else is returned as it is."""
    if not isinstance(path, str | os.PathLike):
        return path
    folder = os.path.expanduser(path)
    if os.path.isfile(os.path.join(folder, "dataset_dict.json")):
        splits = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
        raise ValueError(f"{folder} holds the splits {splits}; give the folder of one of them")
    is_saved = all(os.path.isfile(os.path.join(folder, name)) for name in ("state.json", "dataset_info.json"))
    return require("datasets").load_from_disk(folder) if is_saved else path


def source_of(dataset: Any, workers: Workers | None) -> Node:
    kind, names = dataset.format["type"], checks.names("the columns of data", dataset.column_names)
    shown = (
        list(names) if dataset.format["output_all_columns"] else [n for n in names if n in dataset.format["columns"]]
    )
    if kind not in _TABLE_FORMATS and not _only_converts_numbers(dataset, shown):
        return _Formatted(dataset, workers)
    node = _Table(
        _NAME,
        functools.partial(_columns, dataset.with_format(**_format_of(dataset)), shown),
        tuple(shown),
        len(dataset),
    )
    node.stored_names, node.users_objects = names, (dataset,)
    return node


def _format_of(dataset: Any) -> dict[str, Any]:
    """A copy keeps this, whatever `set_format` is given later."""
    return {"type": dataset.format["type"] if dataset.format["type"] not in _TABLE_FORMATS else None}


class _Table(InMemory):
    stored_names: tuple[str, ...]

    def identity(self) -> Any:
        return self.stored_names, self.size


class _Formatted(Fetched):
    """The dataset's own code makes the rows."""

    def __init__(self, dataset: Any, workers: Workers | None) -> None:
        super().__init__(_NAME, dataset, None, workers)

    def identity(self) -> Any:
        return self.source.column_names, self.size()


def _leaves(feature: Any) -> list[Any]:
    if isinstance(feature, dict | list):
        return [
            leaf for inner in (feature.values() if isinstance(feature, dict) else feature) for leaf in _leaves(inner)
        ]
    return _leaves(feature.feature) if hasattr(feature, "feature") else [feature]


def _only_converts_numbers(dataset: Any, names: Any) -> bool:
    """Whether its format does no more than `_converted`."""
    form, table = dataset.format, dataset.data
    if form["type"] not in ("torch", "numpy") or form["format_kwargs"] or form["output_all_columns"]:
        return False
    for name in names:
        feature = getattr(dataset.features[name], "feature", dataset.features[name])
        plain = type(feature).__name__ in ("Value", "ClassLabel") and not table.column(name).null_count
        is_text = "string" in str(getattr(feature, "dtype", "")) and feature is dataset.features[name]
        if not plain or not (
            feature.dtype.startswith(("int", "float", "bool")) or (is_text and form["type"] == "torch")
        ):
            return False
    return True


def _columns(dataset: Any, names: list[str]) -> dict[str, Column]:
    table = dataset.with_format("arrow", columns=names)[:]  # unlike `data`, slicing follows select, shuffle and filter
    columns = from_table(table.select(names))
    for name, column in columns.items():
        read: Callable[[Array], Column]
        if any(type(leaf).__name__ == "Json" for leaf in _leaves(dataset.features[name])):
            read = functools.partial(_decoded, dataset.select_columns([name]), name)
        elif dataset.format["type"] is not None:
            read = functools.partial(_converted, column, dataset.format["type"])
        else:
            continue
        columns[name] = OnDemand(len(column), column.nbytes(), read)
    return columns


def _decoded(dataset: Any, name: str, rows: Array) -> Column:
    return Objects.of(dataset[rows.tolist()][name])


def _converted(column: Column, kind: str, rows: Array) -> Column:
    """The formats "torch" and "numpy" give integers as int64 and floats as float32, but "numpy" only in lists."""
    taken = column.take(rows)
    scalars = isinstance(taken, Dense) and taken.array.ndim == 1
    if (dtype := dtype_of(taken)) is None or (scalars and kind == "numpy"):
        return taken
    wanted = {"i": np.int64, "f": np.float32}.get(dtype.kind, dtype)
    if isinstance(taken, Arrays):
        taken = Arrays([array.astype(wanted) for array in taken.arrays], False, taken.marks)
    elif isinstance(values := taken.flat() if isinstance(taken, Ragged) else taken, Dense):
        values = Dense(values.array.astype(wanted, copy=False), values.marks)
        taken = Ragged.of(values, taken.lengths, taken.marks) if isinstance(taken, Ragged) else values
    return Tensors(taken, None) if kind == "torch" else taken
