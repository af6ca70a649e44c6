"""Real training jobs: two ranks under torchrun, and a killed job."""

import json

import pytest
from helpers import run_script, start_script
from jobs import EVERY_ROW, PRELUDE, assert_epochs, on_two_ranks


def test_two_ranks_train_evaluate_stop_together_and_notice_unlike_seeds(tmp_path):
    code = """
torch.distributed.init_process_group("gloo")
torch.manual_seed(RANK)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
data = ROWS.shuffle().filter(lambda id: id % 5, "id").bucket_by_length("x", max_tokens=30)
train, epochs = data.shard(), []
for _ in range(2):
    epochs.append([])
    for batch in train:
        optimizer.zero_grad()
        loss_of(model, batch).mean().backward()
        optimizer.step()
        epochs[-1].append(batch["id"].tolist())
with torch.no_grad():
    together = sum(loss_of(model.module, batch).double().sum() for batch in data.shard())
    torch.distributed.all_reduce(together)
    alone = sum(loss_of(model.module, batch).double().sum() for batch in data)
dropped = len(list(ROWS.shard(uneven="drop").filter(lambda id: id % 2 or id < 20, "id").padded_batch(2)))
try:
    unlike = ROWS.shuffle().padded_batch(4).shard().create_dict_iterator(seed=RANK)
    try:
        next(unlike)
    finally:
        torch.distributed.barrier()
    list(unlike)
    error = ""
except RuntimeError as caught:
    error = str(caught)
report(epochs=epochs, together=float(together), alone=float(alone), dropped=dropped, error=error)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
    ranks = on_two_ranks(tmp_path, code)
    assert_epochs(ranks, "epochs", [number for number in EVERY_ROW if number % 5])
    for rank in ranks:
        assert rank["together"] == pytest.approx(rank["alone"], rel=1e-6)
        assert rank["dropped"] == 5
        assert "seed 0" in rank["error"] and "seed 1" in rank["error"]


def test_a_job_that_is_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    code = """
def train(checkpoint, die_at=None):
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    noisy = ROWS.shuffle().map(lambda x: x + np.random.rand(), "x", None, 2, python_multiprocessing=True)
    data = noisy.map(pf.transforms.TypeCast(np.float32), "x").bucket_by_length("x", batch_size=4)
    batches = data.create_dict_iterator()
    parts = {"model": model, "optimizer": optimizer, "data": batches}
    for name, state in torch.load(checkpoint).items() if os.path.exists(checkpoint) else ():
        parts[name].load_state_dict(state)
    steps = 0
    for _ in range(batches.state_dict()["epoch"], 3):
        for batch in batches:
            optimizer.zero_grad()
            loss_of(model, batch).mean().backward()
            optimizer.step()
            if (steps := steps + 1) == die_at:
                os.kill(os.getpid(), 9)
            if steps % 7 == 0:
                torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    return steps, [value.item() for value in model.parameters()]

print(json.dumps([train("job.pt", int(sys.argv[1])), train("unbroken.pt")]))
"""
    with start_script(tmp_path, PRELUDE + code, 25) as killed:
        killed.communicate(timeout=120)
    assert killed.returncode == -9
    (resumed_steps, resumed), (steps, unbroken) = json.loads(run_script(tmp_path, PRELUDE + code, 0)[0])
    assert (resumed_steps, resumed) == (steps - 21, unbroken)
