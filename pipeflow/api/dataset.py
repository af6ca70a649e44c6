"""The fluent surface. Each method checks its arguments and builds a node."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

from pipeflow import checks
from pipeflow.api import export, inspection
from pipeflow.api.display import chain
from pipeflow.api.display.preview import Preview
from pipeflow.api.epochs import Passes, length_at_hand, required_length
from pipeflow.api.iterator import DatasetIterator
from pipeflow.api.options import IteratorOptions, Options
from pipeflow.checks import Names
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.rows import as_dicts
from pipeflow.ops.batching import batch, bucket_by_length
from pipeflow.ops.batching.bucket import BucketByShape
from pipeflow.ops.batching.collate import BatchInfo, RaggedForms
from pipeflow.ops.batching.pack import Pack
from pipeflow.ops.batching.pad_options import Padding, PaddingOptions, PadInfo
from pipeflow.ops.batching.unbatch import unbatch
from pipeflow.ops.batching.window import Window
from pipeflow.ops.combine.concat import Concat
from pipeflow.ops.combine.mix import Mix
from pipeflow.ops.combine.zip import Zip
from pipeflow.ops.order import split
from pipeflow.ops.order.cache import Cache
from pipeflow.ops.order.prefetch import Prefetch
from pipeflow.ops.order.repeat import Repeat
from pipeflow.ops.order.shuffle import Shuffle
from pipeflow.ops.order.take import Skip, Take
from pipeflow.ops.ranks import shard
from pipeflow.ops.ranks.equalise import with_equal_steps
from pipeflow.ops.rows import nulls, select
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.ops.rows.filter import filter_rows
from pipeflow.ops.rows.flat_map import FlatMap
from pipeflow.ops.rows.map import map_cells, map_rows
from pipeflow.ops.rows.on_device import ToDevice
from pipeflow.ops.rows.user_step import CallOptions
from pipeflow.plan.protocol.graph import inputs_first
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import WorkerCount, requested
from pipeflow.runtime import output
from pipeflow.runtime.device import parse_device

if TYPE_CHECKING:
    from pipeflow.integrations.dataloader import Loader

T = TypeVar("T")
Function = Callable[..., Any]
OnError = Literal["raise", "skip"]

NEEDS_INDEX = "needs an indexed dataset, and this is a stream; load it with streaming=False, or add cache()"


class Dataset:
    """A lazy chain of steps. Every method returns a new dataset, and nothing runs until one is iterated.

    >>> data = pf.RangeDataset(10).filter(lambda i: i % 2 == 0).map(lambda i: i * i).batch(3)
    >>> [batch["index"].tolist() for batch in data]
    [[0, 4, 16], [36, 64]]
    """

    def __init__(self, node: Node) -> None:
        self._node, self._passes = node, Passes()

    def __getstate__(self) -> dict[str, Any]:
        """With the earliest nodes first, pickling a long chain needs no deep recursion."""
        return {"_nodes": list(inputs_first(self._node, operator.attrgetter("inputs"))), **vars(self)}

    # Changing rows

    def map(
        self,
        operations: Function | Sequence[Function],
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: WorkerCount = None,
        *,
        python_multiprocessing: bool = False,
        batched: bool = False,
        on_error: OnError = "raise",
        as_python: bool = False,
        as_tensors: bool = False,
        max_rowsize: Any = None,
    ) -> "Dataset":
        """Pass the input cells (default: the first column) through a callable, or through each of a list.

        It returns one cell, or a tuple with one for each of `output_columns`, which stand where the inputs stood.
        `batched=True` passes many rows at once. Numbers come as NumPy's, unless `as_python=True` asks for lists and
        Python numbers, or `as_tensors=True` for tensors. `on_error="skip"` drops the rows that raise, with a warning.

        >>> pf.RangeDataset(3).map(lambda i: (i, i * i), "index", ["n", "square"])[2]
        {'n': tensor(2), 'square': tensor(4)}
        """
        inputs = checks.optional_names("input_columns", input_columns)
        outputs = checks.optional_names("output_columns", output_columns)
        workers = requested(num_parallel_workers, python_multiprocessing)
        options = CallOptions(workers, batched, as_python, on_error, as_tensors)
        return Dataset(map_cells(self._node, operations, ColumnMapping(inputs, outputs), options))

    def map_rows(
        self,
        function: Callable[[dict[str, Any]], Mapping[str, Any]],
        num_parallel_workers: WorkerCount = None,
        *,
        python_multiprocessing: bool = False,
        batched: bool = False,
        on_error: OnError = "raise",
        as_python: bool = False,
        as_tensors: bool = False,
        max_rowsize: Any = None,
    ) -> "Dataset":
        """Replace each row, a dict, by the dict that the function returns. The options are those of `map`.

        >>> pf.RangeDataset(3).map_rows(lambda row: {**row, "even": row["index"] % 2 == 0})[1]
        {'index': tensor(1), 'even': tensor(False)}
        """
        workers = requested(num_parallel_workers, python_multiprocessing)
        options = CallOptions(workers, batched, as_python, on_error, as_tensors)
        return Dataset(map_rows(self._node, function, options))

    def filter(
        self,
        predicate: Function,
        input_columns: Names | None = None,
        num_parallel_workers: WorkerCount = None,
        *,
        python_multiprocessing: bool = False,
        batched: bool = False,
        as_python: bool = False,
    ) -> "Dataset":
        """Keep the rows for which the predicate is true. It gets every column, unless `input_columns` are named.

        >>> [int(row["index"]) for row in pf.RangeDataset(5).filter(lambda i: i > 2, batched=True)]
        [3, 4]
        """
        inputs = checks.optional_names("input_columns", input_columns)
        options = CallOptions(requested(num_parallel_workers, python_multiprocessing), batched, as_python)
        return Dataset(filter_rows(self._node, predicate, inputs, options))

    def flat_map(self, func: Callable[..., "Dataset"]) -> "Dataset":
        """Replace each row by the rows of the dataset that `func` makes of its cells.

        >>> [int(row["index"]) for row in pf.RangeDataset(4).flat_map(pf.RangeDataset)]
        [0, 0, 1, 0, 1, 2]
        """
        return Dataset(FlatMap(self._node, checks.function("func", func), _node_of_result))

    def project(self, columns: Names) -> "Dataset":
        """Keep these columns, in this order. File sources then read no others.

        >>> pf.NumpySlicesDataset({"a": [1], "b": [2], "c": [3]}).project(["c", "a"]).get_col_names()
        ['c', 'a']
        """
        return Dataset(select.Project(self._node, checks.names("columns", columns)))

    def rename(self, input_columns: Names, output_columns: Names) -> "Dataset":
        """Give columns new names.

        >>> pf.RangeDataset(3).rename("index", "n").get_col_names()
        ['n']
        """
        old, new = checks.names("input_columns", input_columns), checks.names("output_columns", output_columns)
        return Dataset(select.rename(self._node, old, new))

    def fill_null(self, values: Mapping[str, Any]) -> "Dataset":
        """Replace the nulls and NaNs of the named columns, also inside lists.

        >>> next(iter(pf.NumpySlicesDataset({"age": [31, None]}).fill_null({"age": -1}).batch(2)))
        {'age': tensor([31, -1])}
        """
        return Dataset(nulls.fill_null(self._node, values))

    def drop_null(self, columns: Names | None = None) -> "Dataset":
        """Drop the rows with a null or NaN in any of these columns (default: all).

        >>> list(pf.NumpySlicesDataset({"age": [31, None]}).drop_null())
        [{'age': tensor(31)}]
        """
        return Dataset(nulls.drop_null(self._node, checks.optional_names("columns", columns)))

    def apply(self, apply_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """`apply_func(self)`, for keeping shared steps in a chain.

        >>> len(pf.RangeDataset(8).apply(lambda data: data.shuffle().batch(4)))
        2
        """
        result = checks.function("apply_func", apply_func)(self)
        _node_of_result(result)
        return result

    # Choosing and ordering rows

    def shuffle(self, buffer_size: int | None = None, *, seed: int | None = None, reshuffle: bool = True) -> "Dataset":
        """A new random order in each epoch: of all rows if indexed, else within `buffer_size` rows.

        Rows that were indexed before a filter count as indexed.
        `reshuffle=False` keeps one order, which only `seed` changes.

        >>> sorted(int(row["index"]) for row in pf.RangeDataset(4).shuffle())
        [0, 1, 2, 3]
        """
        size, seed = checks.optional_integer("buffer_size", buffer_size), checks.optional_integer("seed", seed, 0)
        return Dataset(Shuffle(self._node, size, seed, checks.flag("reshuffle", reshuffle)))

    def take(self, count: int = -1) -> "Dataset":
        """The first `count` elements, or all for -1.

        >>> len(pf.RangeDataset(10**12).shuffle().take(5))
        5
        """
        return Dataset(self._node if checks.integer("count", count, -1) < 0 else Take(self._node, int(count)))

    def skip(self, count: int) -> "Dataset":
        """All but the first `count` elements.

        >>> pf.RangeDataset(5).skip(3)[0]
        {'index': tensor(3)}
        """
        return Dataset(Skip(self._node, checks.integer("count", count, 0)))

    def repeat(self, count: int | None = None) -> "Dataset":
        """The dataset `count` times within one epoch, or for ever. Each time has its own order and random draws.

        >>> [int(row["index"]) for row in pf.RangeDataset(2).repeat().take(5)]
        [0, 1, 0, 1, 0]
        """
        return Dataset(Repeat(self._node, checks.optional_integer("count", None if count == -1 else count)))

    def split(
        self, sizes: Sequence[float], randomize: bool = True, *, seed: int = 0, stratify: str | None = None
    ) -> tuple["Dataset", ...]:
        """Disjoint parts, by counts or fractions, that are the same in every epoch and run.

        `stratify` names a column whose values keep their proportions in each part.

        >>> train, test = pf.RangeDataset(10).split([0.8, 0.2])
        >>> len(train), len(test)
        (8, 2)
        """
        order = checks.integer("seed", seed, 0) if checks.flag("randomize", randomize) else None
        parts = split.split(self._node, split.Sizes(sizes), order, stratify)
        length_at_hand(parts[0])  # it raises if counts do not add up to the number of rows
        return tuple(map(Dataset, parts))

    def shard(
        self,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        uneven: Literal["spread", "drop", "keep"] = "spread",
        group: Any = None,
    ) -> "Dataset":
        """This rank's share. Put it last: `"spread"` then gives every row once, and every rank as many batches.

        Without arguments, it asks `torch.distributed`, or else `RANK` and `WORLD_SIZE`, when a pass starts.
        Ranks that share a model then get the same batches, and a source that is already split by rank is left whole.
        `group` is a process group, or a `DeviceMesh` of one dimension, whose ranks divide the batches.

        >>> [[batch["index"].tolist() for batch in pf.RangeDataset(6).batch(2).shard(2, rank)] for rank in (0, 1)]
        [[[0, 1], [4]], [[2, 3], [5]]]
        """
        checks.choice("uneven", uneven, ("spread", "drop", "keep"))
        return Dataset(shard.shard(self._node, num_shards, shard_id, uneven, group=group))

    # Combining datasets

    def concat(self, datasets: "Dataset | Sequence[Dataset]") -> "Dataset":
        """This dataset, then the others, which must have the same columns. `a + b` is the same.

        >>> len(pf.RangeDataset(2).concat(pf.RangeDataset(3)))
        5
        """
        return Dataset(Concat([self._node, *_nodes_of(datasets)]))

    __add__ = concat

    def zip(self, datasets: "Dataset | Sequence[Dataset]") -> "Dataset":
        """The columns of this dataset and of the others, side by side, up to the end of the shortest.

        >>> pf.RangeDataset(2).zip(pf.NumpySlicesDataset({"word": ["a", "b"]}))[1]
        {'index': tensor(1), 'word': 'b'}
        """
        return Dataset(Zip([self._node, *_nodes_of(datasets)]))

    # Batching

    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: WorkerCount = None,
        *,
        per_batch_map: Function | None = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
        ragged: RaggedForms | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        as_python: bool = False,
    ) -> "Dataset":
        """Stack rows of equal shape. `ragged` keeps columns unpadded, as a `"list"`, `"nested"` or `"packed"`.

        `per_batch_map` gets a list of cells for each input column, then a `BatchInfo`, and returns such lists.
        `collate_fn` replaces stacking: it gets a list of rows, and returns a mapping or tuple of columns. The rows
        of a `GeneratorDataset` that no step has changed are the very objects that it returned.
        `as_python=True` gives either function lists and Python numbers.

        >>> next(iter(pf.NumpySlicesDataset({"ids": [[1, 2], [3]]}).batch(2, ragged={"ids": "packed"})))
        {'ids': tensor([1, 2, 3]), 'ids_offsets': tensor([0, 2, 3])}
        """
        workers = requested(num_parallel_workers, python_multiprocessing)
        inputs = checks.optional_names("input_columns", input_columns)
        mapping = ColumnMapping(inputs, checks.optional_names("output_columns", output_columns))
        functions = batch.Functions(per_batch_map, collate_fn, CallOptions(workers, False, as_python))
        return Dataset(
            with_equal_steps(batch.batch(self._node, batch_size, drop_remainder, functions, mapping, ragged))
        )

    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: WorkerCount = None,
        pad_info: PadInfo | None = None,
        **padding: Unpack[PaddingOptions],
    ) -> "Dataset":
        """Stack rows, padding every axis that differs. `pad_info={"x": (shape, value)}` fixes a shape or a value.

        >>> batch = next(iter(pf.NumpySlicesDataset({"ids": [[1, 2], [3]]}).padded_batch(2, masks=True)))
        >>> batch["ids"].tolist(), batch["ids_mask"].tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
        """
        workers = requested(num_parallel_workers)
        node = batch.padded_batch(self._node, batch_size, drop_remainder, workers, pad_info, Padding(**padding))
        return Dataset(with_equal_steps(node))

    def bucket_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int] | None = None,
        bucket_batch_sizes: Sequence[int] | None = None,
        element_length_function: Function | None = None,
        pad_info: PadInfo | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        length_column: str | None = None,
        pool_size: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        as_python: bool = False,
        **padding: Unpack[PaddingOptions],
    ) -> "Dataset":
        """Padded batches of rows of similar length: by boundaries, or else sorted within pools of `pool_size` rows.

        `max_tokens` bounds rows × padded length. `length_column` names a number that stands for the length.
        `collate_fn` replaces padding. It and `as_python` are those of `batch`.

        >>> data = pf.NumpySlicesDataset({"ids": [[1], [2, 2, 2], [3], [4, 4]]})
        >>> [batch["ids"].tolist() for batch in data.bucket_by_length("ids", batch_size=2)]
        [[[1], [3]], [[4, 4, 0], [2, 2, 2]]]
        """
        node = bucket_by_length.bucket_by_length(
            self._node,
            checks.names("column_names", column_names),
            bucket_boundaries,
            bucket_batch_sizes,
            element_length_function,
            pad_info,
            pad_to_bucket_boundary,
            drop_remainder,
            checks.optional_integer("batch_size", batch_size),
            checks.optional_integer("max_tokens", max_tokens),
            length_column,
            checks.optional_integer("pool_size", pool_size),
            Padding(**padding),
            batch.Functions(None, collate_fn, CallOptions(None, False, as_python)),
        )
        return Dataset(with_equal_steps(node))

    bucket_batch_by_length = bucket_by_length

    def bucket_by_shape(self, column: str, batch_size: int, drop_remainder: bool = False) -> "Dataset":
        """Batches of rows whose `column` has one shape, with no padding.

        >>> data = pf.NumpySlicesDataset({"x": [[1], [2, 2], [3], [4, 4]]})
        >>> [batch["x"].tolist() for batch in data.bucket_by_shape("x", 2)]
        [[[1], [3]], [[2, 2], [4, 4]]]
        """
        (name,), size = checks.names("column", [column]), checks.integer("batch_size", batch_size)
        return Dataset(with_equal_steps(BucketByShape(self._node, name, size, drop_remainder)))

    def pack(self, columns: Names, length: int, *, split: bool = True, pad_value: Any = 0) -> "Dataset":
        """Join sequences into rows of `length`, with `segment_ids` and `position_ids`. `split=False` cuts none.

        >>> rows = pf.NumpySlicesDataset({"ids": [[1, 2, 3], [4, 5]]}).pack("ids", 4)
        >>> [(row["ids"].tolist(), row["segment_ids"].tolist()) for row in rows]
        [([1, 2, 3, 4], [1, 1, 1, 2]), ([5, 0, 0, 0], [1, 0, 0, 0])]
        """
        names, length = checks.names("columns", columns), checks.integer("length", length)
        return Dataset(Pack(self._node, names, length, checks.flag("split", split), pad_value))

    def window(self, size: int, step: int = 1, *, by: str | None = None) -> "Dataset":
        """Stack consecutive rows into full windows, `step` apart, that never span a change in the column `by`.

        >>> [row["index"].tolist() for row in pf.RangeDataset(5).window(3, 2)]
        [[0, 1, 2], [2, 3, 4]]
        """
        return Dataset(Window(self._node, checks.integer("size", size), checks.integer("step", step), by))

    def unbatch(self) -> "Dataset":
        """One row for each entry along the first axis of every column.

        >>> [int(row["index"]) for row in pf.RangeDataset(3).batch(2).unbatch()]
        [0, 1, 2]
        """
        return Dataset(unbatch(self._node))

    # Keeping results

    def cache(self, directory: str | os.PathLike[str] | None = None) -> "Dataset":
        """Run the steps so far once, and keep their rows in memory, or in a file that lasts as long as the dataset.

        >>> pf.GeneratorDataset({"x": i} for i in range(3)).cache()[2]
        {'x': tensor(2)}
        """
        return Dataset(Cache(self._node, directory))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one pass to a `.parquet` or `.arrow` file, whole or not at all.

        >>> pf.RangeDataset(3).save("numbers.parquet")
        >>> len(pf.ParquetDataset("numbers.parquet"))
        3
        """
        export.save(self._node, self._passes, path)

    def prefetch(self, size: int = 2) -> "Dataset":
        """Run the steps so far on a background thread, at least `size` elements ahead.

        >>> len(list(pf.RangeDataset(6).batch(2).prefetch()))
        3
        """
        return Dataset(Prefetch(self._node, checks.integer("size", size)))

    def to(self, device: Any) -> "Dataset":
        """Move the batches to a device. Later steps get its tensors, and on a GPU run on the stream that copies them.

        Those steps may be functions, and `Rescale`, `Normalize`, `HWC2CHW`, `ToTensor`, `TypeCast`, `MixUpBatch` and
        `CutMixBatch`, so that images cross the bus as uint8.

        >>> images = pf.NumpySlicesDataset({"x": np.zeros((4, 8, 8, 3), np.uint8)}).batch(2)
        >>> next(iter(images.to("cpu").map(vision.ToTensor())))["x"].shape
        torch.Size([2, 3, 8, 8])
        """
        return Dataset(ToDevice(self._node, parse_device(device)))

    # Iterating

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, **options: Unpack[IteratorOptions]
    ) -> DatasetIterator[dict[str, Any]]:
        """An iterator of dicts of tensors. Each `for` loop over it is one epoch.

        `device` delivers there, and `pin_memory` in page-locked memory. `seed` fixes order and draws. `timeout`
        bounds each wait for workers, in seconds. `worker_init_fn(worker_id)` runs once in each worker. `executor`
        takes over the steps that asked for processes. `progress` shows a bar.

        >>> next(pf.RangeDataset(4).batch(2).create_dict_iterator(output_numpy=True))
        {'index': array([0, 1])}
        """
        return DatasetIterator(self._node, self._passes, output.dicts, num_epochs, Options(output_numpy, **options))

    def create_tuple_iterator(
        self,
        columns: Names | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        **options: Unpack[IteratorOptions],
    ) -> DatasetIterator[tuple[Any, ...]]:
        """Like `create_dict_iterator`, with tuples of these columns (default: all).

        >>> next(pf.NumpySlicesDataset({"x": [1], "y": [2]}).create_tuple_iterator(["y", "x"]))
        (tensor(2), tensor(1))
        """
        return DatasetIterator(
            self._with(columns), self._passes, output.tuples, num_epochs, Options(output_numpy, **options)
        )

    def as_dataloader(
        self, columns: Names | None = None, *, output_numpy: bool = False, **options: Unpack[IteratorOptions]
    ) -> "Loader":
        """A `torch.utils.data.DataLoader` for trainers: of tuples if `columns` are given, and sharded exactly once.

        >>> [x.tolist() for (x,) in pf.RangeDataset(4).batch(2).as_dataloader(["index"])]
        [[0, 1], [2, 3]]
        """
        from pipeflow.api.loader import as_dataloader  # it imports torch

        return as_dataloader(self._with(columns), self._passes, columns is not None, Options(output_numpy, **options))

    def _with(self, columns: Names | None) -> Node:
        return self._node if columns is None else self.project(columns)._node

    def __iter__(self) -> DatasetIterator[dict[str, Any]]:
        return self.create_dict_iterator(num_epochs=1)

    # Looking

    def __len__(self) -> int:
        return required_length(self._passes, self._node)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not self._node.indexed:
            raise TypeError(f"d[i] {NEEDS_INDEX}")
        if not hasattr(index, "__index__"):
            raise TypeError(
                f"d[i] takes a row number, not {index!r}; see project for columns, and take and skip for ranges"
            )
        return next(
            as_dicts(inspection.element(self._passes, self._node, operator.index(index)).columns, OutputFormat.TORCH)
        )

    def get_dataset_size(self) -> int:
        """The number of elements in a pass. Unlike `len`, it counts them if it must.

        >>> pf.RangeDataset(10).filter(lambda i: i < 3).get_dataset_size()
        3
        """
        return inspection.count(self._passes, self._node)

    def get_col_names(self) -> list[str]:
        """The names of the columns. If a row must be read to learn them, one is.

        >>> pf.GeneratorDataset([{"x": 1, "y": 2}]).get_col_names()
        ['x', 'y']
        """
        return [str(name) for name in self._node.columns or inspection.first_cells(self._passes, self._node)]

    def output_shapes(self, estimate: bool = False) -> list[Any]:
        """The shape of each column in the first element. With `estimate`, sizes that vary in the first 100 are None.

        >>> pf.RangeDataset(5).batch(2).output_shapes()
        [[2]]
        """
        return inspection.shapes(self._passes, self._node, 100 if estimate else 1)

    def output_types(self) -> list[Any]:
        """The NumPy dtype of each column in the first element.

        >>> pf.RangeDataset(5).output_types()
        [dtype('int64')]
        """
        return [inspection.dtype_of(cells[0]) for cells in inspection.first_cells(self._passes, self._node).values()]

    def get_batch_size(self) -> int:
        """The size given to the last batching step: 1 if there is none, and -1 if it varies.

        >>> pf.RangeDataset(5).batch(2).get_batch_size()
        2
        """
        return inspection.batch_size(self._node)

    def get_repeat_count(self) -> int:
        """The count given to the last `repeat`: 1 if there is none, and -1 for ever.

        >>> pf.RangeDataset(5).repeat(3).get_repeat_count()
        3
        """
        return inspection.repeat_count(self._node)

    def explain(self) -> str:
        """The plan as text: what each step gives, in which stage it does its work, and where that runs.

        >>> print(pf.RangeDataset(8).map(abs, num_parallel_workers=2).explain())  # doctest: +ELLIPSIS
        step...2 threads
        8 rows, indexed; columns index
        """
        return chain.explain(self._node)

    def preview(self, n: int = 5) -> Preview:
        """The first `n` elements as a table, with pictures in a notebook. It uses up no epoch.

        >>> pf.RangeDataset(9).preview(2)
           index
           int64
        0  0
        1  1
        """
        chunk = inspection.head(self._passes, self._node, checks.integer("n", n), shown=True)
        return Preview(chunk, bool(self._node.batched))

    def __repr__(self) -> str:
        return chain.as_text(self._node)

    def _repr_html_(self) -> str:
        return chain.as_html(self._node)


