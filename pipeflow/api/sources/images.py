"""Sources of labelled images."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from pipeflow import checks
from pipeflow.api.dataset import Dataset
from pipeflow.api.sources.options import SourceOptions, with_options
from pipeflow.columns.base import Column
from pipeflow.columns.build import from_array
from pipeflow.columns.memory import Array
from pipeflow.columns.objects import Objects
from pipeflow.io import image_sets
from pipeflow.io.files import File, walk
from pipeflow.ops.sources.memory import InMemory
from pipeflow.transforms import ReadFile
from pipeflow.vision import Decode

Usage = Literal["train", "test", "all"] | None
_NO_CLASS = (".", "__")  # hidden folders, and those that archivers add, such as __MACOSX
_NAMES = ("image", "label")
_IMAGES = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .heic .heif"


def _folder(dataset_dir: str | os.PathLike[str]) -> Path:
    folder = Path(dataset_dir).expanduser().absolute()
    if not folder.is_dir():
        raise FileNotFoundError(f"dataset_dir {os.fspath(dataset_dir)!r} is not a folder")
    return folder


def _classes_in(folder: Path, chosen: Mapping[str, int]) -> dict[str, int]:
    names = sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith(_NO_CLASS))
    if missing := set(chosen) - set(names):
        raise FileNotFoundError(f"class_indexing names {sorted(missing)}, but the folders in {folder} are {names}")
    return dict(chosen or {name: label for label, name in enumerate(names)})


class ImageFolderDataset(Dataset):
    """One subfolder for each class. `image` holds a file's bytes, or with `decode=True` its RGB pixels.

    Labels number the subfolders in sorted order, unless `class_indexing` chooses folders and their labels.

    >>> from PIL import Image
    >>> Path("pets/cat").mkdir(parents=True)
    >>> Image.new("RGB", (6, 4)).save("pets/cat/1.png")
    >>> pf.ImageFolderDataset("pets", decode=True).output_shapes()
    [[4, 6, 3], []]
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        *,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        **options: Unpack[SourceOptions],
    ) -> None:
        folder = _folder(dataset_dir)
        self._classes = _classes_in(folder, class_indexing or {})
        endings = tuple(f".{e.lower().lstrip('.')}" for e in checks.names("extensions", extensions or _IMAGES.split()))
        found = [
            (path, checks.integer("each label in class_indexing", self._classes[name], None))
            for name in sorted(self._classes)
            for path in sorted(walk(folder / name, "."))
            if path.lower().endswith(endings)
        ]
        if not found:
            raise FileNotFoundError(f"{folder} has no subfolders with files that end in {', '.join(endings)}")
        paths, labels = map(list, zip(*found, strict=True))
        columns = {"image": Objects.of(paths), "label": from_array(np.array(labels, np.int64))}
        node = InMemory("ImageFolderDataset", functools.partial(dict, columns), _NAMES, len(paths), paths, files=folder)
        steps = [ReadFile(), Decode()] if checks.flag("decode", decode) else [ReadFile()]
        listing = Dataset(with_options(node, **options))
        super().__init__(listing.map(steps, "image", None, options.get("num_parallel_workers"))._node)

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each class folder.

        >>> Path("pets/cat").mkdir(parents=True)
        >>> Path("pets/cat/1.png").touch()
        >>> pf.ImageFolderDataset("pets").get_class_indexing()
        {'cat': 0}
        """
        return dict(self._classes)


def _parts(usage: Usage) -> list[str]:
    checks.choice("usage", usage, (None, "train", "test", "all"))
    return ["train", "test"] if usage in (None, "all") else [str(usage)]


def _joined(read: Callable[..., tuple[Array, Array]], files: list[list[File]]) -> dict[str, Column]:
    images, labels = zip(*(read(*group) for group in files), strict=True)
    return {"image": from_array(np.concatenate(images)), "label": from_array(np.concatenate(labels).astype(np.int64))}


class MnistDataset(Dataset):
    """MNIST, or a set in its format, from the IDX files, plain or gzipped. Images are 28×28×1.

    >>> _ = Path("t10k-images-idx3-ubyte").write_bytes(np.array([2051, 1, 28, 28], ">u4").tobytes() + bytes(784))
    >>> _ = Path("t10k-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 1, 7]))
    >>> pf.MnistDataset(".", "test")[0]["label"]
    tensor(7)
    """

    def __init__(self, dataset_dir: str | os.PathLike[str], usage: Usage = None, **options: Unpack[SourceOptions]):
        folder, prefixes = _folder(dataset_dir), [part.replace("test", "t10k") for part in _parts(usage)]
        names = [[f"{prefix}-images[-.]idx3-ubyte", f"{prefix}-labels[-.]idx1-ubyte"] for prefix in prefixes]
        pairs = list(filter(None, (image_sets.find(folder, both) for both in names)))
        if len(pairs) < (len(names) if usage else 1) or min(map(len, pairs)) < 2:
            wanted = [name.replace("[-.]", "-") for both in names for name in both]
            raise FileNotFoundError(f"{folder} lacks some of {wanted}")
        make = functools.partial(_joined, image_sets.read_mnist, pairs)
        super().__init__(with_options(InMemory("MnistDataset", make, _NAMES, files=folder, usage=usage), **options))


class Cifar10Dataset(Dataset):
    """CIFAR-10, from the binary edition's files. Images are 32×32×3.

    >>> _ = Path("test_batch.bin").write_bytes(bytes([3]) + bytes(3072))
    >>> pf.Cifar10Dataset(".", "test").output_shapes()
    [[32, 32, 3], []]
    """

    def __init__(self, dataset_dir: str | os.PathLike[str], usage: Usage = None, **options: Unpack[SourceOptions]):
        folder = _folder(dataset_dir)
        by_part = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}
        names = [name for part in _parts(usage) for name in by_part[part]]
        if not (files := image_sets.find(folder, names)):
            raise FileNotFoundError(f"{folder} has none of {names}; this reads the binary edition, not the Python one")
        make = functools.partial(_joined, image_sets.read_cifar10, [[file] for file in files])
        super().__init__(with_options(InMemory("Cifar10Dataset", make, _NAMES, files=folder, usage=usage), **options))
