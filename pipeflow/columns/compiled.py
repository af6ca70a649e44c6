"""A loop that is generated for the layout of one row, and copies the fields of such rows as they come.

Every row must be copied at once, since its maker may reuse it. A general deep copy, and the garbage collections that
thousands of live dicts cause, cost several times as much as making the rows; docs/performance.md has the measurement.
The loop for `{"id": 3, "x": np.zeros(5)}` is, in effect:

    for cells in pending:
        row = function(cells)
        if type(row) is not dict or len(row) != 2: return [row]
        id, x = row["id"], row["x"]
        if type(x) is not np.ndarray or x.dtype != float64 or x.ndim != 1: return [row]
        ids.append(id); xs.append(x.tobytes()); room -= x.nbytes

No part of a row enters the source text: its keys and types are arguments of the loop.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import FROM_LISTS, Dense
from pipeflow.columns.base import NUMERIC, Column, OutputFormat
from pipeflow.columns.cells import IMMUTABLE, is_plain_tensor, size_of, snapshot, tensor_as_array
from pipeflow.columns.collected import Fields, Lists, Packed, PackedTensors, Stacked
from pipeflow.columns.lists import ListArray
from pipeflow.columns.nested import Layout, Tensors

_SMALL = 2**15  # up to this many bytes, copying twice as bytes costs less than one copy as an array
_LARGEST_BLOCK = 2**30
_DEEPEST, _WIDEST = 4, 64
_MEMORY = ctypes.c_char * 2**48
_LOOP = """
def loop(owner, function, pending, token, {parameters}):
    room, alone = owner.room, object()
    try:
        for cells in pending:
            row = {call}
            {body}
            if room < 0 or token.cancelled:
                break
        return []
    finally:
        owner.room = room
