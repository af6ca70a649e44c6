"""The steps of `jpeg` on 64 photographs of 12 megapixels; batch 4. The goal is against DataLoader."""

import functools

from bench import inputs
from bench.workloads import jpeg

GOAL, RANDOM_VALUES = 2, True


def prepare(folder):
    inputs.save_photographs(folder, 64, 4000, 3000, quality=90)


pipeflow, dataloader = (
    functools.wraps(run)(functools.partial(run, batch=4)) for run in (jpeg.pipeflow, jpeg.dataloader)
)
