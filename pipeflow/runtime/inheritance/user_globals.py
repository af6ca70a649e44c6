"""Finding the globals and class attributes, in the user's own modules, that some code may read."""

import contextlib
import dis
import enum
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

_LIBRARIES = tuple(
    os.path.realpath(path) + os.sep for path in (sysconfig.get_path("stdlib"), Path(__file__).parents[2])
)
_SCALARS = (bool, int, float, str, bytes, type(None), Path)
_MOST_ITEMS = 1000

Global = tuple[Any, str]  # a module, class or function, and a name in it


@functools.cache
def _is_users_file(path: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return path.endswith(".py") and not installed and not os.path.realpath(path).startswith(_LIBRARIES)


def _users_module(name: Any) -> types.ModuleType | None:
    """A module that is neither installed nor sent by value, as `__main__` is."""
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    path = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    by_value = any(f"{name}.".startswith(f"{own}.") for own in cloudpickle.list_registry_pickle_by_value())
    return module if isinstance(path, str) and _is_users_file(path) and not by_value else None


def _is_importable(code: Any) -> bool:
    """Whether a function or class is pickled as its name."""
    found = sys.modules.get(code.__module__) if code.__module__ != "__main__" else None
    for part in code.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is code


class _Names(NamedTuple):
    globals: frozenset[str]
    imports: frozenset[str]
    others: frozenset[str]  # of attributes, and constant strings that `getattr` may be given


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> _Names:
    used = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    own = _Names(
        frozenset(name for kind, name in used if kind in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(name for kind, name in used if kind == "IMPORT_NAME"),
        frozenset([*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))]),
    )
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return _Names(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))


class GlobalsFinder:
    """Follows code from function to function. Tell it of the code in each value that it finds."""

    def __init__(self) -> None:
        self.modules: dict[str, types.ModuleType] = {}  # that a worker must import
        self.libraries: dict[str, None] = {}  # that its functions import when they are called
        self._seen: dict[int, Any] = {}
        self._found: dict[Global, None] = {}
        self._given = 0
        self._attribute_names: set[str] = set()
        self._held_modules: list[types.ModuleType] = []

    def add(self, code: Iterable[Any]) -> None:
        """Takes the functions, classes and modules that were pickled."""
        for item in code:
            if isinstance(item, types.ModuleType):
                self._add_module(_users_module(item.__name__))
            else:
                self._follow(item, _is_importable(item))

    def new_globals(self) -> list[Global]:
        for module in self._held_modules:
            for name, value in list(vars(module).items()):
                if name in self._attribute_names or _is_setting(value):
                    self._want(module, name)
        found, self._given = list(self._found)[self._given :], len(self._found)
        return found

    def _is_new(self, item: Any) -> bool:
        new = id(item) not in self._seen
        self._seen[id(item)] = item
        return new

    def _add_module(self, module: types.ModuleType | None) -> None:
        if module is not None and self._is_new(module):
            self.modules[module.__name__] = module
            self._held_modules.append(module)

    def _follow(self, code: Any, imported: bool) -> None:
        """Code that is not `imported` by the worker is sent by value, with the globals that it names."""
        if not self._is_new(code):
            return
        name = code.__globals__.get("__name__") if isinstance(code, types.FunctionType) else code.__module__
        module = _users_module(name) if imported else None
        if module is not None:
            self.modules[module.__name__] = module
        if isinstance(code, type):
            self._follow_class(code, module)
        elif isinstance(code, types.FunctionType):
            self._follow_function(code, module, imported)

    def _follow_class(self, kind: type, module: types.ModuleType | None) -> None:
        self.add(kind.__mro__[1:-1])
        for name, value in list(vars(kind).items()) if module else ():
            if hasattr(type(value), "__get__") and not _was_replaced(kind, value):
                for function in _functions_in(value):
                    self._follow(function, imported=True)
            elif not issubclass(kind, enum.Enum):
                self._want(kind, name)

    def _follow_function(self, function: types.FunctionType, module: types.ModuleType | None, imported: bool) -> None:
        for inner in _functions_in(function) if imported else ():  # what a decorator has wrapped
            self._follow(inner, imported)
        if imported and module is None:
            return
        names = _names_in(function.__code__)
        self._attribute_names |= names.others
        self._add_imports(sorted(names.imports), function.__globals__.get("__package__"))
        if module is not None:
            for name in sorted(names.globals & vars(module).keys()):
                self._want(module, name)
            for name in list(vars(function)) if _is_importable(function) else ():
                self._want(function, name)
            self._add_module(module if "globals" in names.globals else None)

    def _add_imports(self, names: list[str], package: str | None) -> None:
        for name in names:
            for candidate in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
                self._add_module(_users_module(candidate))
            if name in sys.modules and name not in self.modules and name != "__main__":
                self.libraries[name] = None

    def _want(self, owner: Any, name: str) -> None:
        if not name.startswith("__") and name != "_abc_impl":
            self._found[owner, name] = None


def _was_replaced(kind: type, member: Any) -> bool:
    """Whether a method was assigned to the class later, from the main script."""
    return isinstance(member, types.FunctionType) and member.__module__ == "__main__" != kind.__module__


def _functions_in(member: Any) -> Iterator[types.FunctionType]:
    parts = [member, *(getattr(member, name, None) for name in ("__func__", "__wrapped__", "fget", "func"))]
    for cell in member.__closure__ or () if isinstance(member, types.FunctionType) else ():
        with contextlib.suppress(ValueError):  # it is empty
            parts.append(cell.cell_contents)
    return (part for part in parts if isinstance(part, types.FunctionType))


def _is_setting(value: Any) -> bool:
    """Small, plain values are sent even if no code names them, since `getattr(config, key)` may read them."""
    if type(value) in (list, tuple, set, dict) and len(value) <= _MOST_ITEMS:
        return all(map(_is_setting_item, value.values() if type(value) is dict else value))
    return isinstance(value, _SCALARS)


def _is_setting_item(item: Any) -> bool:
    return isinstance(item, _SCALARS) or (type(item) in (list, tuple) and all(isinstance(x, _SCALARS) for x in item))


class ModuleFile(NamedTuple):
    name: str
    path: str
    version: int  # changes when the main process reloads it

    @classmethod
    def of(cls, module: types.ModuleType) -> "ModuleFile":
        return cls(module.__name__, str(module.__file__), id(module.__spec__))

    def load(self) -> bool:
        """Imports it in a worker, also if it was loaded by its path. Tells whether it had to be reloaded."""
        stale = _versions.get(self.name, self.version) != self.version
        _versions[self.name] = self.version
        if self.name in sys.modules and not stale:
            return False
        try:
            importlib.reload(sys.modules[self.name]) if stale else importlib.import_module(self.name)
        except ModuleNotFoundError as error:
            if not f"{self.name}.".startswith(f"{error.name}.") or not os.path.exists(self.path):
                raise
            self._load_by_path()
        return stale

    def _load_by_path(self) -> None:
        spec = importlib.util.spec_from_file_location(self.name, self.path)
        assert spec is not None and spec.loader is not None
        parent = self.name
        while parent := parent.rpartition(".")[0]:
            sys.modules.setdefault(parent, types.ModuleType(parent))
        sys.modules[self.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_versions: dict[str, int] = {}
