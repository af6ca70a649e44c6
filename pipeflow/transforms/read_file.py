"""`ReadFile`."""

import os
from collections.abc import Mapping
from typing import Any

from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.objects import Objects
from pipeflow.extras import require
from pipeflow.io import tiny_files
from pipeflow.io.files import is_url
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform


class ReadFile(Transform):
    """From a path or URL, below `root` if it is relative, to the bytes stored there.

    >>> _ = Path("note.txt").write_bytes(b"hello")
    >>> transforms.ReadFile(".")("note.txt")
    b'hello'
    """

    heavy = True

    def __init__(self, root: str | os.PathLike[str] | None = None, *, storage_options: Mapping[str, Any] | None = None):
        root = "" if root is None else os.fspath(root)
        self._arguments = (), {}  # kept out of repr and saved states, since data may move and options hold secrets
        self.root = os.path.expanduser(root) if not is_url(root) else root.rstrip("/") + "/"
        self.storage_options = dict(storage_options or {})

    def column(self, column: Column, draws: Draws) -> Column:
        paths = list(map(os.fsdecode, column.cells(OutputFormat.PYTHON)))
        if self.root:
            paths = [path if is_url(path) else os.path.join(self.root, path) for path in paths]
        local = [path for path in paths if not is_url(path)]
        stored = iter(tiny_files.read_all(local, [None] * len(local)))
        return Objects.of([self._fetch(path) if is_url(path) else next(stored) for path in paths])

    def _fetch(self, url: str) -> bytes:
        filesystem, inside = require("fsspec").core.url_to_fs(url, **self.storage_options)
        return bytes(filesystem.cat_file(inside))
