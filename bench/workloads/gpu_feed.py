"""8,192 × 3×224×224 uint8 in memory; shuffle; batch 256; to the GPU."""

import numpy as np

from bench import peers
from bench.peers import tried_with

GOAL, COUNT, BATCH = 8, 8192, 256


def prepare(folder):
    """Making the rows takes less time than reading them would."""


def load():
    words = np.random.default_rng(0).bit_generator.random_raw(COUNT * 3 * 224 * 224 // 8)
    return np.arange(COUNT), words.view(np.uint8).reshape(COUNT, 3, 224, 224)


def finish():
    import torch

    torch.cuda.synchronize()


def pipeflow(folder):
    import pipeflow as pf

    return peers.from_pipeflow(pf.NumpySlicesDataset(load()).shuffle().batch(BATCH), device="cuda")


@tried_with(workers=[4, 8, 14])
def dataloader(folder, workers):
    import torch

    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, load()))
    epoch = peers.from_torch(dataset, workers, batch_size=BATCH, shuffle=True, pin_memory=True)
    return lambda: ([part.to("cuda", non_blocking=True) for part in batch] for batch in epoch())
