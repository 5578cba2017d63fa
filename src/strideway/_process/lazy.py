"""Names of a module that are imported when they are first used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_attributes(
    namespace: dict[str, Any], homes: Mapping[str, tuple[str, ...]]
) -> Callable[[str], Any]:
    """The `__getattr__` for the module of `namespace`. `homes` lists names by their module."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                namespace[name] = getattr(import_module(f"strideway.{home}"), name)
                return namespace[name]
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    return find
