"""Sources over text, CSV, JSON, Parquet and tar files, and over files in a user's own format.

Each format is imported by its constructor, which keeps Arrow's readers out of `import pipeflow` and out of workers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from pipeflow import checks
from pipeflow.api.dataset import Dataset
from pipeflow.api.sources.options import SourceOptions, with_options
from pipeflow.checks import Names
from pipeflow.io.files import Paths, find_files
from pipeflow.io.format import Format
from pipeflow.ops.sources.loaded_files import LoadedFiles
from pipeflow.ops.sources.streamed_files import StreamedFiles
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import requested

_LOADED_UP_TO = 64 * 2**20


class FileOptions(SourceOptions, total=False):
    storage_options: Mapping[str, Any] | None


def _over_files(
    source: Dataset,
    files: Paths,
    reader: Format,
    streaming: bool | None,
    shown: dict[str, Any],
    *,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[SourceOptions],
) -> Node:
    found, workers = find_files(files, storage_options), requested(options.get("num_parallel_workers"))
    if streaming is None:
        streaming = sum(_LOADED_UP_TO + 1 if file.size is None else file.size for file in found) > _LOADED_UP_TO
    kind = StreamedFiles if checks.flag("streaming", streaming) else LoadedFiles
    return with_options(kind(type(source).__name__, found, reader, workers, **shown), **options)


class FileDataset(Dataset):
    """Files in a format of your own, which are loaded or streamed like those of the built-in formats.

    >>> import pyarrow as pa
    >>> class Words(pf.Format):
    ...     def read(self, file):
    ...         yield pa.table({"word": file.read().decode().split()})
    >>> _ = Path("poem.txt").write_text("to be")
    >>> list(pf.FileDataset("poem.txt", Words()))
    [{'word': 'to'}, {'word': 'be'}]
    """

    def __init__(self, files: Paths, format: Format, *, streaming: bool | None = None, **options: Unpack[FileOptions]):
        if not isinstance(format, Format):
            raise TypeError(f"format must be an instance of a subclass of pf.Format, not {format!r}")
        if type(format).read is Format.read:
            raise TypeError(f"{type(format).__name__} reads nothing: a subclass of Format must define read(self, file)")
        super().__init__(_over_files(self, files, format, streaming, {"format": type(format).__name__}, **options))


class TextFileDataset(Dataset):
    """One row, in the column `text`, for each line that is not empty.

    `files` is a path, folder, glob, URL or a list of them. `streaming=None` loads up to 64 MiB and streams more.

    >>> _ = Path("poem.txt").write_text("one\\n\\ntwo\\n")
    >>> list(pf.TextFileDataset("poem.txt"))
    [{'text': 'one'}, {'text': 'two'}]
    """

    def __init__(
        self,
        files: Paths,
        *,
        keep_empty: bool = False,
        encoding: str = "utf-8",
        streaming: bool | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        from pipeflow.io.text import Text

        reader = Text(checks.flag("keep_empty", keep_empty), encoding)
        super().__init__(_over_files(self, files, reader, streaming, {"keep_empty": keep_empty or None}, **options))


class CSVDataset(Dataset):
    """Columns named by the header and typed by their content. The separator is found for each file.

    `column_names` are for a file with no header. `column_types` maps names to NumPy dtypes, `str` or date formats.

    >>> _ = Path("towns.csv").write_text("zip;people\\n01067;560000\\n")
    >>> pf.CSVDataset("towns.csv")[0]
    {'zip': '01067', 'people': tensor(560000)}
    """

    def __init__(
        self,
        files: Paths,
        field_delim: str | None = None,
        column_defaults: Sequence[int | float | str] | None = None,
        column_names: Names | None = None,
        *,
        column_types: Mapping[str, Any] | None = None,
        null_values: Sequence[str] | None = None,
        skip_rows: int = 0,
        decimal_point: str = ".",
        encoding: str = "utf-8",
        streaming: bool | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        from pipeflow.io.csv import Csv

        names = checks.optional_names("column_names", column_names)
        reader = Csv(field_delim, column_defaults, names, column_types, null_values, skip_rows, decimal_point, encoding)
        shown: dict[str, Any] = {"field_delim": field_delim, "column_defaults": column_defaults, "column_names": names}
        shown |= {"column_types": {name: str(kind) for name, kind in reader.kinds.items()} or None}
        shown |= {"null_values": null_values, "skip_rows": skip_rows or None}
        super().__init__(_over_files(self, files, reader, streaming, shown, **options))


class JSONDataset(Dataset):
    """JSON Lines, or one array of records. Lists become ragged columns, objects dict cells, and missing keys `None`.

    >>> _ = Path("rows.jsonl").write_text('{"ids": [1, 2]}\\n{"ids": [3], "tag": "new"}\\n')
    >>> pf.JSONDataset("rows.jsonl")[0]
    {'ids': tensor([1, 2]), 'tag': None}
    """

    def __init__(
        self, files: Paths, *, encoding: str = "utf-8", streaming: bool | None = None, **options: Unpack[FileOptions]
    ) -> None:
        from pipeflow.io.json import Json

        super().__init__(_over_files(self, files, Json(encoding), streaming, {}, **options))


class ParquetDataset(Dataset):
    """Parquet files, whose columns are matched by name. A stream reads, shuffles and shards them by row group.

    >>> pf.RangeDataset(3).save("numbers.parquet")
    >>> len(pf.ParquetDataset("numbers.parquet", streaming=True))
    3
    """

    def __init__(
        self,
        files: Paths,
        columns: Names | None = None,
        *,
        streaming: bool | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        from pipeflow.io.parquet import Parquet

        names = checks.optional_names("columns", columns)
        super().__init__(_over_files(self, files, Parquet(names), streaming, {"columns": names}, **options))


class TarDataset(Dataset):
    """A stream of WebDataset shards: the column `key`, and a column of `bytes` for each extension.

    >>> import tarfile
    >>> _ = Path("cat.txt").write_text("meow")
    >>> with tarfile.open("shard.tar", "w") as shard:
    ...     shard.add("cat.txt")
    >>> list(pf.TarDataset("shard.tar"))
    [{'key': 'cat', 'txt': b'meow'}]
    """

    def __init__(self, files: Paths, **options: Unpack[FileOptions]) -> None:
        from pipeflow.io.tar import Tar

        super().__init__(_over_files(self, files, Tar(), True, {}, **options))
