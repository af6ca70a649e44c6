"""`Decode`, alone and fused with a resize."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pipeflow import checks
from pipeflow.columns import memory
from pipeflow.columns.arrays import Arrays, Dense
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.extras import require
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.vision.codecs import Encoded
from pipeflow.vision.crops import RandomResizedCrop, Resize
from pipeflow.vision.pixels import Inter, Size, resized
from pipeflow.vision.tensors import ToPIL

_LARGE = 2**20  # from this many pixels on, decoding at half size saves more than the slower resize costs
_SPARE = 1.5  # a reduced decoding keeps this many times the pixels that the resize needs, in each direction


class Decode(Transform):
    """From the bytes of an image file to RGB pixels, turned as its EXIF tag says unless `exif=False`.

    `mode="raw"` keeps the stored values, such as the palette indices of a mask.

    >>> from PIL import Image
    >>> Image.new("L", (5, 4)).save("grey.png")
    >>> vision.Decode()(Path("grey.png").read_bytes()).shape
    (4, 5, 3)
    """

    heavy = bulky = True

    def __init__(self, to_pil: bool = False, *, exif: bool = True, mode: Literal["rgb", "raw"] = "rgb") -> None:
        self.to_pil, self.exif = checks.flag("to_pil", to_pil), checks.flag("exif", exif)
        self.raw = checks.choice("mode", mode, ("rgb", "raw")) == "raw"

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        return [self.column(column, draws) for column in columns]

    def column(self, column: Column, draws: Draws) -> Column:
        images = from_cells([Encoded(cell, self.exif).pixels(self.raw) for cell in column.cells(OutputFormat.FUNCTION)])
        if isinstance(images, Arrays):
            images.borrowed = False
        return ToPIL().column(images, draws) if self.to_pil else images

    def fuse(self, later: Transform) -> Transform | None:
        if self.raw or not isinstance(later, Resize | RandomResizedCrop):
            return None
        return None if later.kinds or later.interpolation == Inter.NEAREST else _DecodeResized(later, self.exif)


class _DecodeResized(Transform):
    """Decodes and resizes one image at a time to save memory, and decodes a large JPEG at a reduced scale."""

    heavy = True

    def __init__(self, resize: Any, exif: bool) -> None:
        self.resize, self.exif, self.random = resize, exif, resize.random

    def column(self, column: Column, draws: Draws) -> Column:
        cells = column.cells(OutputFormat.FUNCTION)
        images = [Encoded(cell, self.exif) for cell in cells]
        heights, widths = np.array([(image.height, image.width) for image in images]).T
        windows = np.array(self.resize.plan(heights, widths, draws)).T.tolist()[::-1]
        images.reverse()
        results = (self._part(images.pop(), *windows.pop()) for _ in cells)
        if len({tuple(window[4:]) for window in windows}) > 1:
            return Arrays(list(results))
        stack = memory.empty((len(cells), *windows[0][4:], 3), np.uint8)
        for row, result in enumerate(results):
            stack[row] = result
        return Dense(stack)

    def _part(self, image: Encoded, top: int, left: int, height: int, width: int, *size: int) -> Any:
        mode, spare = self.resize.interpolation, min(height / size[0], width / size[1]) / _SPARE
        worth_it = (8, 4, 2) if image.height * image.width > _LARGE else (8, 4)
        reduction = next((n for n in worth_it if n <= spare), 1) if image.reducible else 1
        pixels = image.pixels(reduction=reduction)
        if pixels.shape[:2] == (image.height, image.width):
            return resized(pixels[None, top : top + height, left : left + width], size[0], size[1], mode)[0]
        # The part's edges now lie between pixels, which only Pillow's resize can follow.
        down, across = -image.height % reduction * image.flips[0], -image.width % reduction * image.flips[1]
        box = np.array([left + across, top + down, left + across + width, top + down + height]) / reduction
        pillow = require("PIL.Image")
        return np.asarray(pillow.fromarray(pixels).resize(size[::-1], pillow.Resampling[mode.name], tuple(box)))


class RandomCropDecodeResize(_DecodeResized):
    """`Decode`, then `RandomResizedCrop`. Listing those two in a row is just as fast.

    >>> from PIL import Image
    >>> Image.new("RGB", (50, 40)).save("photo.jpg")
    >>> vision.RandomCropDecodeResize(8)(Path("photo.jpg").read_bytes()).shape
    (8, 8, 3)
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter | str = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        super().__init__(RandomResizedCrop(size, scale, ratio, interpolation, max_attempts), exif=True)
