"""Small pictures of images and of padding, as inline PNG. Without Pillow there are none."""

import base64
import contextlib
import importlib.util
import io
from typing import Any

import numpy as np

from pipeflow.columns.memory import Array
from pipeflow.extras import require

_SIDE = 72
_DATA, _PADDING = (59, 142, 208, 255), (136, 136, 136, 70)


def _tag(image: Any, width: int, height: int, description: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{description}" style="width:{width}px;height:{height}px" src="data:image/png;base64,{data}">'


def _pixels(array: Array) -> Any:
    """HWC bytes from an array that looks like an image: HWC or CHW, bytes or normalised floats."""
    if array.ndim == 2 and array.dtype == np.uint8:
        array = array[..., None]
    if array.ndim != 3 or array.dtype.kind not in "uf":
        return None
    if array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.shape[2] not in (1, 3, 4) or min(array.shape[:2]) < 5:
        return None
    return _as_bytes(array[..., 0] if array.shape[2] == 1 else array)


def _as_bytes(array: Array) -> Any:
    if array.dtype == np.uint8:
        return array
    array = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
    low, high = (0, 1) if array.min() >= 0 and array.max() <= 1 else (array.min(), array.max())
    return ((array - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def thumbnail(cell: Any) -> str:
    """Of an array, a PIL image or an encoded image. Empty for anything else."""
    if importlib.util.find_spec("PIL") is None:
        return ""
    pillow, image = require("PIL.Image"), None
    if isinstance(cell, bytes):
        with contextlib.suppress(Exception):
            image = require("PIL.ImageOps").exif_transpose(pillow.open(io.BytesIO(cell))).convert("RGB")
    elif isinstance(cell, np.ndarray) and (pixels := _pixels(cell)) is not None:
        image = pillow.fromarray(pixels)
    elif isinstance(cell, pillow.Image):
        image = cell.convert("RGB")
    if image is None:
        return ""
    image.thumbnail((2 * _SIDE, _SIDE))
    scale = min(_SIDE / image.height, 2 * _SIDE / image.width)
    return _tag(image, round(image.width * scale), round(image.height * scale), "image")


def padding_picture(mask: Array) -> str:
    """One line for each row of a batch: data in blue, padding in grey."""
    if importlib.util.find_spec("PIL") is None or not mask.size:
        return ""
    mask = mask[:: -(-len(mask) // 64), :: -(-mask.shape[1] // 256)]
    image = require("PIL.Image").fromarray(np.where(mask[..., None], _DATA, _PADDING).astype(np.uint8))
    return _tag(image, 200, min(64, 6 * len(mask)), "data against padding")
