"""WebDataset shards: consecutive members with the same key make a row."""

import contextlib
import io
import tarfile
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pipeflow.columns.base import offsets_of
from pipeflow.io import records
from pipeflow.io.format import Block, Format, Fragment, Wanted


class _StrictMember(tarfile.TarInfo):
    """Raises for a damaged or missing header, which `tarfile` would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise ValueError(f"the archive is damaged or cut off ({error})") from None


class Tar(Format):
    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, row = offset or (0, 0)
        samples: list[dict[str, Any]] = []
        block_start = start
        with contextlib.closing(_members(fragment, start)) as members:
            for at, key, extension, content in members:
                if not samples or samples[-1]["key"] != key:
                    if at - block_start >= 4 * records.span_bytes and samples:
                        yield Block(fragment.file, (block_start, row), row, _table(samples))
                        block_start, row, samples = at, row + len(samples), []
                    samples.append({"key": key})
                if extension in samples[-1]:
                    raise ValueError(f"the key {key!r} has two values for the column {extension!r}")
                samples[-1][extension] = content
        if samples:
            yield Block(fragment.file, (block_start, row), row, _table(samples))


def _members(fragment: Fragment, start: int) -> Generator[tuple[int, str, str, bytes], None, None]:
    """The offset, key, extension and content of each file that has an extension and is not hidden."""
    with fragment.file.stream(start) as stream:
        archive, origin = _archive(stream, start)
        while member := archive.next():
            archive.members.clear()
            folder, slash, base = member.name.rpartition("/")
            stem, _, extension = base.partition(".")
            if member.isdir() or not stem or not extension:
                continue
            if not member.isfile():
                raise ValueError(f"{member.name!r} is a link or device; store files, as with tar --hard-dereference -h")
            if member.size > records.RECORD_LIMIT:
                raise ValueError(f"{member.name!r} is over the limit of 256 MiB for one member")
            yield origin + member.offset, folder + slash + stem, extension.lower(), _content(archive, member)


def _archive(stream: Any, start: int) -> tuple[Any, int]:
    """The archive, and the file offset at which its own offsets start. Stream mode is slower, so it comes last."""
    if isinstance(stream, io.FileIO):
        return tarfile.TarFile(fileobj=io.BufferedReader(stream, 2**15), tarinfo=_StrictMember), 0
    return tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictMember), start


def _content(archive: Any, member: tarfile.TarInfo) -> bytes:
    """Reads the data that follows the member's header directly, since `extractfile` is slow for small members."""
    content: bytes = archive.extractfile(member).read() if member.issparse() else archive.fileobj.read(member.size)
    if len(content) < member.size:
        raise ValueError(f"the archive is damaged or cut off, in {member.name!r}")
    return content


def _table(samples: list[dict[str, Any]]) -> pa.Table:
    extensions = dict.fromkeys(name for sample in samples for name in sample if name != "key")
    keys = pa.array([sample["key"] for sample in samples], pa.large_string())
    return pa.table({"key": keys} | {name: _binary([sample.get(name) for sample in samples]) for name in extensions})


def _binary(contents: list[Any]) -> pa.Array:
    """Builds the array from one joined buffer, since `pa.array` copies large contents several times as it grows."""
    if None in contents:
        return pa.array(contents, pa.large_binary())
    buffers = offsets_of(np.array(list(map(len, contents)))), b"".join(contents)
    return pa.Array.from_buffers(pa.large_binary(), len(contents), [None, *map(pa.py_buffer, buffers)])
