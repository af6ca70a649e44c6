"""Real training jobs: two ranks under torchrun, a killed job, and the trainers."""

import json
import socket

import pytest
from helpers import flat, run_script, start_script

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


def on_two_ranks(folder, code):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    run_script(folder, PRELUDE + code, launcher=launcher)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def assert_epochs(ranks, key, expected=EVERY_ROW):
    """Each epoch has every row once, as many steps on each rank, and an order of its own."""
    epochs = list(zip(*(rank[key] for rank in ranks), strict=True))
    assert len(epochs) == 2 and epochs[0] != epochs[1]
    for first, second in epochs:
        assert len(first) == len(second) and sorted(flat(first + second)) == expected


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


def test_lightning_fits_validates_and_resumes_mid_epoch_on_two_ranks(tmp_path):
    code = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained, self.validated = torch.nn.Linear(1, 1), [[], []], []

    def training_step(self, batch):
        self.trained[self.current_epoch].append(batch["id"].tolist())
        return loss_of(self.layer, batch).mean()

    def validation_step(self, batch):
        if self.current_epoch == 1 and not self.trainer.sanity_checking:
            self.validated += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)

def fit(data, folder, resume=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
    model, quiet = Model(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, callbacks=[saver], **quiet)
    trainer.fit(model, data().as_dataloader(), ROWS.padded_batch(8).as_dataloader(), ckpt_path=resume)
    return model

results = {}
for name, data in {
    "sized": lambda: ROWS.shuffle().padded_batch(4),
    "unsized": lambda: ROWS.shuffle().filter(lambda id, x: True).padded_batch(4),
}.items():
    whole = fit(data, name)
    results[name], results[name + " validated"] = whole.trained, whole.validated
    for step in (3, 8, 11):
        results[f"{name} from {step}"] = fit(data, "again", f"{name}/step={step}.ckpt").trained
report(**results)
"""
    ranks = on_two_ranks(tmp_path, code)
    for name in ("sized", "unsized"):
        assert_epochs(ranks, name)
        assert sorted(flat(rank[f"{name} validated"] for rank in ranks)) == EVERY_ROW
        for rank in ranks:
            for step in (3, 8, 11):
                assert flat(rank[f"{name} from {step}"]) == flat(rank[name])[step:], (name, step)


def test_accelerate_and_the_hugging_face_trainer_shard_once_and_resume(tmp_path):
    code = """
import accelerate, transformers

accelerator = accelerate.Accelerator(cpu=True)
layer = torch.nn.Linear(1, 1)
loader = ROWS.shuffle().padded_batch(4).as_dataloader(device=accelerator.device)
layer, optimizer, loader = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), 1e-3), loader)
accelerator.register_for_checkpointing(loader)
accelerated = [[], []]
for seen in accelerated:
    for batch in loader:
        accelerator.backward(loss_of(layer, batch).mean())
        optimizer.step()
        seen.append(batch["id"].tolist())
        if len(seen) == 3:
            accelerator.save_state("accelerate")
            accelerator.wait_for_everyone()
loader.load_state_dict(torch.load("accelerate/custom_checkpoint_0.pkl"))
assert [batch["id"].tolist() for batch in loader] == accelerated[1][3:]

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, **batch):
        self.seen.append(batch["id"].tolist())
        return {"loss": loss_of(self.layer, batch).mean()}

class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset.as_dataloader(seed=self.args.seed)

class SetEpoch(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, train_dataloader, **_):
        train_dataloader.set_epoch(int(state.epoch))

def train(resume=None, callbacks=(SetEpoch,)):
    model = Model()
    options = {"use_cpu": True, "ddp_backend": "gloo", "disable_tqdm": True, "report_to": []}
    arguments = transformers.TrainingArguments("out", num_train_epochs=2, save_steps=11, **options)
    Trainer(model, arguments, train_dataset=ROWS.shuffle().padded_batch(4), callbacks=list(callbacks)).train(resume)
    return model.seen

whole = train()
torch.distributed.barrier()
# On several CPU ranks, Trainer asks for "cpu:0", which torch.load refuses.
torch.load = (lambda load: lambda *a, **k: load(*a, **k | {"map_location": "cpu"}))(torch.load)
resumed = train("out/checkpoint-11")
try:
    error = str(train("out/checkpoint-11", ()))
except RuntimeError as caught:
    error = str(caught)
report(accelerate=accelerated, trainer=[whole[:8], whole[8:]], resumed=resumed, error=error)
torch.distributed.barrier()
"""
    ranks = on_two_ranks(tmp_path, code)
    assert_epochs(ranks, "accelerate")
    assert_epochs(ranks, "trainer")
    for rank in ranks:
        assert rank["resumed"] == flat(rank["trainer"])[11:]
        assert "set_epoch" in rank["error"] or rank["error"] == str(rank["resumed"])  # Trainer 4 sets it in time
