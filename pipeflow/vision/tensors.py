"""From pixels to a model's input: scaling, normalising and transposing, fused into one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.base import Column
from pipeflow.columns.memory import Array
from pipeflow.columns.objects import Objects
from pipeflow.extras import require
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.transforms.kernel_tools import (
    beside,
    cell_arrays,
    numeric_dtype,
    on_device_stacks,
    on_stacks,
    torch_dtype,
)
from pipeflow.vision.pixels import with_channels

_PIXELS_AT_ONCE = 2**18 - 1  # few enough to stay in the CPU cache, and for OpenCV to start no threads
_LARGE_PLANE = 2**13


class _Pointwise(Transform):
    """A result depends only on one value and its channel, so for uint8 any chain of these is one table look-up."""

    heavy = expands = True
    transposes = False
    reads_chw = False

    def compute(self, stack: Array) -> Array:
        raise NotImplementedError

    def compute_on_device(self, stack: Any) -> Any:
        raise NotImplementedError

    def on_device(self, batches: list[Any], draws: Draws) -> list[Any]:
        return on_device_stacks(batches, self.compute_on_device)

    def fuse(self, later: Transform) -> Transform | None:
        if not isinstance(later, _Pointwise) or (later.transposes and (self.transposes or self.reads_chw)):
            return None
        mismatch = isinstance(later, Normalize) and later.reads_chw != (self.transposes or self.reads_chw)
        return None if mismatch else _Fused(self, later)

    def column(self, column: Column, draws: Draws) -> Column:
        return on_stacks(column, self._run)

    def _run(self, stack: Array, _: slice) -> Array:
        images = stack.ndim == 4 and stack.shape[3] <= 4 and not self.reads_chw
        return self._looked_up(stack) if images and stack.dtype == np.uint8 and stack.size else self.compute(stack)

    def _looked_up(self, stack: Array) -> Array:
        cv2, (count, height, width, channels) = require("cv2"), stack.shape
        table = self.compute(np.arange(256, dtype=np.uint8).repeat(channels).reshape(1, 256, 1, channels))[0]
        if table.dtype not in (np.uint8, np.float32, np.float64):
            return self.compute(stack)
        if not self.transposes:
            result = memory.empty(stack.shape, table.dtype)
            alike = bool((table == table[..., :1]).all())  # one table for all channels is faster
            shape = (-1, width * channels) if alike else (-1, width, channels)
            tables = table[..., :1] if alike else table
            cv2.LUT(stack.reshape(shape), np.ascontiguousarray(tables), result.reshape(shape))
            return result
        result, tables = memory.empty((count, channels, height, width), table.dtype), np.ascontiguousarray(table)
        step = 1 if height * width >= _LARGE_PLANE else _PIXELS_AT_ONCE // (height * width)
        pixels, targets = stack.reshape(count, -1, channels), result.reshape(count, channels, -1).swapaxes(0, 1)
        planes = np.empty((channels, min(step, count), height * width), np.uint8)
        for start in range(0, count, step):
            part, own = pixels[start : start + step], list(targets[:, start : start + step])
            if table.dtype == np.uint8:
                cv2.split(part, own)
                continue
            for plane, levels, target in zip(cv2.split(part, list(planes[:, : len(part)])), tables, own, strict=True):
                cv2.LUT(plane, levels, target)
        return result


class _Fused(_Pointwise):
    def __init__(self, first: _Pointwise, second: _Pointwise) -> None:
        self.first, self.second = first, second
        self.transposes, self.reads_chw = first.transposes or second.transposes, first.reads_chw

    def compute(self, stack: Array) -> Array:
        return self.second.compute(self.first.compute(stack))


class Rescale(_Pointwise):
    """`image * rescale + shift`, in float32.

    >>> vision.Rescale(0.5, -1.0)(np.array([[4]], np.uint8))
    array([[1.]], dtype=float32)
    """

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale, self.shift = checks.number("rescale", rescale, -np.inf), checks.number("shift", shift, -np.inf)

    def compute(self, stack: Array) -> Array:
        result: Array = np.multiply(stack, self.rescale, dtype=np.float32)
        result += self.shift
        return result

    def compute_on_device(self, stack: Any) -> Any:
        return (stack.float() * self.rescale).add_(self.shift)


class Normalize(_Pointwise):
    """`(image - mean) / std` for each channel, in float32. After `ToTensor` or `HWC2CHW`, give `is_hwc=False`.

    >>> vision.Normalize([10.0], [2.0])(np.array([[[14]]], np.uint8))
    array([[[2.]]], dtype=float32)
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self.mean, self.std = np.array(mean, np.float32, ndmin=1), np.array(std, np.float32, ndmin=1)
        if self.mean.ndim != 1 or self.mean.shape != self.std.shape or not (self.std > 0).all():
            raise ValueError(f"mean and std need one number for each channel, and std above 0, not {mean} and {std}")
        self.reads_chw = not checks.flag("is_hwc", is_hwc)

    def _mean_and_std(self, stack: Any) -> tuple[Array, Array]:
        channels = 1 if stack.ndim != 4 else stack.shape[1 if self.reads_chw else 3]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"mean has {len(self.mean)} entries, but with is_hwc={not self.reads_chw} the image has {channels} "
                "channels; give is_hwc=False after ToTensor or HWC2CHW, and only then"
            )
        shape = (-1, 1, 1) if self.reads_chw and stack.ndim == 4 else (-1,)
        return self.mean.reshape(shape), self.std.reshape(shape)

    def compute(self, stack: Array) -> Array:
        mean, std = self._mean_and_std(stack)
        result: Array = np.subtract(stack, mean, dtype=np.float32)
        result /= std
        return result

    def compute_on_device(self, stack: Any) -> Any:
        mean, std = (beside(stack, values) for values in self._mean_and_std(stack))
        return (stack.float() - mean).div_(std)


