"""Flips."""

import numpy as np

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.vision.geometric import Geometric, Kinds
from pipeflow.vision.pixels import mirrored


def _as_records(stack: Array) -> Array:
    """Views each image as a single item, so that NumPy copies it whole and not byte by byte."""
    return stack.reshape(-1).view(f"V{stack[0].nbytes}")


class _Flip(Geometric[tuple[Array, Array]]):
    """A flip's plan holds whether each row flips, and each row's width and height."""

    axis = 0  # 0 mirrors x, and 1 mirrors y
    prob = 1.0

    def plan(self, heights: Array, widths: Array, draws: Draws) -> tuple[Array, Array]:
        return draws.chance(self.prob) if self.random else np.ones(len(heights), bool), np.stack([widths, heights], 1)

    def pixels(self, stack: Array, plan: tuple[Array, Array], rows: slice, mask: bool) -> Array:
        flips = plan[0][rows]
        if not flips.any():
            return stack
        flipped = memory.copy(stack[:, ::-1]) if self.axis else mirrored(stack)
        if not flips.all():
            np.copyto(_as_records(flipped), _as_records(np.ascontiguousarray(stack)), where=~flips)
        return flipped

    def matrices(self, plan: tuple[Array, Array]) -> tuple[Array, Array]:
        flips, sizes = plan
        matrices = np.tile(np.eye(2, 3), (len(flips), 1, 1))
        matrices[flips, self.axis, self.axis], matrices[flips, self.axis, 2] = -1, sizes[flips, self.axis]
        return matrices, sizes


class HorizontalFlip(_Flip):
    """Left to right.

    >>> vision.HorizontalFlip()(np.array([[1, 2]], np.uint8)).tolist()
    [[2, 1]]
    """


class VerticalFlip(_Flip):
    """Top to bottom.

    >>> vision.VerticalFlip()(np.array([[1], [2]], np.uint8)).tolist()
    [[2], [1]]
    """

    axis = 1


class RandomHorizontalFlip(_Flip):
    """Left to right, with probability `prob`.

    >>> vision.RandomHorizontalFlip(0.0)(np.array([[1, 2]], np.uint8)).tolist()
    [[1, 2]]
    """

    random = True

    def __init__(self, prob: float = 0.5, *, kinds: Kinds = None) -> None:
        super().__init__(kinds=kinds)
        self.prob = checks.number("prob", prob, 0, 1)


class RandomVerticalFlip(RandomHorizontalFlip):
    """Top to bottom, with probability `prob`.

    >>> vision.RandomVerticalFlip(1.0)(np.array([[1], [2]], np.uint8)).tolist()
    [[2], [1]]
    """

    axis = 1
