"""`transformers.Trainer` for pipeflow datasets."""

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeflow.api.dataset import Dataset
from pipeflow.extras import require
from pipeflow.integrations import accelerate
from pipeflow.integrations.dataloader import Loader
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node

__all__ = ["Trainer"]

_transformers = require("transformers")
if TYPE_CHECKING:
    _Base = Any
else:
    _Base = _transformers.Trainer
if not hasattr(_Base, "get_resumed_dataloader"):
    raise ImportError('pipeflow.huggingface needs a newer transformers: run pip install "transformers>=5.27"')


class Trainer(_Base):  # type: ignore[misc]
    """Trains, evaluates and predicts on pipeflow datasets, and keeps the iterator's state in each checkpoint.

    A dataset of batches is used as it is. One of rows is batched with `data_collator` and the batch sizes of the
    arguments, and for training is shuffled if it is indexed and the chain has no shuffle. Other datasets work as usual.
    """

    _train_loader: Loader | None = None
    _checkpoint: Path | None = None
    _state_is_loaded = False
    prediction_step: Callable[..., Any]

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        folder = resume_from_checkpoint
        if folder is True:
            folder = _transformers.trainer_utils.get_last_checkpoint(self.args.output_dir)
        self._checkpoint = Path(folder) if folder and not self.args.ignore_data_skip else None
        return super().train(resume_from_checkpoint, *arguments, **keywords)

    def get_train_dataloader(self) -> Any:
        self._train_loader, self._state_is_loaded, data = None, False, self.train_dataset
        if not isinstance(data, Dataset):
            return super().get_train_dataloader()
        data = self._in_batches(self._in_training_order(data), self._train_batch_size)
        if data.get_batch_size() == 1 and not data._node.sharded:  # such batches cannot be split among the last ranks
            data = data.shard(uneven="drop")
        self._train_loader = loader = self.accelerator.prepare(self._loader_of(data))
        if self._checkpoint is not None and self._state_file(self._checkpoint, 0).exists():
            self._load_state(loader, self._checkpoint)
        return loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader if self._state_is_loaded else super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        data = self.eval_dataset if data is None else data
        return (
            self.get_test_dataloader(data) if isinstance(data, Dataset) else super().get_eval_dataloader(eval_dataset)
        )

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Dataset):
            return super().get_test_dataloader(test_dataset)
        data = self._in_batches(test_dataset, self.args.eval_batch_size)
        if not data._node.sharded:  # `evaluation_loop` keeps the ranks in step
            data = data.shard(uneven="spread" if self._can_spread(data) else "keep")
        loader = self._loader_of(data)
        loader.set_epoch(0)
        return loader

    def _can_spread(self, batches: Dataset) -> bool:
        """Splitting the last batches needs no filler, whose tokens would count in the loss."""
        node, rows = batches._node, 0
        with contextlib.suppress(TypeError):
            rows = len(batches.as_dataloader().dataset)
        return batches.get_batch_size() > 1 and rows >= 2 * self.args.world_size and not node.split_by_rank

    def _in_training_order(self, data: Dataset) -> Dataset:
        strategy, node = getattr(self.args, "train_sampling_strategy", "random"), data._node
        if strategy not in ("random", "sequential"):
            raise ValueError(f"train_sampling_strategy={strategy!r} needs a sampler; use bucket_by_length in the chain")
        return data.shuffle() if strategy == "random" and node.indexed and not (node.batched or node.shuffled) else data

    def _in_batches(self, data: Dataset, size: int) -> Dataset:
        if data._node.batched:
            return data if _has_users_collator(data._node) else self._for_the_model(data)
        collate = _WithLists(self._get_collator_with_removed_columns(self.data_collator))
        size //= self.accelerator.num_processes if self.accelerator.split_batches else 1
        workers, drop_last = self.args.dataloader_num_workers or None, self.args.dataloader_drop_last
        return data.batch(size, drop_last, workers, python_multiprocessing=True, collate_fn=collate)

    def _for_the_model(self, batches: Dataset) -> Dataset:
        """Does to the columns what the usual collators and `remove_unused_columns` would."""
        if "label" in (names := batches.get_col_names()) and "labels" not in names and "label" not in self.label_names:
            batches, names = batches.rename("label", "labels"), [{"label": "labels"}.get(name, name) for name in names]
        if not self.args.remove_unused_columns or _takes_any_keyword(self.model.forward):
            return batches
        self._set_signature_columns_if_needed()
        used = [name for name in names if name in self._signature_columns]
        return batches.project(used) if 0 < len(used) < len(names) else batches

    def _loader_of(self, batches: Dataset) -> Loader:
        return batches.as_dataloader(seed=self.args.seed if self.args.data_seed is None else self.args.data_seed)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        with self._losses_weighed_by_rows():
            return super().evaluation_loop(_InEqualSteps(dataloader, self.accelerator), *arguments, **keywords)

    @contextlib.contextmanager
    def _losses_weighed_by_rows(self) -> Iterator[None]:
        """The loop repeats each batch's loss `eval_batch_size` times, but these batches may be of any size."""
        step, size = self.prediction_step, self.args.per_device_eval_batch_size

        def with_a_loss_for_each_row(model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            rows = _transformers.trainer_pt_utils.find_batch_size(inputs) or 1
            by_all_tokens = self._divides_by_the_tokens_of_all_ranks(inputs)
            loss, *others = step(model, inputs, *arguments, **keywords)
            if loss is not None:
                loss = (self.accelerator.reduce(loss, "mean") if by_all_tokens else loss).repeat(rows)
            return loss, *others

        self.prediction_step, self.args.per_device_eval_batch_size = with_a_loss_for_each_row, 1
        try:
            yield
        finally:
            del self.prediction_step
            self.args.per_device_eval_batch_size = size

    def _divides_by_the_tokens_of_all_ranks(self, inputs: Any) -> bool:
        """Then one rank's loss means nothing alone, and the ranks' mean is that of the step."""
        if self.args.world_size == 1 or not self.args.average_tokens_across_devices:
            return False
        return self._get_num_items_in_batch([self._prepare_input(inputs)], self.args.device) is not None

    @staticmethod
    def _state_file(checkpoint: Path, rank: int) -> Path:
        return checkpoint / f"pipeflow_state_{rank}.json"

    def _save_rng_state(self, output_dir: str) -> None:
        """Every rank calls this for each checkpoint that training can resume from."""
        super()._save_rng_state(output_dir)
        if (loader := self._train_loader) is not None:
            saved = {"batches_in_epoch": loader.dataset._epochs.length(), "state": loader.state_dict()}
            self._state_file(Path(output_dir), self.args.process_index).write_text(json.dumps(saved))

    def _load_state(self, loader: Loader, checkpoint: Path) -> None:
        own, epochs = self._state_file(checkpoint, self.args.process_index), loader.dataset._epochs
        saved = json.loads((own if own.exists() else self._state_file(checkpoint, 0)).read_text())
        loader.load_state_dict(saved["state"])
        if saved["batches_in_epoch"] != (length := epochs.length()):
            raise ValueError(
                f"the checkpoint has epochs of {saved['batches_in_epoch']} batches on each rank, and this run has "
                f"{length}; resume on as many ranks, or give ignore_data_skip=True to start the epoch afresh"
            )
        # Without a length, the base class counts epochs from 0 again.
        epochs.first_epoch, self._state_is_loaded = saved["state"]["epoch"] if length is None else 0, True


class _InEqualSteps:
    def __init__(self, loader: Loader, accelerator: Any) -> None:
        self._loader, self._accelerator, self.dataset = loader, accelerator, loader.dataset

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return accelerate.in_equal_steps(self._loader, self._accelerator)


class _WithLists:
    """Gives a collator Python's numbers and lists, as a Hugging Face dataset would, and leaves other arrays alone."""

    def __init__(self, collator: Callable[[list[Any]], Any]) -> None:
        self.collator, self.__name__ = collator, "data_collator"

    def __call__(self, rows: list[Any]) -> Any:
        named = isinstance(rows[0], Mapping)
        return self.collator(
            [{name: _as_python(cell) for name, cell in row.items()} for row in rows] if named else rows
        )


def _as_python(cell: Any) -> Any:
    if not isinstance(cell, np.ndarray):
        return cell.item() if isinstance(cell, np.generic) else cell
    was_list = cell.dtype == np.float64 or cell.dtype.kind == "T" or (cell.ndim == 1 and cell.dtype.kind in "biu")
    return cell.tolist() if was_list else cell


def _has_users_collator(node: Node) -> bool:
    """What it returns is meant for the model, or for a `compute_loss` of the user's."""
    steps = [own.step for own in Graph(node).nodes if own.step is not None]
    return node.has_originals or any(step.collates and step.calls_user for step in steps)


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(own.kind is own.VAR_KEYWORD for own in inspect.signature(function).parameters.values())
