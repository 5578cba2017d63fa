"""Finds the adapter for a name or a type, among those built in and those that were added."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from .. import _core
from .._adapter import composites, protocols
from .._adapter.adapter import Adapter
from .._adapter.framework import Framework
from .._errors import printable, summary_of
from .._frameworks import BY_PACKAGE, NAMES, load
from .._model.blocks import Composite
from .._process.forks import fork_safe_lock
from .._process.signals import reraise_interrupt

ENTRY_POINTS = "strideway.frameworks"

_Described = TypeVar("_Described", bound=Framework | type[Framework])

added: dict[str, Adapter] = {}  # replaced whole, so that reading needs no lock
on_change: list[Callable[[], None]] = []
_adding = fork_safe_lock()
_this_thread = threading.local()
_plugins_are_loaded = False


def register(framework: _Described) -> _Described:
    """Adds a `Framework`, given as a class or an instance, and returns it.

    A second one with the same name replaces the first. The built-in names cannot be taken.

    >>> @sw.register
    ... class Buffers(sw.Framework):
    ...     name, dtypes, alignment = "buffer", ("uint8",), 1
    ...     def adopt(self, tensor):
    ...         return memoryview(tensor)
    >>> sw.convert(torch.arange(3), "buffer", dtype="uint8").tolist()
    [0, 1, 2]
    """
    add(framework)
    return framework


def add(described: Any) -> Adapter:
    global added
    from .._frameworks.plugin import Plugin

    is_class = isinstance(described, type) and issubclass(described, Framework)
    instance = described() if is_class else described
    if not isinstance(instance, Framework | Adapter):
        shown = printable(repr(described))
        raise TypeError(f"expected a subclass of strideway.Framework, or an instance: {shown}")
    adapter = instance if isinstance(instance, Adapter) else Plugin(instance)
    if adapter.name in NAMES:
        raise ValueError(f'the name "{adapter.name}" belongs to a built-in framework')
    with _adding:
        added = {**added, adapter.name: adapter}
    _core.forget_lookups()
    for forget in on_change:
        forget()
    return adapter


def load_plugins() -> None:
    """Once, and not before a name or a type turns up that nothing built in knows."""
    global _plugins_are_loaded
    with _adding:
        if _plugins_are_loaded or getattr(_this_thread, "is_loading", False):
            return
        try:
            _this_thread.is_loading = True  # a plugin may convert while it is imported
            problems = _add_entry_points()
            _plugins_are_loaded = (
                True  # only now, so that after a fork or an interrupt it is redone
            )
        finally:
            _this_thread.is_loading = False
    for problem in problems:
        warnings.warn(f"the Strideway plugin {printable(problem)}", RuntimeWarning, stacklevel=2)


def _add_entry_points() -> list[str]:
    """Returns what went wrong."""
    from importlib.metadata import entry_points

    problems = []
    for point in entry_points(group=ENTRY_POINTS):
        try:
            add(point.load())
        except Exception as error:  # a third party's code may raise anything
            reraise_interrupt(error)
            problems.append(f"'{point.name}' ({point.value}) was skipped: {summary_of(error)}")
    return problems


def named(word: str) -> Adapter | None:
    if word in NAMES:
        return load(NAMES[word])
    if word not in added:
        load_plugins()
    return added.get(word)


def for_namespace(namespace: Any) -> Adapter:
    """For a module that has `from_dlpack`."""
    from .._frameworks.array_api import ArrayApi, example_from

    example = example_from(namespace)
    # A wrapper such as array_api_compat.torch makes a known framework's tensors.
    return adapter_of(type(example)) or add(ArrayApi(namespace, example))


def _packages_of(cls: type) -> list[str]:
    return [str(base.__module__).partition(".")[0] for base in cls.__mro__]


def related_to(cls: type) -> Iterator[Adapter]:
    """The frameworks that define `cls` or one of its bases. One that was added comes first."""
    packages = _packages_of(cls)
    if packages[0] not in BY_PACKAGE and packages[0] not in sys.stdlib_module_names:
        load_plugins()
    for adapter in added.values():
        if any(_packages_of(each)[0] in packages for each in adapter.types):
            yield adapter
    yield from map(load, dict.fromkeys(filter(None, map(BY_PACKAGE.get, packages))))


def adapter_of(cls: type) -> Adapter | None:
    return next((each for each in related_to(cls) if each.reader(cls)), None)


cached_adapter_of: Callable[[Any], Adapter | None] = lru_cache(maxsize=256)(adapter_of)


@lru_cache(maxsize=256)
def module_adapter_of(cls: Any) -> Adapter | None:
    """The framework whose model class this is."""
    if str(cls.__module__) == "builtins":
        return None
    built_in = map(load, filter(None, map(BY_PACKAGE.get, _packages_of(cls))))
    return next((each for each in built_in if issubclass(cls, each.modules)), None)


on_change.append(cached_adapter_of.cache_clear)  # type: ignore[attr-defined]


def find_reader(cls: type) -> _core.Reader | None:
    if issubclass(cls, Composite):
        return composites.READER
    readers = (adapter.reader(cls) for adapter in related_to(cls))
    return next(filter(None, readers), None) or (
        None if find_columns(cls) else protocols.reader(cls)
    )


def find_columns(cls: type) -> Callable[[Any], Any] | None:
    return next((each.columns for each in related_to(cls) if issubclass(cls, each.tables)), None)
