"""WebDataset shards: consecutive members with the same key make a row."""

import contextlib
import tarfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pipeflow.formats import records
from pipeflow.formats.base import Block, Format, Piece, Wanted


class _StrictMember(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive. Only a block of zeros is."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise ValueError(f"the archive is damaged or cut off ({error})") from None


class Tar(Format):
    def blocks(self, piece: Piece, offset: Any, wanted: Wanted) -> Iterator[Block]:
        start, row = offset or (0, 0)
        samples: list[dict[str, Any]] = []
        block_start = start
        with contextlib.closing(_members(piece, start)) as members:
            for at, key, extension, content in members:
                if not samples or samples[-1]["key"] != key:
                    if at - block_start >= 4 * records.span_bytes and samples:
                        yield Block(piece.file, (block_start, row), row, _table(samples))
                        block_start, row, samples = at, row + len(samples), []
                    samples.append({"key": key})
                if extension in samples[-1]:
                    raise ValueError(f"the key {key!r} has two values for the column {extension!r}")
                samples[-1][extension] = content
        if samples:
            yield Block(piece.file, (block_start, row), row, _table(samples))


def _members(piece: Piece, start: int) -> Any:
    """The offset, key, extension and content of each file that has an extension and is not hidden."""
    with piece.file.stream(start) as stream, tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictMember) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            folder, slash, base = member.name.rpartition("/")
            stem, _, extension = base.partition(".")
            if member.isdir() or not stem or not extension:
                continue
            if not member.isfile():
                raise ValueError(f"{member.name!r} is a link or device; store files, as with tar --hard-dereference -h")
            if member.size > records.RECORD_LIMIT:
                raise ValueError(f"{member.name!r} is over the limit of 256 MiB for one member")
            content = archive.extractfile(member)
            yield start + member.offset, folder + slash + stem, extension.lower(), content and content.read()


def _table(samples: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for sample in samples for name in sample)
    kinds = dict.fromkeys(names, pa.large_binary()) | {"key": pa.large_string()}
    return pa.table({name: pa.array([sample.get(name) for sample in samples], kinds[name]) for name in names})
