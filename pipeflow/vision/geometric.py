"""Transforms that move pixels, and masks and boxes with them."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.transforms.kernel_tools import as_arrays, on_stacks
from pipeflow.vision.pixels import channels_first, on_images

Kinds = Sequence[str] | None
Plan = TypeVar("Plan")


class Geometric(Transform, Generic[Plan]):
    """Makes one plan for each row from the image's size, and applies it to every input column."""

    def __init__(self, *, kinds: Kinds = None) -> None:
        listed = (kinds,) if isinstance(kinds, str) else kinds
        self.kinds = listed and [checks.choice("each of kinds", kind, ("image", "mask", "boxes")) for kind in listed]
        if self.kinds is not None and not {"image", "mask"} & set(self.kinds):
            raise ValueError("kinds needs an image or a mask, whose size tells how boxes move")

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Plan:
        raise NotImplementedError

    def pixels(self, stack: Array, plan: Plan, rows: slice, mask: bool) -> Array:
        raise NotImplementedError

    def matrices(self, plan: Plan) -> tuple[Array, Array]:
        """For each row, the 2×3 matrix that moves (x, y, 1), and the width and height of the result."""
        raise NotImplementedError

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        kinds = self.kinds or ["image"]
        if len(kinds) != len(columns):
            raise ValueError(
                f"{type(self).__name__} got {len(columns)} columns and needs kinds= to say what each is, "
                "as in kinds=('image', 'mask', 'boxes')"
            )
        sizes, *others = (_sizes(column, kind) for column, kind in zip(columns, kinds, strict=True) if kind != "boxes")
        for other in others:
            if (other != sizes).any():
                raise ValueError(f"the images and masks of a row must have one size, not {sizes[0]} and {other[0]}")
        plan = self.plan(sizes[:, 0], sizes[:, 1], draws)
        return [self._moved(column, kind, plan) for column, kind in zip(columns, kinds, strict=True)]

    def _moved(self, column: Column, kind: str, plan: Plan) -> Column:
        if kind != "boxes":
            return on_images(column, lambda stack, rows: self.pixels(stack, plan, rows, kind == "mask"))
        matrices, limits = self.matrices(plan)
        return on_stacks(column, lambda boxes, rows: _moved_boxes(boxes, matrices[rows], limits[rows]))


def _sizes(column: Column, kind: str) -> Array:
    arrays = as_arrays(column)
    shapes: Any = [cell.shape for cell in arrays.arrays] if hasattr(arrays, "arrays") else arrays.shapes()
    first = tuple(map(int, shapes[0]))
    if len(first) not in (2, 3):
        raise ValueError(f"expected an image of shape (height, width, channels), not {first}; decode it first")
    if kind == "image" and channels_first(first):
        raise ValueError(f"an image of shape {first} has its channels first; put HWC2CHW or ToTensor after this step")
    return np.array([shape[:2] for shape in shapes]) if isinstance(shapes, list) else shapes[:, :2]


def _moved_boxes(boxes: Array, matrices: Array, limits: Array) -> Array:
    """Moves each box and takes the upright box around it, clipped. Entries after the fourth, such as a label, stay."""
    dtype = boxes.dtype if boxes.dtype.kind == "f" else np.dtype(np.float32)
    if not boxes.size:
        return boxes.astype(dtype)
    if boxes.ndim < 2 or boxes.shape[-1] < 4:
        raise ValueError(f"boxes must have the shape (count, 4), as x1, y1, x2, y2, not {boxes.shape[1:]}")
    result = boxes.astype(dtype).reshape(len(boxes), -1, boxes.shape[-1])
    corners = result[..., [[0, 1], [2, 1], [0, 3], [2, 3]]]
    moved = np.einsum("nij,nbcj->nbci", matrices[:, :, :2], corners) + matrices[:, None, None, :, 2]
    moved = moved.clip(0, limits[:, None, None])
    result[..., :2], result[..., 2:4] = moved.min(2), moved.max(2)
    return result.reshape(boxes.shape)
