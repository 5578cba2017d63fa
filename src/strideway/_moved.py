"""The old paths of modules that pickles from earlier releases may name."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_NEW_PATHS = {
    "_explain": "_inspect.explain",
    "_overlap": "_inspect.overlap",
    "_registry": "_convert.registry",
    "_watch": "_inspect.watch",
}


def _forward(new_path: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(f".{new_path}", __package__), name)


def install() -> None:
    for old_path, new_path in _NEW_PATHS.items():
        alias = ModuleType(f"{__package__}.{old_path}")
        vars(alias)["__getattr__"] = partial(_forward, new_path)
        sys.modules[alias.__name__] = alias
