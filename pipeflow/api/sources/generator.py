"""The source over a user's own code."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

from pipeflow import checks
from pipeflow.api.dataset import NEEDS_INDEX, Dataset, OnError
from pipeflow.api.sources.options import SourceOptions, with_options
from pipeflow.checks import Names
from pipeflow.ops.batching.batch import Collating, Functions
from pipeflow.ops.batching.collate import Stack
from pipeflow.ops.order.user_sample import UserSample
from pipeflow.ops.rows.user_step import CallOptions
from pipeflow.ops.sources.generator import Generated
from pipeflow.ops.sources.getitem import Fetch, Fetched, FetchedOrSkipped, Keys
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import for_a_source
from pipeflow.transforms import TypeCast

_NAME = "GeneratorDataset"


class GeneratorDataset(Dataset):
    """Rows from an object with `__len__` and `__getitem__` (indexed), or from a generator function or iterable.

    A dict row names its own columns, and a tuple has one cell for each. With `num_parallel_workers` above 1, an
    indexed source is read by that many processes, or threads if `python_multiprocessing=False`. A sampler's keys
    may be any objects. `on_error="skip"` drops the rows that raise, with a warning.

    >>> def rows():
    ...     for i in range(3):
    ...         yield {"x": i, "word": "abc"[i]}
    >>> next(iter(pf.GeneratorDataset(rows).batch(3)))
    {'x': tensor([0, 1, 2]), 'word': ['a', 'b', 'c']}
    """

    def __init__(
        self,
        source: Any,
        column_names: Names | None = None,
        column_types: Sequence[Any] | None = None,
        *,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        on_error: OnError = "raise",
        **options: Unpack[SourceOptions],
    ) -> None:
        names = checks.optional_names("column_names", column_names)
        workers = for_a_source(options.get("num_parallel_workers"), python_multiprocessing)
        call = CallOptions(workers, False, False, on_error)
        sampled = batch_sampler is not None or options.get("sampler") is not None
        node = _source(source, names, call, sampled)
        if batch_sampler is not None:
            node = _in_batches(node, batch_sampler, Functions(None, collate_fn, call), options)
        elif collate_fn is not None:
            raise ValueError("collate_fn here needs batch_sampler; for batches of one size, give it to batch()")
        fetches_later, node = type(node) is Keys, with_options(node, **options)
        if fetches_later:
            node = FetchedOrSkipped(node, Fetch(_NAME, source, names, call.workers, skips=True))
        super().__init__(_cast(node, names or (), column_types))


def _cast(node: Node, names: Sequence[str], dtypes: Sequence[Any] | None) -> Node:
    if dtypes is not None and len(dtypes) != len(names):
        raise ValueError("column_types needs one dtype for each of column_names")
    for name, dtype in zip(names, dtypes or (), strict=False):
        node = Dataset(node).map(TypeCast(dtype), name)._node
    return node


def _source(source: Any, names: tuple[str, ...] | None, call: CallOptions, sampled: bool) -> Node:
    if isinstance(source, str | bytes | Mapping | Dataset) or hasattr(source, "iloc"):
        raise TypeError(
            f"source must give rows, which a {type(source).__name__} does not; see NumpySlicesDataset for a dict of "
            "columns, ArrowDataset for a frame, and TextFileDataset for a path"
        )
    torch_data = sys.modules.get("torch.utils.data")
    iterable_only = torch_data is not None and isinstance(source, torch_data.IterableDataset)
    if (sampled or hasattr(source, "__len__")) and hasattr(source, "__getitem__") and not iterable_only:
        return Keys(_NAME, source, names) if call.skips else Fetched(_NAME, source, names, call.workers)
    if not callable(source) and not isinstance(source, Iterable):
        raise TypeError(f"source must have __len__ and __getitem__, or be a generator function or iterable: {source!r}")
    return Generated(source, names, call.skips)


def _in_batches(node: Node, sampler: Any, functions: Functions, options: SourceOptions) -> Node:
    if not node.indexed:
        raise TypeError(f"batch_sampler {NEEDS_INDEX}")
    if not isinstance(sampler, Iterable):
        raise TypeError(f"batch_sampler must be an iterable of lists of row numbers, not {sampler!r}")
    if options.get("shuffle") or options.get("sampler") is not None or options.get("num_samples"):
        raise ValueError(
            "batch_sampler decides the rows, so it cannot be combined with shuffle, sampler or num_samples"
        )
    if functions.options.skips:
        raise ValueError('batch_sampler decides the rows, so it cannot be combined with on_error="skip"')
    return Collating(UserSample(node, sampler, batches=True), functions.collator(node) or Stack("batch"))
