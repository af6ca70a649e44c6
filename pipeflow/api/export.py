"""A pass that ends in a file."""

import os
from collections.abc import Iterator

import pyarrow as pa

from pipeflow import progress
from pipeflow.api.epochs import Passes
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.to_arrow import to_table
from pipeflow.io import save as files
from pipeflow.plan.protocol.node import Context, Graph, Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.runtime.run import Run
from pipeflow.runtime.scheduler import force

_GROUP_ROWS, _GROUP_BYTES = 2**17, 2**25  # small enough to shuffle, shard and seek by


def save(node: Node, passes: Passes, path: str | os.PathLike[str]) -> None:
    target, graph = files.target_path(path), Graph(node)
    if node.endless:
        raise ValueError("an endless dataset cannot be saved; use take() first")
    run = Run(graph, passes.seed_for(graph), passes.claim(None))
    try:
        context = Context.of(run)
        chunks = progress.watched(force(node.open(context), run), "save", node.length(context))
        files.write(_tables(chunks, node), target)
    finally:
        run.close()


def _tables(chunks: Iterator[Chunk], node: Node) -> Iterator[pa.Table]:
    reader = ChunkReader(chunks, None)
    if not reader.ready():
        yield pa.table({str(name): pa.nulls(0) for name in node.columns or ()})
    while reader.ready():
        yield to_table(reader.take_block(_GROUP_ROWS, _GROUP_BYTES).columns)
