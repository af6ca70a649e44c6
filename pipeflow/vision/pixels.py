"""What image transforms share: their arguments, and the library calls that move pixels. Stacks are NHWC."""

import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.arrays import stack_arrays
from pipeflow.columns.base import Column
from pipeflow.columns.memory import Array
from pipeflow.extras import require
from pipeflow.transforms.kernel_tools import on_stacks

Size = int | Sequence[int]
Range = float | Sequence[float]
Fill = float | Sequence[float]

_OPENCV_DTYPES = {np.dtype(code) for code in "BbHhifd"}


class Inter(enum.StrEnum):
    """How pixels are interpolated. The lower-case names work as strings too.

    >>> vision.Resize(2, vision.Inter.NEAREST)(np.zeros((4, 4, 3), np.uint8)).shape
    (2, 2, 3)
    """

    NEAREST = "nearest"
    BILINEAR = "bilinear"
    LINEAR = "bilinear"
    BICUBIC = "bicubic"
    CUBIC = "bicubic"


class Border(enum.StrEnum):
    """What fills an image's padding, as in `numpy.pad`. The lower-case names work as strings too.

    >>> vision.Pad(1, padding_mode=vision.Border.EDGE)(np.full((1, 1), 7, np.uint8)).tolist()
    [[7, 7, 7], [7, 7, 7], [7, 7, 7]]
    """

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


def interpolation_of(name: str, value: Any) -> Inter:
    return Inter(checks.choice(name, value, [mode.value for mode in Inter]))


def pair(name: str, value: Size, least: int = 1) -> tuple[int, int]:
    values = value if isinstance(value, list | tuple) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an integer or a pair of them, not {value!r}")
    return checks.integer(name, values[0], least), checks.integer(name, values[1], least)


def interval(
    name: str, value: Range, center: float | None = None, least: float = 0, most: float = np.inf
) -> tuple[float, float]:
    """Checks a (low, high) pair. With a `center`, one number also works, as the distance to either side of it."""
    if center is not None and isinstance(value, numbers.Real):
        distance = checks.number(name, value, 0, most)
        return max(least, center - distance), center + distance
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (low, high), not {value!r}")
    low = checks.number(name, value[0], least, most)
    return low, checks.number(name, value[1], low, most)


def with_channels(stack: Array) -> Array:
    """A view of a stack of images, in which those without a channel axis have one."""
    if stack.ndim not in (3, 4):
        raise ValueError(f"expected an image of shape (height, width, channels), not {stack.shape[1:]}")
    return stack if stack.ndim == 4 else stack[..., None]


def on_images(column: Column, function: Callable[[Array, slice], Array]) -> Column:
    """`on_stacks` for images. An image without a channel axis gains one for the call, and loses it again."""

    def run(stack: Array, rows: slice) -> Array:
        return function(stack, rows) if stack.ndim == 4 else function(with_channels(stack), rows)[..., 0]

    return on_stacks(column, run)


def as_stack(images: list[Array]) -> Array:
    return images[0][None] if len(images) == 1 else stack_arrays(images)


def channels_first(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def resized(stack: Array, height: int, width: int, mode: Inter) -> Array:
    """Resizes with antialiasing as Pillow does, but with torch's kernels, which are several times faster."""
    if stack.shape[1:3] == (height, width):
        return stack
    if mode is Inter.NEAREST:
        ys, xs = _nearest(stack.shape[1], height), _nearest(stack.shape[2], width)
        return np.asarray(stack.take(ys, 1).take(xs, 2))
    import torch

    native = stack.dtype in (np.uint8, np.float32, np.float64)
    source = np.require(stack, stack.dtype if native else np.float64, ["C", "W"])
    tensor = torch.from_numpy(source).permute(0, 3, 1, 2)
    result = torch.nn.functional.interpolate(tensor, (height, width), mode=mode.value, antialias=True)
    return as_dtype(result.numpy().transpose(0, 2, 3, 1), stack.dtype)


def _nearest(old: int, new: int) -> Array:
    """The old index of each new pixel. Summing step by step makes ties round as they do in Pillow."""
    return np.cumsum([old / new / 2] + [old / new] * (new - 1)).astype(np.int64)


def as_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype != dtype and dtype.kind in "biu":
        values = values.round() if dtype.kind == "b" else values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def mirrored(stack: Array) -> Array:
    """A copy, flipped left to right. NumPy would copy three bytes at a time, fifty times slower."""
    count, height, width, channels = stack.shape
    if stack.dtype not in _OPENCV_DTYPES or channels > 4 or not stack.size:
        return memory.copy(stack[:, :, ::-1])
    flipped, as_one = memory.empty(stack.shape, stack.dtype), (count * height, width, channels)
    require("cv2").flip(stack.reshape(as_one), 1, flipped.reshape(as_one))
    return flipped


def warped(image: Array, matrix: Array, height: int, width: int, mode: Inter, fill: Fill) -> Array:
    """Applies an affine `matrix` that has whole numbers at pixel edges, as boxes do. OpenCV has them at centres."""
    cv2 = require("cv2")
    centered = matrix.copy()
    centered[:, 2] += (matrix[:, 0] + matrix[:, 1] - 1) / 2
    flags = {Inter.NEAREST: cv2.INTER_NEAREST, Inter.BILINEAR: cv2.INTER_LINEAR, Inter.BICUBIC: cv2.INTER_CUBIC}[mode]
    source = image if image.dtype in (np.uint8, np.uint16, np.float32, np.float64) else image.astype(np.float64)
    border = tuple(fill) if isinstance(fill, Sequence) else (fill,) * 4
    result = cv2.warpAffine(source, centered, (width, height), flags=flags, borderValue=border)
    return as_dtype(result.reshape(height, width, image.shape[2]), image.dtype)
