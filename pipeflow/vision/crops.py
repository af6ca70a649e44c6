"""Crops, padding and resizing."""

from collections.abc import Sequence

import numpy as np

from pipeflow import checks
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.vision.geometric import Kinds
from pipeflow.vision.pixels import Border, Fill, Inter, Size, interpolation_of, interval, pair
from pipeflow.vision.windows import Windowed, Windows


def _check_fits(size: tuple[int, int], heights: Array, widths: Array, advice: str) -> None:
    if (small := (heights < size[0]) | (widths < size[1])).any():
        needed, found = f"{size[0]}×{size[1]}", f"{heights[small][0]}×{widths[small][0]}"
        raise ValueError(f"the crop needs {needed} pixels (height×width), but the image has {found}; {advice}")


class Resize(Windowed):
    """To (height, width), or so that the shorter side has `size` pixels. Shrinking is antialiased.

    >>> vision.Resize(2)(np.zeros((4, 8, 3), np.uint8)).shape
    (2, 4, 3)
    """

    heavy = True

    def __init__(self, size: Size, interpolation: Inter | str = Inter.BILINEAR, *, kinds: Kinds = None) -> None:
        super().__init__(kinds=kinds)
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
        super().__init__(kinds=kinds)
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
        super().__init__(kinds=kinds)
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
        super().__init__(kinds=kinds)
        sides = list(padding) if isinstance(padding, list | tuple) else [padding]
        if len(sides) not in (1, 2, 4):
            forms = "one number, (across, down) or (left, top, right, bottom)"
            raise ValueError(f"padding must be {forms}, not {padding!r}")
        self.sides = [checks.integer("padding", side, 0) for side in sides * (4 // len(sides))]
        self.border = Border(checks.choice("padding_mode", padding_mode, [border.value for border in Border]))
        self.fill = fill_value

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        left, top, right, bottom = self.sides
        return Windows.of(len(heights), -top, -left, heights + top + bottom, widths + left + right)


class RandomCrop(Pad):
    """A part at a random place in the image, once that is padded as by `Pad`.

    >>> vision.RandomCrop(32, padding=4)(np.zeros((32, 32, 3), np.uint8)).shape
    (32, 32, 3)
    """

    random, expands = True, False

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
        super().__init__(padding or 0, fill_value, padding_mode, kinds=kinds)
        self.size, self.pad_if_needed = pair("size", size), checks.flag("pad_if_needed", pad_if_needed)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        left, top, right, bottom = self.sides
        heights, widths = heights + top + bottom, widths + left + right
        if not self.pad_if_needed:
            _check_fits(self.size, heights, widths, "give pad_if_needed=True, or Resize it first")
        rooms = heights - self.size[0], widths - self.size[1]  # negative where the image is smaller than the crop
        down, across = (draws.below(abs(room) + 1) + np.minimum(room, 0) for room in rooms)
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
        super().__init__(kinds=kinds)
        self.size = pair("size", size)
        self.scale, self.ratio = interval("scale", scale), interval("ratio", ratio, least=1e-6)
        self.interpolation = interpolation_of("interpolation", interpolation)
        self.attempts = checks.integer("max_attempts", max_attempts)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> Windows:
        tall, wide, fits = random_sizes(heights, widths, self.scale, self.ratio, self.attempts, draws)
        tall = np.where(fits, tall, np.clip(np.round(widths / self.ratio[0]), 1, heights))  # or the largest that fits
        wide = np.where(fits, wide, np.clip(np.round(heights * self.ratio[1]), 1, widths))
        top, left = (np.where(fits, draws.below(room + 1), room // 2) for room in (heights - tall, widths - wide))
        return Windows.of(len(heights), top, left, tall, wide, *self.size)
