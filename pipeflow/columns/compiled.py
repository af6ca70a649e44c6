"""Loops that are compiled for the layout of one row, and take such rows apart as they come.

Keeping thousands of dicts, tuples or arrays until they become columns costs more than making them: in garbage
collections, and in deep copies against a generator that reuses them. The loop for `{"id": 3, "x": np.zeros(5)}` is:

    for cells in pending:
        row = function(cells)
        if type(row) is not dict or len(row) != 2: return [row]
        id, x = row["id"], row["x"]
        if type(x) is not np.ndarray or x.dtype != float64 or x.ndim != 1: return [row]
        ids.append(id); xs.append(x.tobytes())

No part of a row enters the source text: its keys and types are arguments of the loop.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import NUMERIC, Column, OutputFormat
from pipeflow.columns.cells import IMMUTABLE, is_plain_tensor, snapshot, tensor_as_array
from pipeflow.columns.collected import Fields, Lists, Packed, PackedTensors, Stacked
from pipeflow.columns.nested import Layout, Tensors

_SMALL = 2**12  # bytes up to which a second copy costs less than keeping an array
_LARGE, _LARGEST_BLOCK = 2**15, 2**30
_DEEPEST, _WIDEST = 4, 64
_MEMORY = ctypes.c_char * 2**48
_LOOP = """
def loop(function, pending, switch, {parameters}):
    for cells in pending:
        row = {call}
        {body}
        if switch.off:
            break
    return []
"""


class Intake(NamedTuple):
    """What is known of the rows before they come."""

    rows: int  # at most
    copy: bool = False  # their maker may go on to change them
    stack: bool = False  # they are about to be stacked into batches
    pin: bool = False


class Mould:
    """A loop for rows like `pattern`, and the sequences that it fills."""

    def __init__(self, pattern: Any, intake: Intake) -> None:
        self._intake = intake
        self._arguments: list[Any] = []
        self._checks: list[str] = []
        self._stores: list[str] = []
        self.rows: Sequence[Any] = self._part(pattern, "row", 0)
        self._source = len(self._arguments), "\n        ".join(self._checks + self._stores)

    def pour(self, call: str, function: Any, pending: Iterator[Any], switch: Any) -> list[Any]:
        """Stops at a row that does not fit, and returns it in a list."""
        return _compiled(call, *self._source)(function, pending, switch, *self._arguments)

    def _given(self, value: Any) -> str:
        self._arguments.append(value)
        return f"given{len(self._arguments) - 1}"

    def _require(self, *conditions: str) -> None:
        self._checks.append(f"if not ({' and '.join(conditions)}): return [row]")

    def _leaf(self, value: str) -> list[Any]:
        """All that can fail belongs in the checks, so that the leaves keep one length."""
        self.last_leaf: list[Any] = []
        self._stores.append(f"{self._given(self.last_leaf)}.append({value})")
        return self.last_leaf

    def _part(self, cell: Any, name: str, depth: int) -> Any:
        kind = type(cell)
        if _is_structure(cell) and depth < _DEEPEST and len(cell) + len(self._stores) <= _WIDEST:
            return self._structure(cell, name, depth)
        # Views of a large array are better read together later, when their cache misses overlap.
        if _is_numeric_array(cell) and cell.nbytes <= _SMALL and (self._intake.copy or cell.base is None):
            self._require_like(cell, name)
            return Packed(self._leaf(f"{name}.tobytes()"), cell.dtype, cell.shape[1:])
        stackable = self._intake.stack and (_is_numeric_array(cell) or _is_real_tensor(cell))
        if stackable and _LARGE <= cell.nbytes <= _LARGEST_BLOCK // self._intake.rows:
            return self._stacked(cell, name)
        if kind is list and cell and IMMUTABLE.issuperset(map(type, cell)):
            return self._list(name)
        if not self._intake.copy:
            return self._leaf(name)
        if _is_real_tensor(cell) and cell.nbytes <= _SMALL:
            return self._tensor(cell, name)
        safe = self._given(kind if kind in IMMUTABLE else type(None))
        self._checks.append(f"{name}_copy = {name} if type({name}) is {safe} else snapshot({name})")
        return self._leaf(f"{name}_copy")

    def _structure(self, cell: Any, name: str, depth: int) -> Fields:
        kind, layout = type(cell), Layout.of(cell)
        assert layout is not None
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
        self._require_like(cell, name)
        address = f"({name}_at := {name}.data_ptr())"
        self._require(f"{name}.is_cpu", f"{name}.is_contiguous()", f"not {name}.is_neg()", address)
        empty, viewed_as = tensor_as_array(cell.new_empty(0))
        items = self._leaf(f"memory({name}_at)[:{name}.nbytes]")
        return PackedTensors(Packed(items, empty.dtype, tuple(cell.shape[1:])), viewed_as, not cell.ndim)

    def _stacked(self, cell: Any, name: str) -> Stacked:
        """The row is still in the cache, and its memory is free for the next."""
        tensor = not isinstance(cell, np.ndarray)
        empty, viewed_as = tensor_as_array(cell.new_empty(0)) if tensor else (cell, None)
        block: Column = Dense(memory.empty((self._intake.rows, *cell.shape), empty.dtype, pin=self._intake.pin))
        block = Tensors(block, viewed_as) if tensor else block
        self._require_like(cell, name)
        self._require(f"{name}.shape == {self._given(cell.shape)}")
        marks, target = self._leaf("None"), self._given(block.whole(OutputFormat.FUNCTION))
        self._checks.append(f"{target}[len({self._given(marks)})] = {name}{'.detach()' if tensor else ''}")
        return Stacked(block, marks)

    def _list(self, name: str) -> Lists:
        items: list[Any] = []
        self._require(f"type({name}) is list")
        if self._intake.copy:
            self._checks += [f"for item in {name}:", "    if type(item) not in IMMUTABLE: return [row]"]
        self._stores.append(f"{(all_items := self._given(items))} += {name}")
        return Lists(items, self._leaf(f"len({all_items})"))


def _is_structure(cell: Any) -> bool:
    if type(cell) is dict:
        return bool(cell) and all(type(key) is str for key in cell)
    return (type(cell) is tuple or (isinstance(cell, tuple) and hasattr(cell, "_fields"))) and bool(cell)


def _is_numeric_array(cell: Any) -> bool:
    numeric = type(cell) is np.ndarray and cell.dtype.kind in NUMERIC and cell.dtype.isnative
    return numeric and cell.ndim > 0 and cell.nbytes > 0


def _is_real_tensor(cell: Any) -> bool:
    plain = is_plain_tensor(cell) and type(cell) is sys.modules["torch"].Tensor
    return plain and cell.is_cpu and not (cell.is_complex() or cell.is_quantized) and cell.nbytes > 0


@functools.lru_cache(maxsize=256)
def _compiled(call: str, arguments: int, body: str) -> Callable[..., list[Any]]:
    parameters = ", ".join(f"given{number}" for number in range(arguments))
    scope: dict[str, Any] = {"snapshot": snapshot, "IMMUTABLE": IMMUTABLE, "memory": _MEMORY.from_address}
    exec(compile(_LOOP.format(parameters=parameters, call=call, body=body), f"<{__name__}>", "exec"), scope)
    loop: Callable[..., list[Any]] = scope["loop"]
    return loop
