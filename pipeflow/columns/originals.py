"""What users' code returned, kept as it is. It is copied only where that code is seen to reuse its memory."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.base import OutputFormat
from pipeflow.columns.cells import IMMUTABLE, is_image, is_plain_tensor, is_tensor, size_of, snapshot, tensor_as_array
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, map_leaves
from pipeflow.columns.objects import Objects, object_array
from pipeflow.columns.tensor_parts import without_class

WEIGHED_EVERY = 15  # rows; an odd number, so that rows of alternating sizes are both seen
_ROWS_COMPARED = 8
_BATCHES_COMPARED = 4
_DEEPEST = 6


class Originals(Objects):
    """The very objects that a Python source returned. Unlike other columns, it copies none of them."""

    __slots__ = ()

    @classmethod
    def of(cls, items: Sequence[Any]) -> Self:
        return cls(object_array(items))

    def nbytes(self) -> int:
        sample = self.items[:: 1 + len(self) // 4].tolist()
        return sum(map(footprint, sample)) * len(self) // max(1, len(sample))


class Verbatim(Objects):
    """Parts of a DataLoader's batches, whose lists and numbers stay as its `collate_fn` made them."""

    __slots__ = ()

    def cell_type(self) -> Hashable:
        return Verbatim.__name__

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return map(tensors_as_arrays, super().each(form)) if form is OutputFormat.NUMPY else super().each(form)

    def nbytes(self) -> int:
        return Originals(self.items).nbytes()


def tensors_as_arrays(value: Any) -> Any:
    return map_leaves(lambda leaf: _values(leaf) if is_plain_tensor(leaf) else leaf, value)


def _values(tensor: Any) -> Array:
    array, viewed_as = tensor_as_array(without_class(tensor))
    return tensor_as_array(without_class(tensor).float())[0] if viewed_as else array


def _parts(value: Any, depth: int = 0) -> list[Any]:
    """The value and all that it holds, leaving out the items of flat lists."""
    inner = () if depth == _DEEPEST or type(value) in IMMUTABLE else _children(value)
    return [value, *(part for item in inner for part in _parts(item, depth + 1))]


def _children(value: Any) -> Sequence[Any]:
    if type(value) is list:
        return () if value and type(value[0]) in IMMUTABLE else value
    if isinstance(value, np.ndarray) or is_tensor(value) or is_image(value) or callable(value):
        return ()
    layout = Layout.of(value)
    return layout.values(value) if layout else list(getattr(value, "__dict__", {}).values())


def tensors_in(value: Any) -> list[Any]:
    return list(filter(is_tensor, _parts(value)))


def footprint(value: Any) -> int:
    """About the bytes that a value holds, also inside objects of a user's own classes."""
    return sum(map(_own_bytes, _parts(value)))


def _own_bytes(part: Any) -> int:
    if type(part) is list:
        return len(part) * (size_of(part[0]) if part and type(part[0]) in IMMUTABLE else 8)
    return 8 if type(part) in (tuple, dict) else size_of(part)


def _address(part: Any, whole_buffer: bool) -> int | None:
    """Where a part that could be overwritten lies, or where the buffer that it is a view of starts."""
    if isinstance(part, np.ndarray):
        while whole_buffer and isinstance(part.base, np.ndarray):
            part = part.base
        return part.ctypes.data if part.size else None
    if is_plain_tensor(part):
        return (part.untyped_storage().data_ptr() if whole_buffer else part.data_ptr()) or None
    return id(part) if isinstance(part, list | dict | bytearray | set) or is_image(part) else None


def share_memory(values: Sequence[Any], whole_buffers: bool) -> bool:
    """Whether two of these values have a part in common or, with `whole_buffers`, are views of one buffer."""
    found = [{_address(part, whole_buffers) for part in _parts(value)} - {None} for value in values]
    return len(set().union(*found)) < sum(map(len, found))


def array_contents(value: Any) -> list[bytes]:
    """What the arrays and tensors in a value hold now, for telling later whether they were overwritten."""
    parts = [_values(part) if is_plain_tensor(part) and part.is_cpu else part for part in _parts(value)]
    return [part.tobytes() for part in parts if isinstance(part, np.ndarray)]


def safe_to_keep(rows: Iterator[Any]) -> Iterator[Any]:
    """The rows of a stream, or copies of them if the first few show that it reuses a buffer."""
    first: list[Any] = []
    copies: list[Any] = []
    try:
        for row in itertools.islice(rows, _ROWS_COMPARED):
            first.append(row)
            copies.append(snapshot(row))
    except Exception:
        yield from copies
        raise
    reuses = share_memory(first, whole_buffers=True)
    earliest = copies if reuses else first
    del first, copies
    while earliest:
        yield earliest.pop(0)
    yield from map(snapshot, rows) if reuses else rows


class ReuseGuard:
    """Copies the batches that a function returns, until the first few have shown that each has memory of its own."""

    def __init__(self) -> None:
        self._first: list[Any] | None = []
        self._copies = True

    def __reduce__(self) -> tuple[Any, ...]:
        return ReuseGuard, ()

    def __call__(self, batch: Any) -> Any:
        if not self._copies:
            return batch
        if (first := self._first) is not None:
            first.append(batch)
            if len(first) >= _BATCHES_COMPARED:
                self._copies, self._first = share_memory(first, whole_buffers=True), None
        return snapshot(batch)


class OriginalsBuilder:
    """Like `ColumnBuilder`, but it neither copies rows nor splits them. It weighs one row in every `stride`."""

    def __init__(self, most_bytes: int, stride: int = 1) -> None:
        self.rows: list[Any] = []
        self.skipped = self.size = self._weighed = 0
        self._most_bytes, self._stride = most_bytes, stride

    def __len__(self) -> int:
        return len(self.rows) + self.skipped

    @property
    def full(self) -> bool:
        return self.size > self._most_bytes

    def extend(self, function: Callable[..., Any] | None, pending: Iterator[Any], unpack: bool, token: Any) -> None:
        rows, stride = self.rows, self._stride
        for cells in pending:
            rows.append(cells if function is None else function(*cells) if unpack else function(cells))
            if (len(rows) - 1) % stride == 0:
                self._weigh_latest()
                if self.full or token.cancelled:
                    return

    def _weigh_latest(self) -> None:
        self.size += footprint(self.rows[-1]) * (len(self.rows) - self._weighed)
        self._weighed = len(self.rows)


class FetchedOriginals(OriginalsBuilder):
    """For an indexed source, whose rows can be fetched again as copies if they turn out to have been overwritten."""

    def _weigh_latest(self) -> None:
        if not self._weighed:
            self._first_contents = array_contents(self.rows[0])
        super()._weigh_latest()

    def overwritten(self, numbers: Array) -> bool:
        """A row that was drawn twice, as its `numbers` show, may well be the same object."""
        if len(self.rows) < 2:
            return False
        distinct = dict(zip(numbers[:_ROWS_COMPARED].tolist(), self.rows, strict=False))
        shared = share_memory(list(distinct.values()), whole_buffers=False)
        return shared or array_contents(self.rows[0]) != self._first_contents
