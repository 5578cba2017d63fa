"""The paths that name a tree's leaves, as errors, warnings and reports spell them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import prod
from numbers import Integral
from typing import Any, TypeVar

from .._errors import ConversionError, Reason

_MOST_GROUPS = 6
_INDEX = re.compile(r"\[(-?\d+)\]")
_Error = TypeVar("_Error", bound=Exception)


def path_step(key: Any, is_first: bool) -> str:
    if isinstance(key, Integral) and not isinstance(key, bool):
        return f"[{int(key)}]"
    if not isinstance(key, str):
        return f"[{key!r}]"
    return f"{key}" if is_first else f".{key}"


def path_name(keys: Sequence[Any]) -> str:
    """Spells a path as in `encoder.layers[0].weight`."""
    return "".join([path_step(key, not at) for at, key in enumerate(keys)])


def unused_name(name: str, taken: Mapping[str, Any]) -> str:
    """Two paths can be spelled alike, as in {"a.b": ..., "a": {"b": ...}}."""
    while name in taken:
        name += "'"
    return name


def shortened(name: str) -> str:
    return name if len(name) <= 200 else f"{name[:100]}...{name[-100:]}"


def dotted(path: str) -> str:
    """The spelling in which paths are matched, so that `layers[0]` is `layers.0`."""
    if "[" not in path:
        return path
    spelled = _INDEX.sub(r".\1", path)
    return spelled[1:] if _INDEX.match(path) else spelled


def located(error: _Error, path: str, item: int | None = None) -> _Error:
    """Starts the message with where it arose. The first path that it is given is the innermost."""
    if isinstance(error, ConversionError) and (path or item is not None):
        known_path, known_item, text = error._location or ("", None, str(error))
        path, item = known_path or path, item if known_item is None else known_item
        places = [f"in item {item}"] * (item is not None) + [f"at {shortened(path)!r}"] * bool(path)
        error.args, error._location = (f"{', '.join(places)}: {text}",), (path, item, text)
    return error


def nearest(word: str, paths: Sequence[str]) -> str:
    """A hint to put after a path that was not found."""
    from difflib import get_close_matches

    close = get_close_matches(shortened(word), list(map(shortened, paths[:1000])), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def grouped(skipped: Mapping[str, Reason]) -> list[Reason]:
    """A few lines for any number of leaves. Each `code` lists paths."""
    groups: dict[Reason, list[str]] = {}
    for path, reason in skipped.items():
        groups.setdefault(reason, []).append(path)
    lines = [
        reason._replace(code=some_of(paths))
        for reason, paths in list(groups.items())[:_MOST_GROUPS]
    ]
    if rest := [path for paths in list(groups.values())[_MOST_GROUPS:] for path in paths]:
        lines.append(Reason(some_of(rest), "for other reasons", "see sw.explain(x, to).skipped"))
    return lines


def some_of(paths: Sequence[Any], most: int = 3) -> str:
    shown = ", ".join(repr(shortened(x) if isinstance(x, str) else x) for x in paths[:most])
    return shown + (f" and {len(paths) - most:,} more" if len(paths) > most else "")


def summary_of_paths(paths: Sequence[str]) -> str:
    """Paths that differ in a regular way as one, such as `layer.{0..11}.{q|k|v}.weight`."""
    split = [path.split(".") for path in paths]
    columns = [list(dict.fromkeys(column)) for column in zip(*split, strict=False)]
    if len(set(map(len, split))) > 1 or prod(map(len, columns)) != len(paths):
        return some_of(paths)
    return shortened(".".join(map(_one_of, columns)))


def _one_of(words: list[str]) -> str:
    if len(words) == 1:
        return words[0]
    if words == list(map(str, range(len(words)))):
        return f"{{0..{words[-1]}}}"
    return f"{{{'|'.join(words)}}}"
