"""Pairs the leaves of two trees by path, and says what is wrong if they do not pair."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .._core import Tensor
from .._errors import ConversionError, Reason, error_from, refusal
from .._model.views import Shape
from .._plan.paths import dotted, located, nearest, some_of

_MOST_LISTED = 8


class Pairing(NamedTuple):
    sources: tuple[int | None, ...]  # for each destination, the source with its path
    unused: tuple[int, ...]  # the sources that no destination has the path of
    is_complete: bool


@lru_cache(maxsize=16)
def pair(destinations: tuple[str, ...], sources: tuple[str, ...]) -> Pairing:
    wanted, offered = destinations, sources
    if set(wanted) != set(offered):
        wanted, offered = tuple(map(dotted, wanted)), tuple(map(dotted, offered))
    for paths in (wanted, offered):
        if len(set(paths)) < len(paths):
            ((path, times),) = Counter(paths).most_common(1)
            message = f"{times} tensors of one tree have the path '{path}'"
            raise refusal("paths", message, "rename a key, so that each path names one tensor")
    positions = {path: position for position, path in enumerate(offered)}
    found = tuple(positions.pop(path, None) for path in wanted)
    return Pairing(found, tuple(positions.values()), not positions and None not in found)


def holding_others(paths: Sequence[str], unused: Sequence[str]) -> set[str]:
    """Those of the paths at which the source has a container."""
    inner = map(dotted, unused)
    starts = {path[: dot.start()] for path in inner for dot in re.finditer(r"\.", path)}
    return {path for path in paths if dotted(path) in starts}


class Misfit(NamedTuple):
    path: str
    destination: Shape
    source: Shape


def mismatch(
    missing: list[str],
    unexpected: list[str],
    misfits: list[Misfit],
    sides: tuple[str, str] = ("the destination", "the source"),
    fix: str = "",
) -> ConversionError:
    """One error for all that keeps two trees apart."""
    if len(misfits) == 1 and not missing and not unexpected:
        path, destination, source = misfits[0]
        message = f"{sides[0]} has shape {destination}, and {sides[1]} {source}"
        return located(refusal("shape", message, _fix_for_shapes(misfits)), path)
    fix = fix or _fix_for_paths(missing, unexpected)
    reasons = [
        Reason("paths", f"{side} has no tensor at {_listed(paths)}", fix)
        for paths, side in ((missing, sides[1]), (unexpected, sides[0]))
        if paths
    ]
    if misfits:
        listed = ", ".join(
            f"{path!r} is {destination} in {sides[0]} and {source} in {sides[1]}"
            for path, destination, source in misfits[:3]
        )
        rest = f", and {len(misfits) - 3:,} more" if len(misfits) > 3 else ""
        reasons.append(Reason("shape", f"shapes differ: {listed}{rest}", _fix_for_shapes(misfits)))
    return error_from(ConversionError, reasons)


def _listed(paths: list[str]) -> str:
    return "its root" if paths == [""] else some_of(paths, _MOST_LISTED)


def _fix_for_shapes(misfits: list[Misfit]) -> str:
    if all(sorted(each.destination) == sorted(each.source) for each in misfits):
        return 'permute the axes, as with .T or sw.WeightMap({"w: a b": "w: b a"})'
    return (
        "slice or reshape one, so that they are equal; for a new head, leave it out of the source "
        "and pass partial=True"
    )


def _fix_for_paths(missing: list[str], unexpected: list[str]) -> str:
    if "" in (*missing, *unexpected):
        return "pass two trees with the same paths, or two tensors"
    if prefix := _prefix_between(missing, unexpected):
        rule = f'"{prefix}{{*rest}}": "{{*rest}}"'
        return f"the source's paths start with '{prefix}': strip that with sw.WeightMap({{{rule}}})"
    if prefix := _prefix_between(unexpected, missing):
        return f"the destination's paths start with '{prefix}': pass that subtree of it"
    if not missing and not unexpected:
        return ""
    if not unexpected:
        return "partial=True  # if those tensors are to keep their values"
    if not missing and re.search(r"(^|\.)state\.\d+\.", dotted(unexpected[0])):
        return "a new PyTorch optimizer has no state yet: let it take one step first"
    if not missing:
        return "leave those paths out of the source; for a model, pass only its parameters"
    hint = nearest(unexpected[0], missing)
    return f"rename the source's paths, such as {unexpected[0]!r}{hint}, with a sw.WeightMap"


def _prefix_between(short: Sequence[str], long: Sequence[str]) -> str:
    """What most of the long paths have before one of the short ones."""
    known, prefixes = set(map(dotted, short)), Counter[str]()
    for path in map(dotted, long[:1000]):
        cuts = (dot.end() for dot in re.finditer(r"\.", path))
        prefixes.update([path[:cut] for cut in cuts if path[cut:] in known][:1])
    prefix, count = next(iter(prefixes.most_common(1)), ("", 0))
    return prefix if 2 * count > min(len(short), len(long), 1000) else ""


def unequal_shapes(destination: Tensor, source: Tensor) -> ConversionError:
    return mismatch([], [], [Misfit("", destination.shape, source.shape)])
