"""Finding files and opening them."""

import contextlib
import glob
import io
import lzma
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from pipeflow.extras import require

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CODECS = {"gz": "gzip", "tgz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4", "xz": "xz"}


class FileFormatError(ValueError):
    """An error whose message already names the file, so that `naming` leaves it alone."""


class File(NamedTuple):
    path: str
    size: int | None  # bytes as stored, or None if a server does not tell
    filesystem: Any = None  # an fsspec filesystem, or None for a local file

    def __str__(self) -> str:
        """A URL is shown without its password and query, which may be secret."""
        if self.filesystem is None:
            return self.path
        return re.sub(r"(//)[^/]*@|\?.*", r"\1", self.filesystem.unstrip_protocol(self.path))

    @property
    def codec(self) -> str | None:
        return _CODECS.get((str(self) if self.filesystem else self.path).rpartition(".")[2].lower())

    def stamp(self) -> tuple[int, int] | None:
        """It changes when a local file is written. None for other files."""
        with contextlib.suppress(OSError):
            if self.filesystem is None:
                status = os.stat(self.path)
                return status.st_size, status.st_mtime_ns
        return None

    def open(self) -> Any:
        """Opens the file for random access, without decompressing it."""
        return pa.OSFile(self.path) if self.filesystem is None else self.filesystem.open(self.path, "rb")

    @contextlib.contextmanager
    def stream(self, start: int = 0, encoding: str = "utf-8") -> Iterator[Any]:
        """Opens the content, decompressed and recoded to UTF-8, at its byte `start`."""
        on_web = self.filesystem is not None and "http" in self.filesystem.protocol  # web servers may not seek
        with self._open_in_order(on_web) as stored:
            if start and not (self.codec or on_web or encoding != "utf-8"):
                stored.seek(start)
                start = 0
            stream = stored if self.filesystem is None else io.BufferedReader(_LengthChecked(stored, self.size), 2**16)
            stream = self._decoded(stream, encoding)
            while start and (passed := len(stream.read(min(start, 2**22)))):
                start -= passed
            yield stream

    def _decoded(self, stream: Any, encoding: str) -> Any:
        if self.codec:
            stream = lzma.open(stream) if self.codec == "xz" else pa.CompressedInputStream(stream, self.codec)  # noqa: SIM115
        if encoding == "utf-8":
            return stream
        return pa.transcoding_input_stream(pa.input_stream(stream, compression=None), encoding, "utf-8")

    def _open_in_order(self, on_web: bool) -> Any:
        if self.filesystem is None and not self.codec:  # Python opens a file in half the time that Arrow takes
            return open(self.path, "rb", buffering=0)
        return self.filesystem.open(self.path, "rb", block_size=0) if on_web else self.open()

    def read(self) -> bytes:
        with naming(self), self.stream() as stream:
            return bytes(stream.read())


class _LengthChecked(io.RawIOBase):
    """A remote file that raises if its connection ends early, which would otherwise look like the end of the file."""

    def __init__(self, file: Any, size: int | None) -> None:
        self._file, self._left = file, (size or 0) - file.tell()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        if not data and self._left > 0:
            raise OSError(f"the connection ended {self._left} bytes before the end")
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


@contextlib.contextmanager
def naming(file: File, in_note: bool = False) -> Iterator[None]:
    """Makes any error name the file: in its message or, so that it keeps its type, in a note."""
    try:
        yield
    except (FileFormatError, MemoryError):
        raise
    except Exception as error:
        if in_note:
            error.add_note(f"while reading {file}")
            raise
        if isinstance(error, UnicodeError):
            raise FileFormatError(f"{file} is not in the encoding that encoding= names: {error}") from None
        if isinstance(error, ValueError):
            raise FileFormatError(f"{file} cannot be read: {error}") from error
        kind = type(error) if isinstance(error, FileNotFoundError | PermissionError) else OSError
        raise kind(f"{file} cannot be read: {error or type(error).__name__}") from error


def is_url(path: str) -> bool:
    return ":" in path and bool(re.match(r"[a-zA-Z][\w+.-]+(://|::)", path))


def is_hidden(relative_path: str) -> bool:
    return any(part.startswith((".", "_")) for part in relative_path.replace(os.sep, "/").split("/"))


def find_files(files: Paths, storage_options: Mapping[str, Any] | None = None) -> list[File]:
    listed = [files] if isinstance(files, str | os.PathLike) or not isinstance(files, Iterable) else list(files)
    if not listed or not all(isinstance(item, str | os.PathLike) for item in listed):
        raise TypeError(f"files must be a path, folder, glob or URL, or a list of them, not {files!r:.100}")
    found = []
    for name in [os.fspath(item) for item in listed]:
        matches = _find_remote(name, storage_options) if is_url(name) else _find_local(name)
        if not matches:
            raise FileNotFoundError(f"no file found for {name!r}")
        found += matches
    return found


def _find_local(name: str) -> list[File]:
    name = os.path.expanduser(name)
    paths = map(os.path.abspath, [name] if os.path.exists(name) else glob.glob(name, recursive=True))
    found = {file for path in paths for file in (walk(path, "._") if os.path.isdir(path) else [path])}
    return [File(path, os.path.getsize(path)) for path in sorted(found)]


def walk(folder: str | Path, hidden: str) -> Iterator[str]:
    """The files below a folder, without files and folders whose names start with a character in `hidden`."""
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if entry.name[0] not in hidden]
    for entry in visible:
        yield from walk(entry.path, hidden) if entry.is_dir() else [entry.path]


def _find_remote(url: str, options: Mapping[str, Any] | None) -> list[File]:
    filesystem, path = require("fsspec").core.url_to_fs(url, **(options or {}))
    try:
        found = {path: filesystem.info(path)}
    except FileNotFoundError:
        found = filesystem.glob(path, detail=True) if glob.has_magic(path) else {}
    files = {}
    for name, info in found.items():
        if info["type"] != "directory":
            files[name] = info
            continue
        inside = filesystem.find(name, detail=True)
        files |= {key: inside[key] for key in inside if not is_hidden(key.removeprefix(name)) and not key.endswith("/")}
    return [File(name, files[name].get("size"), filesystem) for name in sorted(files)]
