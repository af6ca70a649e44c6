"""Chainable datasets that feed PyTorch training.

>>> data = pf.NumpySlicesDataset({"x": np.arange(6)}).map(lambda x: x * 2).batch(3)
>>> [batch["x"].tolist() for batch in data]
[[0, 2, 4], [6, 8, 10]]
"""

from pipeflow import config, text, transforms, vision
from pipeflow.api.dataset import Dataset, mix, zip
from pipeflow.api.iterator import DatasetIterator
from pipeflow.api.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from pipeflow.api.sources.dataloader import from_dataloader
from pipeflow.api.sources.files import CSVDataset, FileDataset, JSONDataset, ParquetDataset, TarDataset, TextFileDataset
from pipeflow.api.sources.generator import GeneratorDataset
from pipeflow.api.sources.images import Cifar10Dataset, ImageFolderDataset, MnistDataset
from pipeflow.api.sources.memory import ArrowDataset, NumpySlicesDataset, RangeDataset
from pipeflow.errors import PipeflowWarning, WorkerError
from pipeflow.io.format import Format
from pipeflow.ops.batching.collate import BatchInfo
from pipeflow.randomness.current import rng
from pipeflow.runtime.workers.local import per_worker
from pipeflow.transforms import Transform

__all__ = [
    "ArrowDataset", "BatchInfo", "CSVDataset", "Cifar10Dataset", "Dataset", "DatasetIterator", "DistributedSampler",
    "FileDataset", "Format", "GeneratorDataset", "ImageFolderDataset", "JSONDataset", "MnistDataset",
    "NumpySlicesDataset", "ParquetDataset", "PipeflowWarning", "RandomSampler", "RangeDataset", "Sampler",
    "SequentialSampler", "SubsetRandomSampler", "SubsetSampler", "TarDataset", "TextFileDataset", "Transform",
    "WeightedRandomSampler", "WorkerError", "config", "from_dataloader", "mix", "per_worker", "rng", "text",
    "transforms", "vision", "zip",
]  # fmt: skip
