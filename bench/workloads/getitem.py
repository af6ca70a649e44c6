"""The rows of `arrays`, behind a user's `__getitem__`."""

from bench import peers
from bench.peers import tried_with
from bench.workloads.arrays import BATCH, as_rows, grain, prepare

__all__ = ["grain", "prepare"]
GOAL = 2.5


def pipeflow(folder):
    import pipeflow as pf

    return peers.from_pipeflow(pf.GeneratorDataset(as_rows(folder)).shuffle().batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    return peers.from_torch(as_rows(folder), workers, batch_size=BATCH, shuffle=True)


@tried_with(workers=[1, 2])
def mindspore(folder, workers):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(as_rows(folder), ["id", "x"], shuffle=True, num_parallel_workers=workers)
    return peers.from_mindspore(data.batch(BATCH))


def tfdata(folder):
    return peers.tfdata_over(as_rows(folder), BATCH, ["int64", "float32"])


def datasets(folder):
    return peers.datasets_over(as_rows(folder), BATCH, peers.stack_rows)
