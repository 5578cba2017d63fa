"""The paths that name a tree's leaves, as errors, warnings and reports spell them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import ConversionError, Reason

_MOST_GROUPS, _MOST_PATHS = 6, 3


def path_step(key: Any, is_first: bool) -> str:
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


def at_path(name: str, error: Exception) -> Exception:
    if isinstance(error, ConversionError):
        error.args = (f"at {shortened(name)!r}: {error}",)
    return error


def grouped(skipped: Mapping[str, Reason]) -> list[Reason]:
    """A few lines for any number of leaves. Each `code` lists paths."""
    groups: dict[Reason, list[str]] = {}
    for path, reason in skipped.items():
        groups.setdefault(reason, []).append(path)
    lines = [
        reason._replace(code=_some_of(paths))
        for reason, paths in list(groups.items())[:_MOST_GROUPS]
    ]
    if rest := [path for paths in list(groups.values())[_MOST_GROUPS:] for path in paths]:
        lines.append(Reason(_some_of(rest), "for other reasons", "see sw.explain(x, to).skipped"))
    return lines


def _some_of(paths: list[str]) -> str:
    shown = ", ".join(repr(shortened(path)) for path in paths[:_MOST_PATHS])
    return shown + (f" and {len(paths) - _MOST_PATHS:,} more" if len(paths) > _MOST_PATHS else "")
