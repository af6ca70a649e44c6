"""The first rows of a dataset, as a table."""

import html
import reprlib
from typing import Any

import numpy as np

from pipeflow.api.display import pictures
from pipeflow.api.display.style import STYLE
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nested import Layout
from pipeflow.ops.batching.pad import WithMask
from pipeflow.runtime.stats import aligned

_ITEMS, _CHARACTERS, _THUMBNAILS = 8, 48, 5


def _kind(cell: Any) -> str:
    if isinstance(cell, np.ndarray | np.generic):
        return f"{cell.dtype}{list(cell.shape) if cell.ndim else ''}"
    if isinstance(cell, list):
        return f"list of {len(cell)}"
    return "null" if cell is None else type(cell).__name__


def _values(cell: Any, room: int = _CHARACTERS) -> str:
    """A short text for a cell, of about `room` characters at most."""
    if isinstance(cell, str):
        return repr(cell if len(cell) <= room else cell[: room - 1] + "…")
    if isinstance(cell, bytes):
        return f"{cell!r}" if len(cell) <= 16 else f"{len(cell):,} bytes"
    if isinstance(cell, np.generic | np.ndarray | list):
        return _first_items(cell, room) if getattr(cell, "ndim", 1) in (1, 2) else _number_or_range(cell)
    if layout := Layout.of(cell):
        fields = (f"{field}: {_values(layout.read([cell], field)[0], room // 2)}" for field in layout.fields)
        return "{" + ", ".join(fields) + "}"
    return f"{cell.mode} image, {cell.width}×{cell.height}" if hasattr(cell, "getbands") else reprlib.repr(cell)


def _number_or_range(cell: Any) -> str:
    if not cell.ndim:
        return f"{cell:.4g}" if cell.dtype.kind == "f" else str(cell)
    return f"{_values(cell.min())} … {_values(cell.max())}" if cell.size and cell.dtype.kind in "biuf" else ""


def _first_items(cell: Any, room: int) -> str:
    shown: list[str] = []
    for item in cell[:_ITEMS]:
        text = _kind(item) if getattr(item, "ndim", 0) > 1 else _values(item, room // 2)
        if shown and len(", ".join([*shown, text])) > room - 5:
            break
        shown.append(text)
    return f"[{', '.join(shown + ['…'] * (len(cell) > len(shown)))}]"


class Preview:
    """What `preview()` returns: plain text in a terminal, and a table with pictures in a notebook.

    >>> pf.NumpySlicesDataset({"id": [7, 8], "tokens": [[1, 2, 3], [4]]}).preview()
       id     tokens
       int64  int64
    0  7      [1, 2, 3]  int64[3]
    1  8      [4]  int64[1]
    """

    def __init__(self, chunk: Chunk | None, batched: bool) -> None:
        columns = chunk.columns if chunk else {}
        cells = {name: column.cells(OutputFormat.NUMPY) for name, column in columns.items()}
        padded = {name: own for name, own in cells.items() if isinstance(own[0], WithMask)}
        self._cells = cells | {name: [cell.values for cell in own] for name, own in padded.items()}
        self._masks = {name: [cell.mask for cell in own] for name, own in padded.items()}
        self._rows, self._batched = range(len(next(iter(self._cells.values()), []))), batched

    def _heading(self, cells: list[Any]) -> str:
        """The column's type. Shapes and lengths are left out if they differ between cells."""
        kinds = dict.fromkeys(_kind(cell) for cell in cells if cell is not None)
        if len(kinds) > 1:
            kinds = dict.fromkeys(kind.partition("[")[0].partition(" ")[0] for kind in kinds)
        return " or ".join(kinds) or "null"

    def _notes(self, name: str, row: int) -> str:
        cell = self._cells[name][row]
        notes = [] if cell is None or _kind(cell) == self._heading(self._cells[name]) else [_kind(cell)]
        if name in self._masks and self._masks[name][row].size:
            notes.append(f"{1 - self._masks[name][row].mean():.0%} padding")
        return ", ".join(notes)

    def __repr__(self) -> str:
        if not self._cells:
            return "(no rows)"
        rows = [["", *(repr(name)[1:-1] for name in self._cells)], ["", *map(self._heading, self._cells.values())]]
        for row in self._rows:
            texts = [f"{_values(cells[row])}  {self._notes(name, row)}".strip() for name, cells in self._cells.items()]
            rows.append([str(row), *texts])
        return aligned(rows)

    def _repr_html_(self) -> str:
        if not self._cells:
            return "<i>(no rows)</i>"
        head = "".join(
            f"<th>{html.escape(name)}<br><small>{html.escape(self._heading(cells))}</small></th>"
            for name, cells in self._cells.items()
        )
        thumbnails, body = {name: self._thumbnails(cells) for name, cells in self._cells.items()}, ""
        for row in self._rows:
            cells = "".join(self._html_cell(name, row, thumbnails[name]) for name in self._cells)
            body += f"<tr><td><small>{row}</small></td>{cells}</tr>"
        return f'{STYLE}<div class="pipeflow"><table><tr><th></th>{head}</tr>{body}</table></div>'

    def _thumbnails(self, cells: list[Any]) -> list[str]:
        """Pictures for a column, or none if any array is no image: volumes may happen to be 3 deep."""
        shown = []
        for cell in cells:
            several = isinstance(cell, list) or (isinstance(cell, np.ndarray) and cell.ndim > 2)
            items = (cell[:_THUMBNAILS] if several else []) if self._batched else [cell]
            shown.append("".join(map(pictures.thumbnail, items)))
        arrays = [tag for tag, cell in zip(shown, cells, strict=True) if isinstance(cell, np.ndarray)]
        return shown if all(arrays) else [""] * len(cells)

    def _html_cell(self, name: str, row: int, thumbnails: list[str]) -> str:
        cell, images = self._cells[name][row], thumbnails[row]
        parts = [images or html.escape(_values(cell))]
        if name in self._masks and not images:
            parts.append(pictures.padding_picture(self._masks[name][row]))
        if notes := self._notes(name, row):
            parts.append(f"<small>{html.escape(notes)}</small>")
        return f"<td>{'<br>'.join(filter(None, parts))}</td>"
