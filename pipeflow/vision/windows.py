"""Crops, padding and resizing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.vision.geometric import Geometric, Kinds
from pipeflow.vision.pixels import Border, Fill, Inter, Size, interpolation_of, interval, pair, resized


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
        """Without a new size, the part keeps its own."""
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
        for alike in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1):  # small images share few shapes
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

    def _set_padding(self, padding: Size, fill_value: Fill, padding_mode: Border | str) -> None:
        sides = list(padding) if isinstance(padding, list | tuple) else [padding]
        if len(sides) not in (1, 2, 4):
            raise ValueError(
                f"padding must be one number, (across, down) or (left, top, right, bottom), not {padding!r}"
            )
        self.sides = [checks.integer("padding", side, 0) for side in sides * (4 // len(sides))]
        self.border = Border(checks.choice("padding_mode", padding_mode, [border.value for border in Border]))
        self.fill = fill_value


def _parts(stack: Array, rows: Array, top: Array, left: Array, height: int, width: int) -> Array:
    """Of each of these rows, the part of this size at its own corner."""
    (count, tall, wide, channels), steps = stack.shape, stack.strides
    shape = count, tall - height + 1, wide - width + 1, height, width, channels
    parts: Array = as_strided(stack, shape, (*steps[:3], *steps[1:]))[rows, top[rows], left[rows]]
    return parts


def _check_fits(size: tuple[int, int], heights: Array, widths: Array, advice: str) -> None:
    if (small := (heights < size[0]) | (widths < size[1])).any():
        found = f"{heights[small][0]}×{widths[small][0]}"
        raise ValueError(
            f"the crop needs {size[0]}×{size[1]} pixels (height×width), but the image has {found}; {advice}"
        )


class Resize(Windowed):
    """To (height, width), or so that the shorter side has `size` pixels. Shrinking is antialiased.

    >>> vision.Resize(2)(np.zeros((4, 8, 3), np.uint8)).shape
    (2, 4, 3)
    """

    heavy = True

    def __init__(self, size: Size, interpolation: Inter | str = Inter.BILINEAR, *, kinds: Kinds = None) -> None:
        super().__init__(kinds)
        self.size, self.keeps_ratio = pair("size", size), not isinstance(size, list | tuple)
        self.interpolation = interpolation_of("interpolation", interpolation)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        shorter = np.minimum(heights, widths)
        size = (heights * self.size[0] // shorter, widths * self.size[0] // shorter) if self.keeps_ratio else self.size
        return Windows.of(len(heights), 0, 0, heights, widths, *size)


class Crop(Windowed):
    """The part of (height, width) whose upper left corner is at `coordinates`, as (y, x).

    >>> vision.Crop((1, 2), (2, 3))(np.zeros((4, 5, 3), np.uint8)).shape
    (2, 3, 3)
    """

    def __init__(self, coordinates: Sequence[int], size: Size, *, kinds: Kinds = None) -> None:
        super().__init__(kinds)
        self.corner, self.size = pair("coordinates", coordinates, 0), pair("size", size)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        _check_fits((self.corner[0] + self.size[0], self.corner[1] + self.size[1]), heights, widths, "Pad it first")
        return Windows.of(len(heights), *self.corner, *self.size)


class CenterCrop(Windowed):
    """The middle part. A smaller image is padded with zeros.

    >>> vision.CenterCrop(2)(np.zeros((4, 5, 3), np.uint8)).shape
    (2, 2, 3)
    """

    def __init__(self, size: Size, *, kinds: Kinds = None) -> None:
        super().__init__(kinds)
        self.size = pair("size", size)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        top, left = (np.trunc((sides - new) / 2) for sides, new in zip((heights, widths), self.size, strict=True))
        return Windows.of(len(heights), top, left, *self.size)


class Pad(Windowed):
    """By one number, by (across, down) or by (left, top, right, bottom). Masks are filled with 0.

    >>> vision.Pad((1, 0), fill_value=9)(np.ones((1, 1), np.uint8)).tolist()
    [[9, 1, 9]]
    """

    expands = True

    def __init__(
        self, padding: Size, fill_value: Fill = 0, padding_mode: Border | str = Border.CONSTANT, *, kinds: Kinds = None
    ) -> None:
        super().__init__(kinds)
        self._set_padding(padding, fill_value, padding_mode)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        left, top, right, bottom = self.sides
        return Windows.of(len(heights), -top, -left, heights + top + bottom, widths + left + right)


class RandomCrop(Windowed):
    """A part at a random place in the image, once that is padded as by `Pad`.

    >>> vision.RandomCrop(32, padding=4)(np.zeros((32, 32, 3), np.uint8)).shape
    (32, 32, 3)
    """

    random = True

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill_value: Fill = 0,
        padding_mode: Border | str = Border.CONSTANT,
        *,
        kinds: Kinds = None,
    ) -> None:
        super().__init__(kinds)
        self.size, self.pad_if_needed = pair("size", size), checks.flag("pad_if_needed", pad_if_needed)
        self._set_padding(padding or 0, fill_value, padding_mode)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        left, top, right, bottom = self.sides
        heights, widths = heights + top + bottom, widths + left + right
        if not self.pad_if_needed:
            _check_fits(self.size, heights, widths, "give pad_if_needed=True, or Resize it first")
        down, across = (
            draws.below(abs(room) + 1) + np.minimum(room, 0) for room in (heights - self.size[0], widths - self.size[1])
        )
        return Windows.of(len(heights), down - top, across - left, *self.size)


def random_sizes(
    heights: Array, widths: Array, scale: tuple[float, float], ratio: tuple[float, float], attempts: int, draws: Draws
) -> tuple[Array, Array, Array]:
    """The height and width of each row's first attempt that fits, and whether any did. `ratio` is width to height."""
    areas = draws.uniform(*scale, each=attempts) * (heights * widths)[:, None]
    ratios = np.exp(draws.uniform(*np.log(ratio), each=attempts))
    tall, wide = np.sqrt(areas / ratios).round(), np.sqrt(areas * ratios).round()
    fits = (tall > 0) & (tall <= heights[:, None]) & (wide > 0) & (wide <= widths[:, None])
    chosen = np.arange(len(heights)), fits.argmax(1)
    return tall[chosen].astype(np.int64), wide[chosen].astype(np.int64), fits[chosen]


class RandomResizedCrop(Windowed):
    """A part with a random share of the area and a random ratio of width to height, resized to `size`.

    >>> vision.RandomResizedCrop(5)(np.zeros((12, 10, 3), np.uint8)).shape
    (5, 5, 3)
    """

    random = heavy = True

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter | str = Inter.BILINEAR,
        max_attempts: int = 10,
        *,
        kinds: Kinds = None,
    ) -> None:
        super().__init__(kinds)
        self.size = pair("size", size)
        self.scale, self.ratio = interval("scale", scale), interval("ratio", ratio, least=1e-6)
        self.interpolation = interpolation_of("interpolation", interpolation)
        self.attempts = checks.integer("max_attempts", max_attempts)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        tall, wide, fits = random_sizes(heights, widths, self.scale, self.ratio, self.attempts, draws)
        tall = np.where(fits, tall, np.clip(np.round(widths / self.ratio[0]), 1, heights))  # else the largest, centred
        wide = np.where(fits, wide, np.clip(np.round(heights * self.ratio[1]), 1, widths))
        top, left = (np.where(fits, draws.below(room + 1), room // 2) for room in (heights - tall, widths - wide))
        return Windows.of(len(heights), top, left, tall, wide, *self.size)
