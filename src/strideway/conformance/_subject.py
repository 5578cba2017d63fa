"""Says what is to be checked, in strings that a child process can act on."""

from __future__ import annotations

import contextlib
import difflib
import re
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ._libraries import ALIASES, PACKAGES

Function = str | Callable[..., Any]


class Subject(NamedTuple):
    framework: str | None
    consumer: str | None  # as module:function
    producer: str | None
    folders: tuple[str, ...] = ()  # of the files that were named in place of modules

    @property
    def title(self) -> str:
        return self.framework or " and ".join(filter(None, (self.consumer, self.producer)))

    def plays(self, role: str) -> bool:
        return bool(self.framework or getattr(self, role))


def suggestion(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""


def _framework(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"expected a framework's name, or consumer= or producer=; got {name!r}")
    known = ALIASES.get(name.lower(), name.lower())
    if known not in PACKAGES:
        hint = suggestion(name, [*PACKAGES, *ALIASES])
        raise ValueError(
            f"{name!r} is not a known framework.{hint} The known ones are {', '.join(PACKAGES)}; "
            "any other is checked by giving its consumer or producer as module:function"
        )
    return known


def _importable_name(function: Callable[..., Any]) -> str:
    module = getattr(function, "__module__", None)
    for name in (getattr(function, "__qualname__", ""), getattr(function, "__name__", "")):
        with contextlib.suppress(AttributeError, KeyError):
            if module != "__main__" and attrgetter(name)(sys.modules[str(module)]) == function:
                return f"{module}:{name}"
    raise ValueError(
        f"a child process cannot import {function!r}: define it at the top level of a module, "
        "or name it as module:function"
    )


def _spec(function: Function | None, folders: list[str]) -> str | None:
    if function is None:
        return None
    if not isinstance(function, str):
        return _importable_name(function)
    module, _, name = function.rpartition(":")
    if module.endswith(".py"):
        if not (file := Path(module)).is_file():
            raise ValueError(f"there is no file {module}")
        folders.append(str(file.parent.resolve()))
        module = file.stem
    if not re.fullmatch(r"[\w.-]+", module) or not all(map(str.isidentifier, name.split("."))):
        raise ValueError(f"{function!r} is not module:function, such as numpy:from_dlpack")
    return f"{module}:{name}"


def subject_of(
    framework: str | None, consumer: Function | None, producer: Function | None
) -> Subject:
    if (framework is None) == (consumer is None and producer is None):
        raise ValueError("give either a framework's name, or a consumer, a producer or both")
    if framework is not None:
        return Subject(_framework(framework), None, None)
    folders: list[str] = []
    specs = _spec(consumer, folders), _spec(producer, folders)
    return Subject(None, *specs, tuple(folders))
