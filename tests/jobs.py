"""What the tests of two-rank jobs share."""

import json
import socket

from helpers import flat, run_script

PRELUDE = """
import json, os, pathlib, sys, warnings
import numpy as np, torch, pipeflow as pf

RANK = int(os.environ.get("RANK", 0))
COUNT = 61
ROWS = pf.NumpySlicesDataset({"id": np.arange(COUNT), "x": [np.ones(n % 9 + 1, np.float32) for n in range(COUNT)]})

def report(**values):
    pathlib.Path(f"rank{RANK}.json").write_text(json.dumps(values))

def loss_of(model, batch):
    return (model(batch["x"].sum(1, keepdim=True))[:, 0] - batch["id"] / COUNT).square()
"""
EVERY_ROW = list(range(61))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_ranks(folder, code):
    port = free_port()
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    run_script(folder, PRELUDE + code, launcher=launcher)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def assert_epochs(ranks, key, expected=EVERY_ROW):
    """Each epoch has every row once, as many steps on each rank, and an order of its own."""
    epochs = list(zip(*(rank[key] for rank in ranks), strict=True))
    assert len(epochs) == 2 and epochs[0] != epochs[1]
    for first, second in epochs:
        assert len(first) == len(second) and sorted(flat(first + second)) == expected
