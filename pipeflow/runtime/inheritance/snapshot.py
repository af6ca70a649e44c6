"""A user's function or source, pickled together with all that it would find in a forked worker."""

import contextlib
import importlib
import pickle
import weakref
import zlib
from typing import Any, NamedTuple

from pipeflow.io import pickling
from pipeflow.io.pickling import Pickled
from pipeflow.randomness import current
from pipeflow.randomness.generators import as_text
from pipeflow.runtime.inheritance.pickler import CodePickler
from pipeflow.runtime.inheritance.settings import Surroundings, Switches
from pipeflow.runtime.inheritance.shared_data import SharedData
from pipeflow.runtime.inheritance.user_globals import Global, GlobalsFinder, ModuleFile


class _Summary(NamedTuple):
    """Of the value of one global."""

    checksum: int
    generators: list[Any]


class _Assignment(NamedTuple):
    owner: Any
    name: str
    value: Any
    summary: _Summary
    aliased: bool  # the function or source holds this very object too


# In a worker: what each global had when it was last set or imported, and the generators of each function or source.
_globals: dict[Global, _Summary] = {}
_generators: weakref.WeakKeyDictionary[Any, list[tuple[int, Any]]] = weakref.WeakKeyDictionary()


def take(value: Any, same_machine: bool) -> Pickled:
    pickler, finder = CodePickler(SharedData(same_machine)), GlobalsFinder()
    pickler.dump(value)
    held, aliases, pickler.lenient = list(pickler.generators), set(pickler.instances), True
    finder.add(pickler.code)
    every_generator = list(held)
    while found := finder.new_globals():
        for owner, name in found:
            own = vars(owner)[name]
            if summary := _summarise(own, pickler.shared, finder):
                pickler.dump(_Assignment(owner, name, own, summary, id(own) in aliases))
                every_generator += summary.generators
    pickler.dump((held, _labels(every_generator)))
    payload, buffers = pickler.finish()
    modules = list(map(ModuleFile.of, finder.modules.values()))
    surroundings = Surroundings.here() if same_machine else None
    return Pickled(pickle.dumps((surroundings, modules, list(finder.libraries), Switches.here(), payload)), buffers)


def _summarise(value: Any, shared: SharedData, finder: GlobalsFinder | None = None) -> _Summary | None:
    trial = CodePickler(shared, lenient=True)
    try:
        trial.dump(value)
    except Exception:  # such as a function that cannot be pickled; the worker keeps what its own import made
        return None
    payload, buffers = trial.finish()
    checksum = zlib.crc32(payload)
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    if finder is not None:
        finder.add(trial.code)
    return _Summary(checksum, trial.generators)


def _labels(generators: list[Any]) -> list[int]:
    """Generators that start alike, as for an image and its mask, get one label and so go on drawing alike."""
    labels: dict[str, int] = {}
    return [labels.setdefault(as_text(generator), len(labels)) for generator in generators]


def content_of(snapshot: Pickled) -> bytes:
    """What was pickled, without the settings of the process."""
    content: bytes = pickle.loads(snapshot.payload)[-1]
    return content


def restore(snapshot: Pickled, own_process: bool) -> Any:
    """The function or source. In a process of its `own`, all that came with it is set up too."""
    surroundings, modules, libraries, switches, payload = pickle.loads(snapshot.payload)
    if not own_process:
        return pickling.loads(payload, snapshot.buffers)
    if surroundings is not None:
        surroundings.adopt()
    if any([module.load() for module in modules]):  # noqa: C419  # all must be loaded
        _globals.clear()
    for name in libraries:  # once in the template, and not in each worker
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    value, *assignments, (held, labels) = pickling.load_all(payload, snapshot.buffers)
    shared = SharedData(surroundings is not None)
    for assignment in assignments:
        held += _assign(assignment, shared).generators
    _generators[value] = list(zip(labels, held, strict=True))
    switches.adopt()
    return value


def _assign(assignment: _Assignment, shared: SharedData) -> _Summary:
    """A global that has not changed stays the worker's own, with whatever `worker_init_fn` or a cache has put there."""
    owner, name, value, summary, aliased = assignment
    known = _globals.get((owner, name))
    if known is None and name in vars(owner):
        known = _summarise(vars(owner)[name], shared)
    if known is None or known.checksum != summary.checksum or aliased:
        setattr(owner, name, value)
        known = summary
    _globals[owner, name] = known
    return known


def find_generators_again(step: Any) -> None:
    """For a step whose user's code has had the chance to make new ones."""
    summary, known = _summarise(step, SharedData(same_machine=True)), _generators.get(step, [])
    old = {id(generator) for _, generator in known}
    new = [generator for generator in (summary.generators if summary else ()) if id(generator) not in old]
    _generators[step] = known + [(len(known) + label, own) for label, own in zip(_labels(new), new, strict=True)]
    hold_generators_of(step)


def hold_generators_of(step: Any) -> None:
    """From now on they are seeded together with the global ones."""
    current.held[:] = _generators.get(step, ())