"""


class Expected(NamedTuple):
    """What is known of the rows before they come."""

    rows: int  # at most
    stack: bool = False  # they are about to be stacked into batches
    pin: bool = False
    most_bytes: int = 2**62


class CompiledLoop:
    """A loop for rows like `pattern`, and the sequences that it fills."""

    def __init__(self, pattern: Any, expected: Expected) -> None:
        self._expected, self.room = expected, expected.most_bytes
        self._arguments: list[Any] = []
        self._checks: list[str] = []
        self._containers = ["cells"]
        self._copies: list[str] = []
        self._stores: list[str] = []
        self.rows: Sequence[Any] = self._part(pattern, "row", 0)
        release = [f"{' = '.join(self._containers)} = None"] if self._copies else []
        self._source = (
            len(self._arguments),
            ("\n" + " " * 12).join([*self._checks, *release, *self._copies, *self._stores]),
        )

    def run(self, call: str, function: Any, pending: Iterator[Any], token: Any) -> list[Any]:
        """Stops at a row that does not fit, and returns it in a list."""
        return _compiled(call, *self._source)(self, function, pending, token, *self._arguments)

    def _given(self, value: Any) -> str:
        self._arguments.append(value)
        return f"given{len(self._arguments) - 1}"

    def _require(self, *conditions: str) -> None:
        self._checks.append(f"if not ({' and '.join(conditions)}): return [row]")

    def _leaf(self, value: str) -> list[Any]:
        """Storing must never fail, or the fields of a row would end up with unequal lengths."""
        self.last_leaf: list[Any] = []
        self._stores.append(f"{self._given(self.last_leaf)}.append({value})")
        return self.last_leaf

    def _part(self, cell: Any, name: str, depth: int) -> Any:
        if _is_structure(cell) and depth < _DEEPEST and len(cell) + len(self._stores) <= _WIDEST:
            return self._structure(cell, name, depth)
        if _is_numeric_array(cell) or _is_real_tensor(cell):
            return self._array(cell, name)
        if type(cell) is list and cell and IMMUTABLE.issuperset(map(type, cell)):
            return self._list(cell, name)
        return self._any(cell, name)

    def _any(self, cell: Any, name: str) -> list[Any]:
        """Cells of the pattern's own immutable type need no copy, and only text among those has a size that counts."""
        safe = type(cell) if type(cell) in IMMUTABLE else type(None)
        self._checks += [
            f"if type({name}) is not {self._given(safe)}: {name}_copy = snapshot({name}); room -= size_of({name}_copy)",
            f"else: {name}_copy = {name}" + (f"; room -= len({name})" if safe in (str, bytes) else ""),
        ]
        return self._leaf(f"{name}_copy")

    def _array(self, cell: Any, name: str) -> Any:
        largest = min(_LARGEST_BLOCK, self._expected.most_bytes) // self._expected.rows
        if self._expected.stack and _SMALL < cell.nbytes <= largest:
            return self._stacked(cell, name)
        if cell.nbytes > _SMALL:
            return self._large_array(name) if type(cell) is np.ndarray else self._any(cell, name)
        self._require_like(cell, name)
        self._stores.append(f"room -= {name}.nbytes" if cell.ndim == 1 else f"room -= {cell.nbytes:d}")
        if not isinstance(cell, np.ndarray):
            return self._tensor(cell, name)
        marks = FROM_LISTS if type(cell) is ListArray else 0
        return Packed(self._leaf(f"{name}.tobytes()"), cell.dtype, cell.shape[1:], marks)

    def _large_array(self, name: str) -> list[Any]:
        """Once the row around it is released, an array that owns its memory and has no other reference is ours."""
        self._require(f"type({name}) is {self._given(np.ndarray)}")
        self._copies += [
            f"if not {name}.flags.owndata or getrefcount({name}) > getrefcount(alone): {name} = snapshot({name})",
            f"room -= {name}.nbytes",
        ]
        return self._leaf(name)

    def _structure(self, cell: Any, name: str, depth: int) -> Fields:
        kind, layout = type(cell), Layout.of(cell)
        assert layout is not None
        self._containers.append(name)
        names = [f"{name}_{number}" for number in range(len(cell))]
        self._require(f"type({name}) is {self._given(kind)}", f"len({name}) == {len(cell)}")
        if kind is dict:
            reads = [f"{inner} = {name}[{self._given(key)}]" for inner, key in zip(names, cell, strict=True)]
            self._checks += [f"try: {'; '.join(reads)}", "except KeyError: return [row]"]
        else:
            self._checks.append(f"{', '.join(names)}, = {name}")
        pairs = zip(layout.fields, names, strict=True)
        return Fields(layout, {key: self._part(cell[key], inner, depth + 1) for key, inner in pairs})

    def _require_like(self, cell: Any, name: str) -> None:
        shape = f"{name}.ndim == 1" if cell.ndim == 1 else f"{name}.shape == {self._given(cell.shape)}"
        dtype = self._given(cell.dtype)  # an array that was unpickled has a dtype object of its own
        alike = f"({name}.dtype is {dtype} or {name}.dtype == {dtype})"
        self._require(f"type({name}) is {self._given(type(cell))}", alike, shape)

    def _tensor(self, cell: Any, name: str) -> PackedTensors:
        """Reading its memory takes a tenth of the time of `clone()`. After `numpy()` it could not be resized."""
        address = f"({name}_at := {name}.data_ptr())"
        self._require(f"{name}.is_cpu", f"{name}.is_contiguous()", f"not {name}.is_neg()", address)
        empty, viewed_as = tensor_as_array(cell.new_empty(0))
        items = self._leaf(f"memory({name}_at)[:{name}.nbytes]")
        return PackedTensors(Packed(items, empty.dtype, tuple(cell.shape[1:])), viewed_as, not cell.ndim)

    def _stacked(self, cell: Any, name: str) -> Stacked:
        """Copies each row straight to its place in the batch, which saves the copy that stacking would make."""
        tensor = not isinstance(cell, np.ndarray)
        empty, viewed_as = tensor_as_array(cell.new_empty(0)) if tensor else (cell, None)
        block: Column = Dense(memory.empty((self._expected.rows, *cell.shape), empty.dtype, pin=self._expected.pin))
        block = Tensors(block, viewed_as) if tensor else block
        self._require_like(cell, name)
        self._require(f"{name}.shape == {self._given(cell.shape)}")
        rows, target = self._leaf("None"), self._given(block.whole(OutputFormat.FUNCTION))
        self._checks.append(f"{target}[len({self._given(rows)})] = {name}{'.detach()' if tensor else ''}")
        return Stacked(block, rows)

    def _list(self, cell: list[Any], name: str) -> Lists:
        items: list[Any] = []
        self._require(f"type({name}) is list")
        if type(cell[0]) is int:  # only integers add up to one, and `sum` is far faster than a look at each type
            self._checks += [f"try: total = sum({name})", "except Exception: return [row]"]
        self._require("type(total) is int" if type(cell[0]) is int else f"IMMUTABLE.issuperset(map(type, {name}))")
        self._stores.append(f"{(all_items := self._given(items))} += {name}; room -= 8 * len({name})")
        return Lists(items, self._leaf(f"len({all_items})"))


def _is_structure(cell: Any) -> bool:
    if type(cell) is dict:
        return bool(cell) and all(type(key) is str for key in cell)
    return (type(cell) is tuple or (isinstance(cell, tuple) and hasattr(cell, "_fields"))) and bool(cell)


def _is_numeric_array(cell: Any) -> bool:
    numeric = type(cell) in (np.ndarray, ListArray) and cell.dtype.kind in NUMERIC and cell.dtype.isnative
    return numeric and cell.ndim > 0 and cell.nbytes > 0


def _is_real_tensor(cell: Any) -> bool:
    plain = is_plain_tensor(cell) and type(cell) is sys.modules["torch"].Tensor
    return plain and cell.is_cpu and not (cell.is_complex() or cell.is_quantized) and cell.nbytes > 0


@functools.lru_cache(maxsize=256)
def _compiled(call: str, arguments: int, body: str) -> Callable[..., list[Any]]:
    parameters = ", ".join(f"given{number}" for number in range(arguments))
    scope: dict[str, Any] = {"IMMUTABLE": IMMUTABLE, "memory": _MEMORY.from_address}
    scope |= {function.__name__: function for function in (snapshot, size_of, sys.getrefcount)}
    exec(compile(_LOOP.format(parameters=parameters, call=call, body=body), f"<{__name__}>", "exec"), scope)
    loop: Callable[..., list[Any]] = scope["loop"]
    return loop
