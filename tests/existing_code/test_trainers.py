"""Lightning, Accelerate and the Hugging Face Trainer, in real jobs."""

import json

import pytest
from helpers import flat, run_script, start_script
from jobs import EVERY_ROW, PRELUDE, assert_epochs, free_port, on_two_ranks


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

def fit(data, folder, resume=None, every=1):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every)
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
    fit(data, f"{name} by epoch", every=None)
    results[f"{name} from the end"] = fit(data, "again", f"{name} by epoch/step=8.ckpt").trained
report(**results)
"""
    ranks = on_two_ranks(tmp_path, code)
    for name in ("sized", "unsized"):
        assert_epochs(ranks, name)
        assert sorted(flat(rank[f"{name} validated"] for rank in ranks)) == EVERY_ROW
        for rank in ranks:
            assert flat(rank[f"{name} from the end"]) == rank[name][1]
            for step in (3, 8, 11):
                assert flat(rank[f"{name} from {step}"]) == flat(rank[name])[step:], (name, step)


def test_accelerate_and_the_stock_trainer_shard_once_and_resume(tmp_path):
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
without_callback = train("out/checkpoint-11", ())
report(accelerate=accelerated, trainer=[whole[:8], whole[8:]], resumed=resumed, without_callback=without_callback)
torch.distributed.barrier()
"""
    ranks = on_two_ranks(tmp_path, code)
    assert_epochs(ranks, "accelerate")
    assert_epochs(ranks, "trainer")
    for rank in ranks:
        assert rank["resumed"] == flat(rank["trainer"])[11:]
        assert rank["without_callback"] == rank["resumed"]


def test_lightning_validates_tests_predicts_and_overfits_on_two_ranks(tmp_path):
    code = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return loss_of(self.layer, batch).mean()

    def validation_step(self, batch):
        self.seen += batch["id"].tolist()

    test_step = validation_step

    def predict_step(self, batch):
        return batch["id"].tolist()

    def predict_dataloader(self):
        return ROWS.padded_batch(4).as_dataloader()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)

class SharesOneModel(lightning.pytorch.strategies.DDPStrategy):
    distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}

def run(entry, data, strategy="ddp", **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, **quiet, **options)
    result = getattr(trainer, entry)(model := Model(), data)
    return result if entry == "predict" else model.seen

plain = torch.utils.data.DataLoader([{"id": n} for n in range(COUNT)], 4, shuffle=True)
shuffled = lambda: ROWS.shuffle().padded_batch(4).as_dataloader()
report(
    validated=run("validate", pf.from_dataloader(plain).as_dataloader()),
    tested=run("test", ROWS.filter(lambda id, x: True).padded_batch(4).as_dataloader()),
    predicted=sum(run("predict", None), []),
    overfitted=run("fit", shuffled(), overfit_batches=2, max_epochs=3, limit_val_batches=0),
    shared=run("validate", shuffled(), SharesOneModel()),
)
"""
    first, second = on_two_ranks(tmp_path, code)
    for name in ("validated", "tested", "predicted"):
        assert sorted(first[name] + second[name]) == EVERY_ROW
    assert first["overfitted"] == first["overfitted"][:2] * 3 != second["overfitted"]
    assert first["shared"] == second["shared"] and sorted(first["shared"]) == EVERY_ROW


def test_accelerate_syncs_at_the_end_of_an_epoch_and_gathers_every_row_once(tmp_path):
    code = """
import accelerate

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"id": n, "x": torch.ones(2)} for n in range(40))

accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
layer = accelerator.prepare(torch.nn.Linear(1, 1))
results = {}
for name, data in {
    "sized": ROWS.padded_batch(4),
    "unsized": ROWS.filter(lambda id, x: True).padded_batch(4),
    "stream": pf.from_dataloader(torch.utils.data.DataLoader(Stream(), 4)),
}.items():
    synced, gathered = [], []
    for batch in accelerator.prepare(data.as_dataloader()):
        with accelerator.accumulate(layer):
            accelerator.backward(loss_of(layer, batch).mean())
            synced.append(accelerator.sync_gradients)
        gathered += accelerator.gather_for_metrics({"id": batch["id"]})["id"].tolist()
    results[name] = synced, gathered
plain = pf.from_dataloader(torch.utils.data.DataLoader(range(48), 4)).as_dataloader()
report(**results, lengths=[len(plain), len(accelerator.prepare(plain))])
"""
    for rank in on_two_ranks(tmp_path, code):
        assert rank["lengths"] == [12, 6]
        assert rank["sized"] == rank["unsized"] == [[False, False, True] * 2 + [False, True], EVERY_ROW]
        assert rank["stream"] == [[False, False, True, False, True], list(range(40))]


def test_ranks_follow_their_group_and_leave_a_split_source_whole(tmp_path):
    code = """
