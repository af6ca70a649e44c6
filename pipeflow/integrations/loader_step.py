"""What the map-style and the iterable source over a user's `DataLoader` share."""

import zlib
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data._utils import worker as torch_worker

from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.collated import from_collated
from pipeflow.columns.originals import ReuseGuard
from pipeflow.integrations import default_collate
from pipeflow.ops.rows.nodes import name_of
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.generators import as_text, global_generators, reseed
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.workers.local import worker

NAME = "from_dataloader"
ADVICE = "Give the DataLoader more num_workers if cores are free, or move slow work out of its dataset."


class LoaderStep(Step):
    """Does what a worker of the loader would, in a worker process or, with none, in the calling thread."""

    calls_user = timeout_excludes_start = True

    def __init__(self, loader: DataLoader[Any], worker_count: int) -> None:
        self.label, self.dataset, self.worker_count = f"{NAME}({name_of(loader.dataset)})", loader.dataset, worker_count
        self.place = Workers(worker_count, processes=True) if worker_count else Place.CALLER
        self._collate_fn = default_collate.equivalent(loader.collate_fn)
        self._guard = None if self._collate_fn is default_collate.collate else ReuseGuard()
        self._worker_init_fn = loader.worker_init_fn if worker_count else None

    def collate(self, rows: Any) -> Any:
        batch = self._collate_fn(rows)
        return batch if self._guard is None else self._guard(batch)

    def become_worker(self, base_seed: int) -> None:
        """Sets what `get_worker_info` returns, seeds the global generators, and runs `worker_init_fn` on first use."""
        seed = (base_seed >> 2) + worker.id
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=worker.id, num_workers=self.worker_count, seed=seed, dataset=self.dataset
        )
        default_collate.avoid_shared_memory()
        for generator in global_generators():
            reseed(generator, seed)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker.id)
            self._worker_init_fn = None
            snapshot.find_generators_again(self)  # MONAI's, for one, replaces those of every transform


class NameParts(Step):
    """Makes columns of the loader's batches."""

    counted, names_columns = False, True

    def __init__(self, label: str, keeps_originals: bool) -> None:
        self.label, self.keeps_originals = label, keeps_originals

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            assert part.originals is not None
            named = part.holding(from_collated(part.originals.cells(OutputFormat.FUNCTION), verbatim=True))
            return named if self.keeps_originals else named.with_originals(None)

        return task.on_elements(chunk, work)


def naming(label: str, request: Request) -> list[Step]:
    return [] if request.only_originals or request.on_delivery else [NameParts(label, request.originals)]


def iterator_defaults(loader: DataLoader[Any]) -> dict[str, Any]:
    seed = None if loader.generator is None else zlib.crc32(as_text(loader.generator).encode())
    return {"seed": seed, "timeout": loader.timeout or None, "pin_memory": bool(loader.pin_memory)}
