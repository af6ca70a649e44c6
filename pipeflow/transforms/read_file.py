"""`ReadFile`."""

import os
from collections.abc import Mapping
from typing import Any

from pipeflow.columns.base import Column, Form
from pipeflow.columns.objects import Objects
from pipeflow.extras import require
from pipeflow.formats.files import is_url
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
        self._arguments = (), {}  # data may move, and options may hold keys that must not be shown
        self.root = os.path.expanduser(root) if not is_url(root) else root.rstrip("/") + "/"
        self.storage_options = dict(storage_options or {})

    def column(self, column: Column, draws: Draws) -> Column:
        return Objects.of([self._read(os.fsdecode(name)) for name in column.cells(Form.PYTHON)])

    def _read(self, name: str) -> bytes:
        path = os.path.join(self.root, name) if self.root and not is_url(name) else name
        if is_url(path):
            filesystem, inside = require("fsspec").core.url_to_fs(path, **self.storage_options)
            return bytes(filesystem.cat_file(inside))
        with open(path, "rb", buffering=0) as file:
            return file.readall()
