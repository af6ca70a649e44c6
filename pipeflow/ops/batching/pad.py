"""The step that pads grouped rows."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns import padding
from pipeflow.columns.arrays import Arrays, Batches, Dense, Ragged, dtype_of
from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.casting import fitted
from pipeflow.columns.cells import tensor_as_array
from pipeflow.columns.chunk import Chunk, sizes_of
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, Struct, Tensors
from pipeflow.columns.stacking import collate, lengths_along, stack
from pipeflow.errors import blame
from pipeflow.ops.batching.collate import Collator
from pipeflow.ops.batching.pad_options import Padding, PadInfo, new_names, parse_pad_info
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.task import Task


class WithMask(NamedTuple):
    """The cells that `preview` gets for a padded column."""

    values: Any
    mask: Any


class Pad(Collator):
    """The options hold for the *chosen* columns. All others are padded to the largest row of their batch."""

    def __init__(
        self,
        label: str,
        pad_info: PadInfo | None,
        options: Padding,
        bucketed: tuple[str, ...] = (),
        workers: Workers | None = None,
    ) -> None:
        self.label, self.place, self.info = label, workers or Place.ANYWHERE, parse_pad_info(pad_info)
        self.left = checks.choice("pad_side", options.pad_side, ("right", "left")) == "left"
        self.axis = checks.integer("axis", options.axis, 0)
        self.max_length = checks.optional_integer("max_length", options.max_length)
        self.truncate = checks.choice("truncate", options.truncate, (None, "right", "left"))
        self.multiple = checks.optional_integer("pad_to_multiple_of", options.pad_to_multiple_of) or 1
        self.lengths, self.masks = new_names("lengths", options.lengths), new_names("masks", options.masks)
        self.time_major = checks.flag("time_major", options.time_major)
        self.batch_first = not self.time_major
        self.named = checks.optional_names("columns", options.columns)
        self.implied = tuple(dict.fromkeys([*bucketed, *self.info]))
        self.labels_are_widths = False
        self.task_scale = 4 if bucketed else 1  # padding adds little to rows of similar length
        if self.truncate and not (self.max_length or any(shape for shape, _ in self.info.values())):
            raise ValueError("truncate needs a length to cut to: give max_length, or a shape in pad_info")

    def _needs_choice(self) -> bool:
        return bool(self.max_length or self.multiple > 1 or self.time_major or True in (self.lengths, self.masks))

    def _added(self, chosen: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
        """For lengths and for masks: each column's new name."""
        lengths, masks = (
            option if isinstance(option, dict) else {name: f"{name}_{suffix}" for name in chosen if option}
            for option, suffix in ((self.lengths, "length"), (self.masks, "mask"))
        )
        return lengths, masks

    def names_after(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        lengths, masks = self._added(self.named or ())
        checks.present([*(self.named or ()), *self.implied, *lengths, *masks], names)
        if names is None or (True in (self.lengths, self.masks) and not self.named):
            return None  # it depends on which columns turn out to have an axis
        result = (*names, *lengths.values(), *masks.values())
        checks.distinct(result)
        return result

    def _choose(self, columns: dict[str, Column]) -> Sequence[str]:
        if self.named:
            return self.named
        needed = self._needs_choice()
        chosen = [name for name in self.implied or (columns if needed else ()) if _has_axis(columns[name])]
        if needed and (not chosen or (len(chosen) > 1 and not self.implied)):
            raise ValueError(
                f"the columns with an axis are {chosen}; say with columns= which the padding options are for"
            )
        return chosen

    def fixed_length(self, name: str) -> int | None:
        shape = self.info.get(name, (None, None))[0]
        return shape[self.axis] if shape and len(shape) > self.axis else None

    def width(self, lengths: Array, name: str) -> Array:
        """What rows of these lengths are padded to, where each is the longest of its batch."""
        if fixed := self.fixed_length(name):
            return np.full(len(lengths), fixed)
        widths: Array = -(-lengths // self.multiple) * self.multiple
        return np.minimum(widths, self.max_length) if self.max_length else widths

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        self.names_after(tuple(chunk.columns))
        return task.on_elements(chunk, lambda part, _: part.collated(self._padded(part, task)))

    def _padded(self, chunk: Chunk, task: Task) -> dict[str, Column]:
        sizes, chosen = sizes_of(chunk), self._choose(chunk.columns)
        lengths, masks = self._added(chosen)
        if self.truncate:
            self._check_aligned(chunk.columns, chosen)
        padders = {name: _ColumnPadder(self, name, name in chosen, chunk, task) for name in chunk.columns}
        batches = {name: padder.padded(sizes) for name, padder in padders.items()}
        added = [(new, Batches.of(Dense(padders[name].measured()[0]), sizes)) for name, new in lengths.items()]
        masked = [(new, padders[name].masks(sizes, self.time_major)) for name, new in masks.items()]
        checks.distinct([*batches, *lengths.values(), *masks.values()])
        return batches | dict(added) | dict(masked)

    def _check_aligned(self, columns: dict[str, Column], chosen: Sequence[str]) -> None:
        """Cutting the tokens but not their tags would shift one against the other, unnoticed."""
        lengths = _lengths_of(columns, self.axis)
        limits = {name: self.fixed_length(name) or (self.max_length if name in chosen else None) for name in lengths}
        for (name, cut), (other, whole) in itertools.permutations(lengths.items(), 2):
            if not limits[other] and max(cut.min(), limits[name] or cut.max()) < cut.max() and (cut == whole).all():
                raise ValueError(
                    f"column {name!r} would be truncated while {other!r}, of the same lengths, stays whole; "
                    f"give columns=[{name!r}, {other!r}]"
                )


def _lengths_of(columns: dict[str, Column], axis: int) -> dict[str, Array]:
    shapes = {name: column.shapes() for name, column in columns.items()}
    return {name: own[:, axis] for name, own in shapes.items() if own is not None and own.shape[1] > axis}


def _has_axis(column: Column) -> bool:
    if isinstance(column, Struct):
        return any(map(_has_axis, column.children))
    shapes = column.slice(0, 1).shapes()
    return shapes is not None and shapes.shape[1] > 0


class _ColumnPadder:
    """Pads the arrays of one column, and remembers their lengths for `lengths` and `masks`."""

    def __init__(self, step: Pad, name: str, chosen: bool, chunk: Chunk, task: Task) -> None:
        self.step, self.name, self.chosen, self.chunk, self.task = step, name, chosen, chunk, task
        self.fixed, self.value = step.info.get(name, (None, None))
        self._seen: dict[str, list[tuple[Array, Array]]] = {}

    def padded(self, sizes: Array) -> Column:
        batches = collate(self.name, self.chunk.columns[self.name], sizes, self._pad_field)
        shown = self.task.node_id == self.task.shown_node and any(self._seen.values())
        return Struct(Layout(WithMask, (0, 1)), [batches, self.masks(sizes, False)]) if shown else batches

    def masks(self, sizes: Array, transposed: bool) -> Column:
        arrays = padding.masks(*self.measured(), sizes, self.step.left)
        return Arrays([mask.T for mask in arrays] if transposed else arrays, borrowed=False)

    def measured(self) -> tuple[Array, Array]:
        """Each row's length, and each batch's width. Of several fields, the longest counts."""
        if not self._seen:
            lengths_along(self.name, self.chunk.columns[self.name], self.step.axis)
            raise ValueError(f"column {self.name!r} holds no arrays, so it has no lengths or mask")
        fields = [[np.concatenate(parts) for parts in zip(*seen, strict=True)] for seen in self._seen.values()]
        lengths, widths = (np.max(values, axis=0) for values in zip(*fields, strict=True))
        return lengths, widths

    def _pad_field(self, field: str, column: Column, sizes: Array) -> Column:
        column = padding.text_as_arrays(column)
        dtype, shapes = dtype_of(column), column.shapes()
        nested = isinstance(column, Ragged) and not isinstance(column.values, Dense)
        if dtype is None or shapes is None or not shapes.shape[1] or nested:
            if self.fixed and field == self.name:
                raise ValueError(f"pad_info gives column {field!r} the shape {list(self.fixed)}, but it has no axis")
            return stack(field, column, sizes)
        column = self._within_limits(field, column, shapes)
        return self._pad_arrays(field, column, sizes, shapes, dtype)

    def _pad_arrays(self, field: str, column: Column, sizes: Array, shapes: Array, dtype: np.dtype[Any]) -> Column:
        targets, time_major = self._targets(field, shapes, sizes), self.chosen and self.step.time_major
        if isinstance(column, Dense) and not time_major and (targets == shapes[0]).all():
            return Batches.of(column, sizes)
        self.task.count("data", int(shapes.prod(1).sum()))
        self.task.count("slots", int(targets.prod(1) @ sizes))
        arrays = padding.pad(column, sizes, targets, self._fill(field, dtype), self.step.left)
        if time_major:
            arrays = [np.ascontiguousarray(np.moveaxis(array, self.step.axis + 1, 0)) for array in arrays]
        return Arrays(arrays, borrowed=False)

    def _targets(self, field: str, shapes: Array, sizes: Array) -> Array:
        """For each batch, the shape that its rows are padded to."""
        step, targets = self.step, np.maximum.reduceat(shapes, offsets_of(sizes)[:-1])
        seen = self._seen.setdefault(field, []) if shapes.shape[1] > step.axis else []
        if self.chosen:
            first, labels = sum(len(widths) for _, widths in seen), self.chunk.labels
            least = labels[first : first + len(sizes)] if step.labels_are_widths and labels is not None else 0
            targets[:, step.axis] = step.width(np.maximum(targets[:, step.axis], least), self.name)
        for axis, size in enumerate(self.fixed or ()):
            targets[:, axis] = size or targets[:, axis]
        if shapes.shape[1] > step.axis:
            seen.append((shapes[:, step.axis], targets[:, step.axis]))
        return targets

    def _fill(self, field: str, dtype: np.dtype[Any]) -> Any:
        if self.value is None:
            return np.array("NaT", dtype) if dtype.kind == "M" else "" if dtype.kind == "O" else 0
        if isinstance(column := self.chunk.columns[self.name], Tensors) and column.viewed_as:
            import torch

            fill = torch.tensor(self.value, dtype=getattr(torch, column.viewed_as), device="cpu")
            return tensor_as_array(fill)[0][()]
        return fitted(f"the value in pad_info for {field!r}", self.value, dtype)

    def _limits(self, field: str, rank: int) -> list[int | None]:
        step, limits = self.step, list(self.fixed or [None] * rank)
        if len(limits) != rank:
            raise ValueError(f"pad_info gives column {field!r} the shape {limits}, but it has {rank} axes")
        if self.chosen and step.axis >= rank:
            raise ValueError(f"axis={step.axis}, but the rows of column {field!r} have {rank} axes")
        if self.chosen and step.max_length:
            limits[step.axis] = min(step.max_length, limits[step.axis] or step.max_length)
        return limits

    def _within_limits(self, field: str, column: Column, shapes: Array) -> Column:
        """Truncates the rows, and `shapes` with them."""
        for axis, limit in enumerate(self._limits(field, shapes.shape[1])):
            if limit is None or shapes[:, axis].max() <= limit:
                continue
            if not self.step.truncate or axis != self.step.axis or not self.chosen:
                row = int(np.argmax(shapes[:, axis] > limit))
                message = (
                    f"column {field!r} has a row of length {shapes[row, axis]} along axis {axis}, over the limit of "
                    f"{limit}; raise the limit, or give truncate='right' or 'left' for this column and axis"
                )
                raise blame(ValueError(message), row)
            column = padding.truncated(column, axis, limit, self.step.truncate)
            shapes[:, axis] = np.minimum(shapes[:, axis], limit)
        return column
