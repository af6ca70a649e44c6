"""Transforms for any kind of column. Each works in `map`, and as a plain callable on one cell."""

from pipeflow.transforms.base import Transform
from pipeflow.transforms.compose import Compose, RandomApply, RandomChoice
from pipeflow.transforms.read_file import ReadFile
from pipeflow.transforms.shapes import Concatenate, Duplicate, PadEnd, Slice, Stack
from pipeflow.transforms.values import Fill, OneHot, TypeCast

__all__ = [
    "Compose", "Concatenate", "Duplicate", "Fill", "OneHot", "PadEnd", "RandomApply", "RandomChoice", "ReadFile",
    "Slice", "Stack", "Transform", "TypeCast",
]  # fmt: skip
