"""How busy the GPU stays behind `gpu_feed`, with a training step of about 3.4 ms."""

import torch

from bench.measure import rows_per_second
from bench.workloads import gpu_feed

STEP_SECONDS = 0.0034


def main(words):
    weights, products = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16), 16

    def rate(epoch, seconds):
        def step(batch):
            batch[1].sum(dtype=torch.float32)
            for _ in range(products):
                torch.mm(weights, weights)
            return len(batch[0])

        return rows_per_second(epoch, seconds, step, torch.cuda.synchronize)

    resident = [[torch.from_numpy(part[: gpu_feed.BATCH]).cuda() for part in gpu_feed.load()]] * 32
    for _ in range(2):
        products = round(products * STEP_SECONDS * rate(lambda: resident, 1) / gpu_feed.BATCH)
    for name, make in ("pipeflow", gpu_feed.pipeflow), ("dataloader", lambda folder: gpu_feed.dataloader(folder, 8)):
        epoch = make(None)
        rate(epoch, 1)
        pairs = sorted((rate(epoch, 3) / (alone := rate(lambda: resident, 3)), alone) for _ in range(3))
        share, alone = pairs[1]
        print(f"{name}: {share:.1%} of the speed with no loading, at a step of {gpu_feed.BATCH / alone * 1e3:.1f} ms")
