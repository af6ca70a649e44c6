"""The settings of a process: its environment and folder, and the global switches of libraries."""

import contextlib
import functools
import importlib
import multiprocessing
import operator
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

_ONE_THREAD_EACH = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# With these, glibc keeps freed memory for the next task. Large rows then take about a quarter less time.
_REUSE_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def worker_environment() -> dict[str, str]:
    """A new interpreter cannot take over a random hash seed, so all workers of all runs get the same fixed one."""
    environment = _ONE_THREAD_EACH | _REUSE_FREED_MEMORY | os.environ
    return environment if environment.get("PYTHONHASHSEED", "").isdigit() else environment | {"PYTHONHASHSEED": "0"}


class Surroundings(NamedTuple):
    """What imports may depend on. Only workers on this machine get it."""

    environment: dict[str, str]
    folder: str
    path: list[str]
    arguments: list[str]
    key: bytes  # lets the proxies of a `multiprocessing.Manager` connect

    @classmethod
    def here(cls) -> "Surroundings":
        key = bytes(multiprocessing.current_process().authkey)
        return cls(worker_environment(), os.getcwd(), list(map(str, sys.path)), list(sys.argv), key)

    def adopt(self) -> None:
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        sys.path[:], sys.argv[:], multiprocessing.current_process().authkey = self.path, self.arguments, self.key
        importlib.invalidate_caches()


class _Switch(NamedTuple):
    module: str
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], Any]
    default: Any  # while a switch has this value, a worker need not import its module


def _attribute(module: str, name: str, default: Any) -> _Switch:
    return _Switch(module, operator.attrgetter(name), lambda own, value: setattr(own, name, value), default)


def _functions(module: str, getter: str, setter: str, default: Any) -> _Switch:
    return _Switch(module, operator.methodcaller(getter), lambda own, value: getattr(own, setter)(value), default)


def _dtype_name(torch: Any) -> str:
    return str(torch.get_default_dtype()).removeprefix("torch.")


_SWITCHES = [
    _attribute("PIL.Image", "MAX_IMAGE_PIXELS", 2**30 // 4 // 3),
    _attribute("PIL.Image", "WARN_POSSIBLE_FORMATS", False),
    _attribute("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES", False),
    _attribute("PIL.ImageFile", "MAXBLOCK", 2**16),
    _attribute("PIL.PngImagePlugin", "MAX_TEXT_CHUNK", 2**20),
    _attribute("PIL.PngImagePlugin", "MAX_TEXT_MEMORY", 2**26),
    _attribute("PIL.TiffImagePlugin", "READ_LIBTIFF", False),
    _Switch("torch", _dtype_name, lambda torch, name: torch.set_default_dtype(getattr(torch, name)), "float32"),
    _functions("torch", "is_grad_enabled", "set_grad_enabled", True),
    _functions("torch", "get_deterministic_debug_mode", "set_deterministic_debug_mode", 0),
    _functions("torch._C", "_get_float32_matmul_precision", "_set_float32_matmul_precision", "highest"),
    _functions("torch._C", "_get_mkldnn_enabled", "_set_mkldnn_enabled", True),
    _functions("torchvision", "get_image_backend", "set_image_backend", "PIL"),
    _attribute("torchvision.tv_tensors._torch_function_helpers", "_TORCHFUNCTION_SUBCLASS", False),
    _functions("monai.data.meta_obj", "get_track_meta", "set_track_meta", True),
    _Switch("numpy", operator.methodcaller("geterr"), lambda numpy, value: numpy.seterr(**value), None),
    _functions("csv", "field_size_limit", "field_size_limit", 2**17),
    _functions("sys", "getrecursionlimit", "setrecursionlimit", None),
]  # fmt: skip


class Switches(NamedTuple):
    values: dict[int, Any]  # by place in `_SWITCHES`
    filters: list[tuple[Any, ...]]  # of warnings, with each category by name

    @classmethod
    def here(cls) -> "Switches":
        values = {}
        for number, switch in enumerate(_SWITCHES):
            with contextlib.suppress(KeyError, AttributeError, RuntimeError):  # not imported, or not in this version
                values[number] = switch.get(sys.modules[switch.module])
        named = [
            (action, text, (kind.__module__, getattr(kind, "__qualname__", "")), *rest)
            for action, text, kind, *rest in warnings.filters
        ]
        return cls(values, named)

    def adopt(self) -> None:
        for number, value in self.values.items():
            switch = _SWITCHES[number]
            if switch.module in sys.modules or value != switch.default:
                module = importlib.import_module(switch.module)
                if switch.get(module) != value:
                    switch.set(module, value)
        filters = [(action, text, _loaded(*name), *rest) for action, text, name, *rest in self.filters]
        warnings.resetwarnings()
        warnings.filters.extend(own for own in filters if own[2] is not None)  # type: ignore[attr-defined]


def _loaded(module: str, name: str) -> Any:
    """None if its module has not been imported here."""
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
