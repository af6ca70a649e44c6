"""Transforms that overwrite parts of images: erasing, MixUp and CutMix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.arrays import Arrays
from pipeflow.columns.base import Column
from pipeflow.columns.cells import is_tensor
from pipeflow.columns.memory import Array
from pipeflow.extras import require
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.transforms.kernel_tools import beside, cell_arrays, on_stacks
from pipeflow.vision.crops import random_sizes
from pipeflow.vision.pixels import Fill, as_dtype, channels_first, interval


def _channels_last(stack: Array) -> Array:
    """A channels-last view of a stack of HW, HWC or CHW images."""
    if stack.ndim not in (3, 4):
        raise ValueError(f"expected images with two or three axes, not of shape {stack.shape[1:]}")
    if stack.ndim == 3:
        return stack[..., None]
    return stack.swapaxes(1, 2).swapaxes(2, 3) if channels_first(stack.shape[1:]) else stack


class RandomErasing(Transform):
    """With probability `prob`, fills a random rectangle with `value`, or with noise for `"random"`. HWC or CHW.

    >>> int(vision.RandomErasing(prob=1.0, value=7)(np.zeros((16, 16, 3), np.uint8)).max())
    7
    """

    random = True

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill | str = 0,
        *,
        max_attempts: int = 10,
    ) -> None:
        self.prob, self.attempts = checks.number("prob", prob, 0, 1), checks.integer("max_attempts", max_attempts)
        self.scale, self.ratio = interval("scale", scale, most=1), interval("ratio", ratio, least=1e-6)
        self.value = checks.choice("value", value, ["random"]) if isinstance(value, str) else value

    def column(self, column: Column, draws: Draws) -> Column:
        heights, widths = np.array([_channels_last(cell[None]).shape[1:3] for cell in cell_arrays(column)]).T
        tall, wide, fits = random_sizes(heights, widths, self.scale, self.ratio, self.attempts, draws)
        top, left = draws.below(heights - tall + 1), draws.below(widths - wide + 1)
        erased = fits & draws.chance(self.prob)
        plans = np.stack([np.arange(len(top)), top, top + tall, left, left + wide], 1)

        def erase(stack: Array, rows: slice) -> Array:
            result = memory.copy(stack) if erased[rows].any() else stack
            view = _channels_last(result)
            for row, y0, y1, x0, x1 in plans[rows][erased[rows]].tolist():
                part = view[row - (rows.start or 0), y0:y1, x0:x1]
                noisy = isinstance(self.value, str)
                part[:] = _noise(draws.generator(row), part) if noisy else np.full(part.shape[1:], self.value)
            return result

        return on_stacks(column, erase)


def _noise(generator: Any, like: Array) -> Any:
    return generator.standard_normal(like.shape) if like.dtype.kind == "f" else generator.integers(256, size=like.shape)


class _BatchMixer(Transform):
    random = whole_batches = True

    def mix(self, images: Any, partners: Array, generator: Any) -> tuple[Any, Array]:
        """The mixed images, an array or a tensor, and for each the share that still comes from the original."""
        raise NotImplementedError

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        self._check_count(len(columns))
        batches = enumerate(zip(*map(cell_arrays, columns), strict=True))
        results = [self._mixed(images, labels, draws.generator(number)) for number, (images, labels) in batches]
        return [Arrays(list(field), borrowed=False) for field in zip(*results, strict=True)]

    def on_device(self, batches: list[Any], draws: Draws) -> list[Any]:
        self._check_count(len(batches))
        if not all(map(is_tensor, batches)):
            raise TypeError(f"{type(self).__name__} needs images and labels that are each stacked into one tensor")
        return list(self._mixed(batches[0], batches[1], draws.generator(0)))

    def _check_count(self, columns: int) -> None:
        if columns != 2:
            raise ValueError(f"{type(self).__name__} takes two columns, as in input_columns=['image', 'label']")

    def _mixed(self, images: Any, labels: Any, generator: Any) -> tuple[Any, Any]:
        if labels.ndim < 2:
            raise ValueError(f"{type(self).__name__} needs one-hot labels; map transforms.OneHot over them first")
        partners = generator.permutation(len(images))
        mixed, shares = self.mix(images, partners, generator)
        if is_tensor(labels):
            return mixed, _blend_tensors(labels if labels.is_floating_point() else labels.float(), partners, shares)
        own = shares.reshape(-1, *[1] * (labels.ndim - 1))
        blended = labels * own + labels[partners] * (1 - own)
        return mixed, blended.astype(labels.dtype if labels.dtype.kind == "f" else np.float32)


def _blend_tensors(batch: Any, partners: Array, shares: Array) -> Any:
    values = batch if batch.is_floating_point() else batch.float()
    weights = beside(batch, shares.astype(np.float32)).to(values.dtype).view(-1, *[1] * (batch.ndim - 1))
    blended = values[beside(batch, partners)].lerp_(values, weights)
    return blended if batch.is_floating_point() else blended.round_().to(batch.dtype)


def _blend(batch: Array, partners: Array, shares: Array) -> Array:
    """Blends each image with its partner, and keeps the batch's dtype."""
    native = batch.dtype in (np.uint8, np.float32, np.float64)
    rows = np.ascontiguousarray(batch, None if native else np.float32).reshape(len(batch), 1, -1)
    blended = memory.empty(rows.shape, rows.dtype)
    for own, partner, share, target in zip(rows, partners.tolist(), shares.tolist(), blended, strict=True):
        require("cv2").addWeighted(own, share, rows[partner], 1 - share, 0, target)
    return as_dtype(blended.reshape(batch.shape), batch.dtype)


class MixUpBatch(_BatchMixer):
    """After `batch`: blends each image and its one-hot label with another of the batch, by a Beta(alpha, alpha) share.

    >>> images, labels = vision.MixUpBatch()(np.zeros((2, 8, 8, 3), np.uint8), np.eye(2))
    >>> labels.sum(1).round(6)
    array([1., 1.])
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = checks.number("alpha", alpha, 1e-9)

    def mix(self, images: Any, partners: Array, generator: Any) -> tuple[Any, Array]:
        shares = generator.beta(self.alpha, self.alpha, len(images))
        return (_blend_tensors if is_tensor(images) else _blend)(images, partners, shares), shares


class CutMixBatch(_BatchMixer):
    """After `batch`: with probability `prob`, pastes in part of another image, and blends one-hot labels by area.

    >>> images, labels = vision.CutMixBatch()(np.zeros((2, 8, 8, 3), np.uint8), np.eye(2))
    >>> labels.sum(1).round(6)
    array([1., 1.])
    """

    def __init__(self, alpha: float = 1.0, prob: float = 1.0) -> None:
        self.alpha, self.prob = checks.number("alpha", alpha, 1e-9), checks.number("prob", prob, 0, 1)

    def mix(self, images: Any, partners: Array, generator: Any) -> tuple[Any, Array]:
        result, count = images.clone() if is_tensor(images) else memory.copy(images), len(images)
        source, target = _channels_last(images), _channels_last(result)
        size = np.array(source.shape[1:3])
        sides = np.sqrt(1 - generator.beta(self.alpha, self.alpha, count)) * (generator.random(count) < self.prob)
        middles = generator.integers(size, size=(count, 2))
        halves = (sides[:, None] * size / 2).round().astype(np.int64)
        starts, stops = np.maximum(middles - halves, 0), np.minimum(middles + halves, size)
        for row, ((y0, x0), (y1, x1)) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            target[row, y0:y1, x0:x1] = source[partners[row], y0:y1, x0:x1]
        return result, 1 - (stops - starts).prod(1) / size.prod()