class HWC2CHW(_Pointwise):
    """Puts the channels first. An image with no channel axis gains one.

    >>> vision.HWC2CHW()(np.zeros((4, 5, 3), np.uint8)).shape
    (3, 4, 5)
    """

    transposes = True

    def compute(self, stack: Array) -> Array:
        return with_channels(stack).transpose(0, 3, 1, 2)

    def compute_on_device(self, stack: Any) -> Any:
        images: Any = with_channels(stack)
        return images.permute(0, 3, 1, 2).contiguous()


class ToTensor(HWC2CHW):
    """Puts the channels first and converts to floats. Bytes are scaled to lie between 0 and 1.

    >>> vision.ToTensor()(np.array([[[255]]], np.uint8))
    array([[[1.]]], dtype=float32)
    """

    def __init__(self, output_type: Any = np.float32) -> None:
        self.dtype = numeric_dtype("output_type", output_type)
        if self.dtype.kind != "f":
            raise ValueError(f"output_type must be a float, not {self.dtype}; HWC2CHW keeps integers")

    def compute(self, stack: Array) -> Array:
        result = super().compute(stack).astype(self.dtype, order="C")
        if stack.dtype == np.uint8:
            result /= 255
        return result

    def compute_on_device(self, stack: Any) -> Any:
        result = super().compute_on_device(stack).to(torch_dtype(self.dtype))
        return result.div_(255) if stack.dtype == torch_dtype(np.dtype(np.uint8)) else result


class ToPIL(Transform):
    """To a PIL image, for callables that want one.

    >>> vision.ToPIL()(np.zeros((4, 5, 3), np.uint8)).size
    (5, 4)
    """

    def column(self, column: Column, draws: Draws) -> Column:
        cells = [cell[..., 0] if cell.shape[2:] == (1,) else cell for cell in cell_arrays(column)]
        # Pillow copies RGB pixels, and shares the memory of other kinds.
        return Objects.of([require("PIL.Image").fromarray(c if c.shape[2:] == (3,) else c.copy()) for c in cells])