import datasets, datasets.distributed, time
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

torch.distributed.init_process_group("gloo")
ids = lambda loader: [n for batch in loader for n in batch["id"].tolist()]
rows = [{"id": n} for n in range(COUNT)]

class SplitsItself(IterableDataset):
    def __iter__(self):
        return iter(rows[torch.distributed.get_rank() :: torch.distributed.get_world_size()])

stream = datasets.Dataset.from_list(rows).to_iterable_dataset(4)
split = datasets.distributed.split_dataset_by_node(stream, RANK, 2)
part = datasets.distributed.split_dataset_by_node(datasets.Dataset.from_list(rows[:60]), RANK, 2)
sampled = DataLoader(rows[:60], 4, sampler=DistributedSampler(rows[:60]))
results = {
    "whole stream": ids(pf.GeneratorDataset(stream).batch(4).as_dataloader()),
    "split stream": ids(pf.GeneratorDataset(split).batch(4).as_dataloader()),
    "already a part": ids(pf.ArrowDataset(part).batch(4).shard(1, 0).as_dataloader()) + [60] * RANK,
    "explicit shard": ids(pf.GeneratorDataset(split).batch(4).shard()),
    "own class": ids(pf.from_dataloader(DataLoader(SplitsItself(), 4)).as_dataloader()),
    "sampler": ids(pf.from_dataloader(sampled).as_dataloader()) + [60] * RANK,
}
stopped = len(list(pf.GeneratorDataset(SplitsItself()).batch(2).shard(uneven="drop")))
own_generator = DataLoader(rows, 4, shuffle=True, generator=torch.Generator().manual_seed(RANK))

def error_of(data):
    try:
        batches = iter(data.as_dataloader())
        try:
            next(batches)
        finally:
            torch.distributed.barrier()
        return str(ids(batches))
    except (RuntimeError, ValueError) as caught:
        return str(caught)

errors = list(map(error_of, [
    pf.from_dataloader(own_generator),
    pf.ArrowDataset(part).batch(4),
    pf.GeneratorDataset(stream.shard(2, RANK)).batch(4),
    pf.from_dataloader(DataLoader(torch.utils.data.Subset(rows, range(RANK, 60, 2)), 4)),
    pf.GeneratorDataset(SplitsItself()).batch(2),
]))
alone = [torch.distributed.new_group([rank]) for rank in range(2)][RANK]
in_group = ids(ROWS.shuffle().padded_batch(4).shard(group=alone).as_dataloader())
mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
in_mesh = ids(ROWS.shuffle().padded_batch(4).as_dataloader())
by_dimension = ids(ROWS.padded_batch(4).shard(group=mesh["tp"]))
report(once=results | {"dimension": by_dimension}, stopped=stopped, errors=errors, in_group=in_group, in_mesh=in_mesh)
torch.distributed.barrier()
"""
    first, second = on_two_ranks(tmp_path, code)
    for name in first["once"]:
        assert sorted(first["once"][name] + second["once"][name]) == EVERY_ROW, name
    assert first["stopped"] == second["stopped"] == 15
    for rank in (first, second):
        causes = ["sampler's generator", "shard(1, 0)", "shard(1, 0)", "shard(1, 0)", "unequal parts"]
        assert [cause for cause, error in zip(causes, rank["errors"], strict=True) if cause not in error] == []
    for name in ("in_group", "in_mesh"):
        assert first[name] == second[name] and sorted(first[name]) == EVERY_ROW


def test_a_rank_finishes_after_rank_0_has_taken_the_store_away(tmp_path):
    code = """
import pathlib, sys, time, torch.distributed as distributed, pipeflow as pf
rank = int(sys.argv[1])
distributed.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{sys.argv[2]}", rank=rank, world_size=2)
batches = iter(pf.RangeDataset(8).batch(2).shard())
first = next(batches)
distributed.barrier()
while rank and not pathlib.Path("gone").exists():
    time.sleep(0.05)
print([batch["index"].tolist() for batch in [first, *batches]])
"""
    port = free_port()
    with start_script(tmp_path, code, 0, port) as first, start_script(tmp_path, code, 1, port) as second:
        first.communicate(timeout=120)
        (tmp_path / "gone").touch()
        assert second.communicate(timeout=120)[0].strip() == "[[2, 3], [6, 7]]"


HUGGING_FACE = """
import transformers
from pipeflow.huggingface import Trainer

