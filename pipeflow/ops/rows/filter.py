"""`filter`."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.chunk import Chunk
from pipeflow.ops.rows.nodes import FilterNode, name_of
from pipeflow.ops.rows.user_step import CallOptions, UserStep
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import NO_COLUMNS, column_set


class Keep(UserStep):
    writes = NO_COLUMNS

    def __init__(self, inputs: tuple[str, ...] | None, predicate: Any, options: CallOptions) -> None:
        super().__init__(f"filter({name_of(predicate)})", predicate, options)
        self.inputs, self.reads, self.resizes = inputs, column_set(inputs), True

    def input_names(self, chunk: Chunk) -> Sequence[str]:
        checks.present(self.inputs, chunk.columns)
        return self.inputs or list(chunk.columns)

    def arguments(self, columns: dict[str, Column]) -> list[Iterable[Any]]:
        return [column.each(self.form) for column in columns.values()]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        return chunk.take(np.fromiter(itertools.compress(range(len(results)), results), np.int64))

    def call_on_many(self, columns: dict[str, Column]) -> dict[Any, Any]:
        return {0: self.function(*map(self.many, columns.values()))}

    def store_many(self, chunk: Chunk, results: dict[Any, Column]) -> Chunk:
        verdicts = results[0].whole(OutputFormat.NUMPY)
        if (shape := np.shape(verdicts))[1:]:
            raise ValueError(f"a predicate with batched=True must return one truth value a row, not {shape}")
        return chunk.take(np.flatnonzero(verdicts))


def filter_rows(source: Node, predicate: Any, inputs: tuple[str, ...] | None, options: CallOptions) -> Node:
    checks.present(inputs, source.columns)
    step = Keep(inputs, checks.function("predicate", predicate), options)
    return FilterNode("filter", source, step, function=name_of(predicate), input_columns=inputs)
