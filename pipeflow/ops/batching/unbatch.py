"""`unbatch`."""

from pipeflow.columns.base import counting_within
from pipeflow.columns.chunk import Chunk, derived_ids
from pipeflow.columns.stacking import unstack_all
from pipeflow.ops.rows.nodes import FilterNode
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task


class TakeApart(Step):
    label, resizes = "unbatch", True

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            columns, sizes = unstack_all(part.columns)
            return Chunk(columns, derived_ids(part.ids.repeat(sizes, 0), counting_within(sizes)))

        return task.on_elements(chunk, work)


def unbatch(source: Node) -> Node:
    if not source.batch_first:
        raise ValueError("unbatch needs the rows along axis 0, which time_major and packed batches do not have")
    node = FilterNode("unbatch", source, TakeApart())
    node.batched, node.drops_remainder = max(0, source.batched - 1), False
    node.filtered_index, node.flat_map = False, None
    return node