# On several CPU ranks, Trainer asks for "cpu:0", which torch.load refuses.
torch.load = (lambda load: lambda *a, **k: load(*a, **k | {"map_location": "cpu"}))(torch.load)

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, x, labels):
        if self.training:
            self.seen.append(labels.tolist())
        return {"loss": loss_of(self.layer, {"x": x, "id": labels}).mean(), "logits": 2 * labels}

def arguments(**options):
    options["ddp_backend"] = "gloo" if "RANK" in os.environ else None
    return transformers.TrainingArguments("out", use_cpu=True, disable_tqdm=True, report_to=[], **options)

LABELLED = ROWS.map(lambda id: (id, "unused"), "id", ["labels", "note"])
"""


def test_our_trainer_trains_resumes_evaluates_and_predicts_on_two_ranks(tmp_path):
    code = """
def train(data, resume=None, **options):
    options = arguments(save_steps=1, gradient_accumulation_steps=3, **options)
    Trainer(model := Model(), options, train_dataset=data()).train(resume)
    torch.distributed.barrier()
    return model.seen, [value.item() for value in model.parameters()]

results = {}
for name, data, options in [
    ("sized", lambda: LABELLED.shuffle().padded_batch(4), {"num_train_epochs": 2}),
    ("unsized", lambda: LABELLED.shuffle().filter(lambda *_: True).padded_batch(4), {"max_steps": 6}),
]:
    results[name] = [train(data, **options)] + [train(data, f"out/checkpoint-{step}", **options) for step in (2, 3, 4)]
trainer = Trainer(model := Model(), arguments(), compute_metrics=lambda given: {"rows": len(given.label_ids)})
metrics = trainer.evaluate(LABELLED.bucket_by_length("x", max_tokens=30))
expected = loss_of(model.layer, next(iter(ROWS.padded_batch(COUNT)))).mean().item()
predicted = [trainer.predict(LABELLED.padded_batch(size)).predictions.tolist() for size in (7, 1)]
alone = trainer.predict(LABELLED.take(1).padded_batch(4)).predictions.tolist()

torch.manual_seed(0)
causal = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=64, n_embd=8, n_layer=1, n_head=1)).eval()
tokens = torch.arange(21 * 6).reshape(21, 6) % 64
texts = pf.NumpySlicesDataset({"input_ids": tokens, "labels": tokens})
whole, uneven = (Trainer(causal, arguments()).evaluate(texts.batch(size))["eval_loss"] for size in (11, 4))
report(**results, metrics=metrics, expected=expected, predicted=predicted, alone=alone, losses=[whole, uneven])
"""
    ranks = on_two_ranks(tmp_path, HUGGING_FACE + code)
    for name in ("sized", "unsized"):
        assert_epochs([{"epochs": [rank[name][0][0][:8], rank[name][0][0][8:]]} for rank in ranks], "epochs")
        for rank in ranks:
            (seen, weights), *resumed = rank[name]
            assert resumed == [[seen[batches:], weights] for batches in (6, 8, 11)]
    for rank in ranks:
        assert rank["metrics"]["eval_rows"] == 61
        assert rank["metrics"]["eval_loss"] == pytest.approx(rank["expected"], rel=1e-5)
        assert rank["predicted"] == [[2 * number for number in EVERY_ROW]] * 2 and rank["alone"] == [0]
        assert rank["losses"][0] == pytest.approx(rank["losses"][1], rel=1e-5)


def test_our_trainer_batches_rows_and_the_stock_one_refuses_to_guess_an_epoch(tmp_path):
    code = """
rows = pf.NumpySlicesDataset({"x": [[1.0, 2.0]] * 10, "label": np.arange(10), "note": ["unused"] * 10})
Trainer(model := Model(), arguments(per_device_train_batch_size=4, num_train_epochs=1), train_dataset=rows).train()

class Stock(transformers.Trainer):
    def get_train_dataloader(self):
        return LABELLED.drop_null().project(["x", "labels"]).shuffle().padded_batch(20).as_dataloader(seed=1)

class SetEpoch(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, train_dataloader, **_):
        train_dataloader.set_epoch(int(state.epoch))

def train(resume=None):
    try:
        Stock(own := Model(), arguments(max_steps=9, save_steps=1), callbacks=[SetEpoch]).train(resume)
    except RuntimeError as error:
        return str(error)
    return own.seen

report(batched=model.seen, whole=train(), early=train("out/checkpoint-2"), late=train("out/checkpoint-6"))
"""
    run_script(tmp_path, PRELUDE + HUGGING_FACE + code)
    result = json.loads((tmp_path / "rank0.json").read_text())
    assert list(map(len, result["batched"])) == [4, 4, 2]
    assert sorted(flat(result["batched"])) == list(range(10)) != flat(result["batched"])
    assert result["early"] == result["whole"][2:]
    assert "pipeflow.huggingface.Trainer" in result["late"]
