"""Random changes of colour, and RandAugment. Each operation takes an RGB image and an amount."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.columns.memory import Array
from pipeflow.extras import require
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.vision.pixels import Fill, Inter, Range, as_stack, interpolation_of, interval, on_images, warped

Operation = Callable[[Array, Any], Array]
_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def brightness(image: Array, factor: float) -> Any:
    return require("cv2").convertScaleAbs(image, None, factor)


def contrast(image: Array, factor: float) -> Any:
    cv2 = require("cv2")
    red, green, blue, _ = cv2.mean(image)
    return cv2.addWeighted(image, factor, image, 0, (1 - factor) * (0.299 * red + 0.587 * green + 0.114 * blue))


def saturation(image: Array, factor: float) -> Any:
    cv2 = require("cv2")
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, factor, grey, 1 - factor, 0)


def hue(image: Array, turn: float) -> Any:
    cv2 = require("cv2")
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(round(turn * 256) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def sharpness(image: Array, factor: float) -> Any:
    cv2 = require("cv2")
    return cv2.addWeighted(image, factor, cv2.filter2D(image, -1, _SMOOTH), 1 - factor, 0)


def posterize(image: Array, bits: int) -> Any:
    return image & np.uint8(256 - 2 ** (8 - bits))


def solarize(image: Array, threshold: float) -> Any:
    return require("cv2").LUT(image, np.where(threshold > _LEVELS, _LEVELS, ~_LEVELS))


def auto_contrast(image: Array, _: Any) -> Any:
    cv2 = require("cv2")
    planes = [p if p.min() == p.max() else cv2.normalize(p, None, 0, 255, cv2.NORM_MINMAX) for p in cv2.split(image)]
    return cv2.merge(planes)


def equalize(image: Array, _: Any) -> Any:
    """Equalises as Pillow does, which the published RandAugment uses. OpenCV differs by up to a tenth of the range."""
    cv2 = require("cv2")
    counts = np.array([cv2.calcHist([image], [n], None, [256], [0, 256]).ravel() for n in range(3)], np.int64).T
    brightest = counts[255 - np.argmax(counts[::-1] > 0, axis=0), range(3)]
    step = (counts.sum(0) - brightest) // 255
    levels = (counts.cumsum(0) - counts + step // 2) // np.maximum(step, 1)
    table = np.where(step > 0, np.minimum(levels, 255), _LEVELS[:, None]).astype(np.uint8, order="C")
    return cv2.LUT(image, table[:, None])


def _each_image(column: Column, steps: list[list[tuple[Operation, Any]]]) -> Column:
    def run(stack: Array, rows: slice) -> Array:
        if stack.dtype != np.uint8 or stack.shape[3] not in (1, 3):
            found = f"{stack.dtype}{list(stack.shape[1:])}"
            raise ValueError(f"expected RGB or grey uint8 images, channels last, not {found}")
        done = []
        for image, own in zip(stack if stack.shape[3] == 3 else stack.repeat(3, 3), steps[rows], strict=True):
            for operation, amount in own:
                image = operation(image, amount)
            done.append(image)
        return as_stack(done)[..., : stack.shape[3]]

    return on_images(column, run)


class RandomColorAdjust(Transform):
    """Changes brightness, contrast, saturation and hue, in random order.

    Each is a (low, high) pair, or a distance from no change. Hue is in turns, up to 0.5; the others are factors.

    >>> vision.RandomColorAdjust(brightness=(2, 2))(np.full((1, 1, 3), 50, np.uint8)).tolist()
    [[[100, 100, 100]]]
    """

    random = heavy = True

    def __init__(
        self, brightness: Range = (1, 1), contrast: Range = (1, 1), saturation: Range = (1, 1), hue: Range = (0, 0)
    ) -> None:
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = {name: interval(name, value, 1) for name, value in factors.items()}
        self.ranges = {name: bounds for name, bounds in ranges.items() if bounds != (1, 1)}
        if (turns := interval("hue", hue, 0, -0.5, 0.5)) != (0, 0):
            self.ranges["hue"] = turns

    def column(self, column: Column, draws: Draws) -> Column:
        operations: list[Operation] = [_ADJUSTMENTS[name] for name in self.ranges]
        low, high = np.reshape(list(self.ranges.values()), (-1, 2)).T
        amounts = draws.uniform(low, high, each=len(operations)).tolist()
        orders = draws.uniform(each=len(operations)).argsort(1).tolist()
        steps = [[(operations[n], own[n]) for n in order] for order, own in zip(orders, amounts, strict=True)]
        return _each_image(column, steps)


_ADJUSTMENTS = {operation.__name__: operation for operation in (brightness, contrast, saturation, hue)}


class RandAugment(Transform):
    """`num_ops` of the 14 operations of RandAugment, chosen at random, at the strength `magnitude`.

    >>> vision.RandAugment()(np.zeros((8, 8, 3), np.uint8)).shape
    (8, 8, 3)
    """

    random = heavy = True

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter | str = Inter.NEAREST,
        fill_value: Fill = 0,
    ) -> None:
        self.count = checks.integer("num_ops", num_ops, 0)
        top = checks.integer("num_magnitude_bins", num_magnitude_bins, 2) - 1
        self.strength = checks.number("magnitude", magnitude, 0, top) / top
        self.interpolation, self.fill = interpolation_of("interpolation", interpolation), fill_value

    def _choices(self, sign: int) -> list[tuple[Operation, Any]]:
        amount = sign * self.strength
        return [
            (lambda image, _: image, None),
            *((self._warp, (name, amount)) for name in ("shear x", "shear y", "shift x", "shift y", "rotate")),
            *((operation, 1 + 0.9 * amount) for operation in (brightness, saturation, contrast, sharpness)),
            (posterize, 8 - round(4 * self.strength)),
            (solarize, 255 * (1 - self.strength)),
            (auto_contrast, None),
            (equalize, None),
        ]

    def _warp(self, image: Array, how: tuple[str, float]) -> Array:
        (name, amount), (height, width), matrix = how, image.shape[:2], np.eye(2, 3)
        axis = int(name.endswith("y"))
        if name == "rotate":
            matrix = require("cv2").getRotationMatrix2D((width / 2, height / 2), 30 * amount, 1)
        elif name.startswith("shear"):
            matrix[axis, 1 - axis] = 0.3 * amount
        else:
            matrix[axis, 2] = int(150 / 331 * amount * (width, height)[axis])
        return warped(image, matrix, height, width, self.interpolation, self.fill)

    def column(self, column: Column, draws: Draws) -> Column:
        choices = self._choices(1) + self._choices(-1)
        picks = draws.uniform(0, len(choices), each=self.count).astype(np.int64).tolist()
        return _each_image(column, [[choices[pick] for pick in own] for own in picks])
