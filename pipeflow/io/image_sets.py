"""The binary files of MNIST and CIFAR-10."""

import math
from pathlib import Path

import numpy as np

from pipeflow.columns.memory import Array
from pipeflow.io.files import File, FileFormatError

_CIFAR_RECORD = 1 + 3 * 32 * 32


def find(folder: Path, names: list[str]) -> list[File]:
    """Finds the named files, plain or gzipped, in the folder or its subfolders. Missing ones are left out."""
    paths = [min([*folder.rglob(name), *folder.rglob(f"{name}.gz")], default=None) for name in names]
    return [File(str(path), path.stat().st_size) for path in paths if path and path.is_file()]


def read_idx(file: File, axes: int) -> Array:
    data, header = file.read(), 4 + 4 * axes
    if len(data) < header or data[:4] != bytes([0, 0, 8, axes]):
        raise FileFormatError(f"{file} is not an IDX file of bytes with {axes} axes")
    shape = np.frombuffer(data, ">u4", axes, 4).tolist()
    if len(data) - header != math.prod(shape):
        raise FileFormatError(f"{file} is damaged or cut off: it has {len(data) - header} bytes for the shape {shape}")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def read_mnist(images_file: File, labels_file: File) -> tuple[Array, Array]:
    images, labels = read_idx(images_file, 3), read_idx(labels_file, 1)
    if len(images) != len(labels):
        raise FileFormatError(f"{images_file} has {len(images)} images, but {labels_file} has {len(labels)} labels")
    return images[..., None], labels


def read_cifar10(file: File) -> tuple[Array, Array]:
    data = np.frombuffer(file.read(), np.uint8)
    if not len(data) or len(data) % _CIFAR_RECORD:
        raise FileFormatError(f"{file} is damaged or cut off: its size is no multiple of {_CIFAR_RECORD} bytes")
    rows = data.reshape(-1, _CIFAR_RECORD)
    return np.ascontiguousarray(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), rows[:, 0]
