"""The base of crops, padding and resizing: each takes a window of the image and gives it a new size."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pipeflow.columns import memory
from pipeflow.columns.memory import Array
from pipeflow.vision.geometric import Geometric
from pipeflow.vision.pixels import Border, Fill, Inter, resized


class Windows(NamedTuple):
    """For each row, a part of the image, which may reach past its edges, and the size that the part is given."""

    top: Array
    left: Array
    height: Array
    width: Array
    new_height: Array
    new_width: Array

    @classmethod
    def of(cls, rows: int, *values: Array | int) -> "Windows":
        """Takes the fields in order, each a number or an array. Without the last two, a window keeps its size."""
        table = np.empty((6, rows), np.int64)
        for index, value in enumerate((*values, *values[2:4])[:6]):
            table[index] = value
        return cls(*table)


class Windowed(Geometric[Windows]):
    interpolation = Inter.BILINEAR
    border = Border.CONSTANT
    fill: Fill = 0

    def matrices(self, plan: Windows) -> tuple[Array, Array]:
        across, down, zero = plan.new_width / plan.width, plan.new_height / plan.height, np.zeros(len(plan.top))
        matrices = np.array([[across, zero, -plan.left * across], [zero, down, -plan.top * down]])
        return matrices.transpose(2, 0, 1), np.stack([plan.new_width, plan.new_height], 1)

    def pixels(self, stack: Array, plan: Windows, rows: slice, mask: bool) -> Array:
        top, left, height, width, new_height, new_width = (values[rows] for values in plan)
        mode, size = Inter.NEAREST if mask else self.interpolation, (int(new_height[0]), int(new_width[0]))
        reaches = -top, top + height - stack.shape[1], -left, left + width - stack.shape[2]
        if any(margins := [max(0, int(reach.max())) for reach in reaches]):
            stack, top, left = self._padded(stack, margins, mask), top + margins[0], left + margins[2]
        if all((values == values[0]).all() for values in (top, left, height, width)):
            return resized(stack[:, top[0] : top[0] + height[0], left[0] : left[0] + width[0]], *size, mode)
        shapes = height * (stack.shape[2] + 1) + width
        if (shapes == shapes[0]).all():
            return resized(_parts(stack, np.arange(len(stack)), top, left, height[0], width[0]), *size, mode)
        result, order = memory.empty((len(stack), *size, stack.shape[3]), stack.dtype), shapes.argsort()
        for alike in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1):  # resize those of one shape at once
            result[alike] = resized(_parts(stack, alike, top, left, height[alike[0]], width[alike[0]]), *size, mode)
        return result

    def _padded(self, stack: Array, margins: list[int], mask: bool) -> Array:
        (above, below, before, after), fill = margins, 0 if mask else self.fill
        if self.border is not Border.CONSTANT:
            return np.pad(stack, ((0, 0), (above, below), (before, after), (0, 0)), self.border.value)  # type: ignore[no-any-return,call-overload]
        count, height, width, channels = stack.shape
        result = memory.empty((count, above + height + below, before + width + after, channels), stack.dtype)
        result[:] = np.full(result.shape[2:], fill, stack.dtype) if np.ndim(fill) else fill
        result[:, above : above + height, before : before + width] = stack
        return result


def _parts(stack: Array, rows: Array, top: Array, left: Array, height: int, width: int) -> Array:
    """Crops a part of one size from each of these rows, at that row's own corner, in a single gather."""
    (count, tall, wide, channels), steps = stack.shape, stack.strides
    shape = count, tall - height + 1, wide - width + 1, height, width, channels
    parts: Array = as_strided(stack, shape, (*steps[:3], *steps[1:]))[rows, top[rows], left[rows]]
    return parts
