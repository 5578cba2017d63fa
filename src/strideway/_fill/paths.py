"""Matches the tensors of a destination to their sources, by path."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from .._errors import ConversionError, Reason, error_from, refusal

_INDEX = re.compile(r"\[(\d+)\]")


def match(destinations: Sequence[str], sources: Sequence[str], source_name: str) -> list[int]:
    """For each destination's path, the position of the source that has it."""
    if destinations == sources and len(set(sources)) == len(sources):
        return list(range(len(sources)))
    wanted, offered = destinations, sources
    if set(wanted) != set(offered):
        wanted, offered = list(map(_dotted, wanted)), list(map(_dotted, offered))
    for paths in (wanted, offered):
        path, times = next(iter(Counter(paths).most_common(1)), ("", 1))
        if times > 1:
            message = f"{times} tensors of one tree have the path '{path}'"
            raise refusal("paths", message, "rename a key, so that each path names one tensor")

    positions = {path: position for position, path in enumerate(offered)}
    known = set(wanted)
    missing = [name for name, key in zip(destinations, wanted, strict=True) if key not in positions]
    extra = [name for name, key in zip(sources, offered, strict=True) if key not in known]
    if missing or extra:
        raise _mismatch(missing, extra, source_name)
    return [positions[path] for path in wanted]


def _dotted(path: str) -> str:
    """Spells `layers[0].weight` as a state dict does, `layers.0.weight`."""
    return _INDEX.sub(r".\1", path).removeprefix(".")


def _mismatch(missing: list[str], extra: list[str], source_name: str) -> ConversionError:
    fix = "leave those paths out, or rename them; a tied weight needs only one of its names"
    if "" in (*missing, *extra):
        fix = "pass two trees with the same paths, or two tensors"
    elif prefix := _prefix_between(missing, extra) or _prefix_between(extra, missing):
        fix = f"the paths on one side start with '{prefix}': pass that side's subtree"
    sides = ((missing, source_name), (extra, "the destination"))
    reasons = [
        Reason("paths", f"{side} has no tensor at {', '.join(map(_shown, paths))}", fix)
        for paths, side in sides
        if paths
    ]
    return error_from(ConversionError, reasons)


def _prefix_between(short: list[str], long: list[str]) -> str:
    """What each of the long paths has before one of the short ones, if they all have the same."""
    prefix = min(long).removesuffix(min(short)) if short and long else ""
    return prefix if {prefix + path for path in short} == set(long) else ""


def _shown(path: str) -> str:
    return f"'{path}'" if path else "its root"
