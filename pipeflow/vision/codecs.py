"""Encoded images: JPEG through libjpeg-turbo directly, all else through Pillow and OpenCV."""

import contextlib
import functools
import io
import re
import struct
from typing import Any

import numpy as np

from pipeflow.columns.memory import Array
from pipeflow.extras import require

PIXEL_LIMIT = 2**27
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")  # not EPS, which runs Ghostscript
_HARMLESS = re.compile("extraneous bytes|JFIF|Adobe|SOS parameters|ICC|subsampling|[Uu]nsupported")
_ORIENTATION = 0x0112
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@functools.cache
def _formats() -> list[str]:
    pillow = require("PIL.Image")
    pillow.init()
    return [name for name in _FORMATS if name in pillow.OPEN]


class Encoded:
    """An image whose header has been read. `height` and `width` are those after its EXIF rotation."""

    def __init__(self, cell: Any, exif: bool) -> None:
        is_buffer = isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim == 1
        if not is_buffer and not isinstance(cell, bytes):
            advice = "; put ReadFile first" * isinstance(cell, str)
            raise TypeError(f"Decode needs the bytes of an image file, not {type(cell).__name__}{advice}")
        self.data, self._image, self._jpeg_colours = bytes(cell), None, None
        self._plain_png = _is_plain_png(self.data)
        height, width = self.stored_size = self._read_header()
        if height * width > PIXEL_LIMIT:
            raise ValueError(f"the image claims {width}×{height} pixels, over the limit of {PIXEL_LIMIT:,}")
        self.orientation = self._orientation() if exif and not self._plain_png else 1
        self.flips = self.orientation in (3, 4, 7, 8), self.orientation in (2, 3, 6, 7)  # after any swap of axes
        self.height, self.width = (width, height) if self.orientation > 4 else (height, width)

    def _read_header(self) -> tuple[int, int]:
        """The stored height and width. Pillow is slow to open a file, so it is asked last."""
        if self.data.startswith(b"\xff\xd8"):
            with contextlib.suppress(ValueError, KeyError):
                height, width, self._jpeg_colours, _ = require("simplejpeg").decode_jpeg_header(self.data, strict=False)
                return height, width
        width, height = struct.unpack_from(">II", self.data, 16) if self._plain_png else self._opened().size
        return height, width

    def _opened(self) -> Any:
        if self._image is None:
            pillow = require("PIL.Image")
            try:
                self._image = pillow.open(io.BytesIO(self.data), formats=_formats())
            except (pillow.DecompressionBombError, pillow.DecompressionBombWarning) as error:
                raise ValueError(f"the image claims more pixels than the limit of {PIXEL_LIMIT:,}: {error}") from None
            except (OSError, SyntaxError):
                size = len(self.data)
                raise ValueError(f"these {size:,} bytes are no image in a known format, or a damaged one") from None
        return self._image

    def _orientation(self) -> int:
        if self._jpeg_colours:
            marked = self.data.find(b"Exif\0\0", 0, _scan_start(self.data)) >= 0
        else:  # Pillow turns a TIFF itself, and would decode a PNG to look for the tag
            marked = self._opened().format != "TIFF" and (self._opened().format != "PNG" or b"eXIf" in self.data)
        try:
            orientation = self._opened().getexif().get(_ORIENTATION) if marked else 1
        except (OSError, SyntaxError):  # the pixels may be fine although the tag is broken
            return 1
        return int(orientation) if orientation in range(1, 9) else 1

    @property
    def reducible(self) -> bool:
        return self._jpeg_colours in ("YCbCr", "Gray", "RGB")

    def pixels(self, raw: bool = False, reduction: int = 1) -> Array:
        """Decodes the image. A JPEG may come back smaller by about the factor `reduction`, which is 1, 2, 4 or 8."""
        try:
            image = self._jpeg(raw, reduction) if self.reducible else None
            image = self._by_opencv("IMREAD_COLOR_RGB") if self._plain_png else image
            image = self._by_pillow(raw) if image is None else image
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"the image cannot be decoded, and may be damaged or cut off: {error}") from None
        if self.orientation > 4:
            image = image.swapaxes(0, 1)
        return image[:: -1 if self.flips[0] else 1, :: -1 if self.flips[1] else 1]

    def _jpeg(self, raw: bool, reduction: int) -> Array | None:
        """Returns None, so that Pillow decodes it, for the harmless flaws that many cameras write."""
        grey = raw and self._jpeg_colours == "Gray"
        height, width = (-(-side // reduction) for side in self.stored_size)
        try:
            image: Array = require("simplejpeg").decode_jpeg(
                self.data, "GRAY" if grey else "RGB", min_height=height, min_width=width, min_factor=reduction
            )
        except ValueError as error:
            if _HARMLESS.search(str(error)):
                return None
            raise
        return image[..., 0] if grey else image

    def _by_opencv(self, flag: str) -> Any:
        """OpenCV holds the GIL for less of the time than Pillow. It returns None for a damaged file."""
        cv2 = require("cv2")
        return cv2.imdecode(np.frombuffer(self.data, np.uint8), getattr(cv2, flag))

    def _by_pillow(self, raw: bool) -> Array:
        image = self._opened()
        if raw and image.format == "PNG" and self.data[24] == 16 and self.data[25]:  # Pillow has no 16-bit colour
            image.load()
            channels: Array = self._by_opencv("IMREAD_UNCHANGED")
            return channels[..., [0, 3] if self.data[25] == 4 else [2, 1, 0, 3][: channels.shape[2]]]
        if raw or image.mode == "RGB":
            stored = np.asarray(image)
            return stored.astype(stored.dtype.newbyteorder("="), copy=False)
        return _as_rgb(image)


def _as_rgb(image: Any) -> Array:
    if not image.mode.startswith(("I", "F")):
        return np.asarray((image.convert("RGBA") if "transparency" in image.info else image).convert("RGB"))
    levels = np.asarray(image)  # Pillow would clip 16-bit grey at 255, so it is scaled here
    if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
        raise ValueError("its 32-bit values have no RGB form; give mode='raw'")
    return ((levels.astype(np.uint32) + 128) // 257).astype(np.uint8)[..., None].repeat(3, 2)


def _is_plain_png(data: bytes) -> bool:
    """Whether it holds 8-bit RGB, with nothing that turns it or makes it transparent."""
    return data.startswith(_PNG_START) and data[24:26] == b"\x08\x02" and b"tRNS" not in data and b"eXIf" not in data


def _scan_start(jpeg: bytes) -> int:
    """The offset at which a JPEG's metadata ends. Each segment starts with a marker and its length."""
    at = 2
    while jpeg[at : at + 1] == b"\xff" and jpeg[at + 1 : at + 2] not in (b"\xda", b"\xff"):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return at if jpeg[at : at + 2] == b"\xff\xda" else len(jpeg)