def _node_of_result(result: Any) -> Node:
    if not isinstance(result, Dataset):
        raise TypeError(f"the function must return a pipeflow Dataset, not {type(result).__name__}")
    return result._node


def _nodes_of(datasets: Dataset | Sequence[Dataset]) -> list[Node]:
    listed: Sequence[Any] = datasets if isinstance(datasets, list | tuple) else [datasets]
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise TypeError(f"datasets must be a pipeflow Dataset or a list of them, not {datasets!r:.80}")
    return [dataset._node for dataset in listed]


def zip(datasets: Sequence[Dataset]) -> Dataset:
    """The columns of several datasets, side by side.

    >>> pf.zip([pf.RangeDataset(2), pf.NumpySlicesDataset({"word": ["a", "b"]})]).get_col_names()
    ['index', 'word']
    """
    return Dataset(Zip(_nodes_of(datasets)))


def mix(
    datasets: Sequence[Dataset], weights: Sequence[float] | None = None, *, stop: Literal["all", "first"] = "all"
) -> Dataset:
    """Draw each row from a dataset chosen by weight. One that ends drops out, or with `stop="first"` ends the mix.

    >>> sorted(int(row["index"]) for row in pf.mix([pf.RangeDataset(2), pf.RangeDataset(5, 7)], [3, 1]))
    [0, 1, 5, 6]
    """
    return Dataset(Mix(_nodes_of(datasets), weights, stop))
