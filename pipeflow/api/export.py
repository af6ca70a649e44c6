"""A pass that ends in a file."""

import os
from collections.abc import Iterator

import pyarrow as pa

from pipeflow import progress
from pipeflow.api.epochs import Passes
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.to_arrow import to_table
from pipeflow.io import save as files
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.rewrites import physical_plan
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.run import Run

_GROUP_ROWS, _GROUP_BYTES = 2**17, 2**25  # small enough to shuffle, shard and seek by


def save(node: Node, passes: Passes, path: str | os.PathLike[str]) -> None:
    target = files.target_path(path)
    if node.endless:
        raise ValueError("an endless dataset cannot be saved; use take() first")
    if node.device is not None:
        raise ValueError("batches that are on a device cannot be saved; save the dataset before to()")
    with Run(physical_plan(Request(Graph(node))), passes.seed(node.sharded), passes.claim(None)) as run:
        context = context_of(run)
        files.write(_tables(progress.watched(context.open(), "save", context.length()), node), target)


def _tables(chunks: Iterator[Chunk], node: Node) -> Iterator[pa.Table]:
    reader = ChunkReader(chunks)
    if not reader.ready():
        yield pa.table({str(name): pa.nulls(0) for name in node.columns or ()})
    while reader.ready():
        yield to_table(reader.take(_GROUP_ROWS, _GROUP_BYTES).columns)
