"""The hidden column by which `pack` and the bucketing operators arrange rows."""

import numpy as np

from pipeflow.columns.arrays import Dense
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array

MEASURE = "\0measure"  # a hidden column, with the integer that rows are arranged by


def with_measure(chunk: Chunk, values: Array) -> Chunk:
    return chunk.holding(chunk.columns | {MEASURE: Dense(values.astype(np.int64))})


def measure_of(chunk: Chunk) -> Array:
    column = chunk.columns[MEASURE]
    assert isinstance(column, Dense)
    return column.array


def without_measure(chunk: Chunk) -> Chunk:
    return chunk.holding({name: column for name, column in chunk.columns.items() if name != MEASURE})
