"""`RandomRotation`."""

from collections.abc import Sequence

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Arrays
from pipeflow.columns.base import Column
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.kernel_tools import cell_arrays
from pipeflow.vision.geometric import Geometric, Kinds
from pipeflow.vision.pixels import Fill, Inter, Range, as_stack, interpolation_of, interval, warped


class RandomRotation(Geometric[tuple[Array, Array]]):
    """Counter-clockwise, by an angle between ±`degrees` or within a pair. `expand` keeps the corners.

    >>> vision.RandomRotation((90, 90), expand=True)(np.array([[1, 2]], np.uint8)).tolist()
    [[2], [1]]
    """

    random = heavy = True

    def __init__(
        self,
        degrees: Range,
        resample: Inter | str = Inter.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill_value: Fill = 0,
        *,
        kinds: Kinds = None,
    ) -> None:
        super().__init__(kinds=kinds)
        self.degrees, self.resample = interval("degrees", degrees, 0, -np.inf), interpolation_of("resample", resample)
        self.expand, self.center, self.fill = checks.flag("expand", expand), center, fill_value

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        """With `expand`, the results differ in size, so the images cannot be rotated as one stack."""
        return super().apply([Arrays(cell_arrays(column)) for column in columns] if self.expand else columns, draws)

    def plan(self, heights: Array, widths: Array, draws: Draws) -> tuple[Array, Array]:
        angles, sizes = np.radians(draws.uniform(*self.degrees)), np.stack([widths, heights], 1)
        turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
        source = target = sizes / 2 if self.center is None or self.expand else np.broadcast_to(self.center, sizes.shape)
        if self.expand:
            sizes = np.ceil(np.einsum("nij,nj->ni", abs(turns), sizes).round(6)).astype(np.int64)
            target = sizes / 2
        shifts = target - np.einsum("nij,nj->ni", turns, source)
        return np.concatenate([turns, shifts[..., None]], 2), sizes

    def matrices(self, plan: tuple[Array, Array]) -> tuple[Array, Array]:
        return plan

    def pixels(self, stack: Array, plan: tuple[Array, Array], rows: slice, mask: bool) -> Array:
        mode, fill = (Inter.NEAREST, 0) if mask else (self.resample, self.fill)
        width, height = plan[1][rows][0].tolist()
        pairs = zip(stack, plan[0][rows], strict=True)
        return as_stack([warped(image, matrix, height, width, mode, fill) for image, matrix in pairs])
