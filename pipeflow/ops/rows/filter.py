"""`filter`."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.chunk import Chunk
from pipeflow.ops.rows.stepwise import Sifting, name_of
from pipeflow.ops.rows.user_step import UserStep, rows_returned
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Workers


class Keep(UserStep):
    writes = frozenset()

    def __init__(self, inputs: tuple[str, ...] | None, *call: Any) -> None:
        super().__init__(*call)
        self.inputs = inputs

    def _read(self, chunk: Chunk) -> list[Column]:
        checks.present(self.inputs, chunk.columns)
        return [chunk.columns[name] for name in self.inputs or chunk.columns]

    def arguments(self, chunk: Chunk) -> list[Iterable[Any]]:
        return [column.copy().each(self.form) for column in self._read(chunk)]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        return chunk.take(np.fromiter(itertools.compress(range(len(results)), results), np.int64))

    def call_on_many(self, chunk: Chunk) -> Chunk:
        verdicts = rows_returned(self.function(*map(self.many, self._read(chunk))), chunk).whole(OutputFormat.NUMPY)
        if np.ndim(verdicts) != 1:
            raise ValueError(
                f"a predicate with batched=True must return one truth value a row, not {np.shape(verdicts)}"
            )
        return chunk.take(np.flatnonzero(verdicts))


def filter_rows(
    source: Node, predicate: Any, inputs: tuple[str, ...] | None, workers: Workers | None, batched: bool, python: bool
) -> Node:
    checks.present(inputs, source.columns)
    name = name_of(checks.function("predicate", predicate))
    step = Keep(inputs, f"filter({name})", predicate, workers, batched, python)
    return Sifting("filter", source, step, inputs, function=name, input_columns=inputs)
