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
from pipeflow.integrations.dataloader import Loader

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
        node = data._node
        data = data.shuffle() if node.indexed and not (node.batched or node.shuffled) else data
        self._train_loader = loader = self._loader_of(data, self._train_batch_size, self.args.dataloader_drop_last)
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
        loader = self._loader_of(test_dataset, self.args.eval_batch_size, self.args.dataloader_drop_last)
        loader.set_epoch(0)
        return loader

    def _loader_of(self, data: Dataset, batch_size: int, drop_last: bool) -> Loader:
        if not data._node.batched:
            collate = _WithLists(self._get_collator_with_removed_columns(self.data_collator))
            workers = self.args.dataloader_num_workers or None
            data = data.batch(batch_size, drop_last, workers, python_multiprocessing=True, collate_fn=collate)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        loader: Loader = self.accelerator.prepare(data.as_dataloader(seed=seed))
        return loader

    def _prepare_inputs(self, inputs: Any) -> Any:
        """Leaves out the columns of a batch that the model would refuse."""
        if self.args.remove_unused_columns and type(inputs) is dict and not _takes_any_keyword(self.model.forward):
            self._set_signature_columns_if_needed()
            inputs = {name: value for name, value in inputs.items() if name in self._signature_columns}
        return super()._prepare_inputs(inputs)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._losses_weighed_by_rows() if isinstance(dataloader, Loader) else contextlib.nullcontext():
            return super().evaluation_loop(dataloader, *arguments, **keywords)

    @contextlib.contextmanager
    def _losses_weighed_by_rows(self) -> Iterator[None]:
        """The loop repeats each batch's loss `eval_batch_size` times, but these batches may be of any size."""
        step, size = self.prediction_step, self.args.per_device_eval_batch_size

        def with_a_loss_for_each_row(model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            rows = _transformers.trainer_pt_utils.find_batch_size(inputs) or 1
            loss, *others = step(model, inputs, *arguments, **keywords)
            return None if loss is None else loss.repeat(rows), *others

        self.prediction_step, self.args.per_device_eval_batch_size = with_a_loss_for_each_row, 1
        try:
            yield
        finally:
            del self.prediction_step
            self.args.per_device_eval_batch_size = size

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


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(own.kind is own.VAR_KEYWORD for own in inspect.signature(function).parameters.values())
