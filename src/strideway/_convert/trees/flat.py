"""A tree as a list of its tensors, for the functions that pair or join them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ... import _core
from ..._errors import ConversionError, Reason
from .kinds import is_array
from .left_behind import has_numbers
from .nodes import is_tree
from .visit import leaves_behind


class Flat(NamedTuple):
    tree: Any
    leaves: list[Any]  # the tensors, and the arrays by __array__
    paths: list[str]  # two may be alike
    skipped: dict[str, Reason]
    is_on_demand: bool = False  # some leaves may have been made for this walk alone

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        new = iter(leaves)
        return map_tensors(lambda _: next(new), self.tree)


def flatten(tree: Any) -> Flat:
    """Anything that is no tree is its own one leaf, at the empty path."""
    if not is_tree(tree):
        return Flat(tree, [tree], [""], {})
    leaves, paths = [], []

    def gather(walk: _core.Walk, x: Any) -> None:
        if not _is_left_behind(walk, x):
            leaves.append(x)
            paths.append(walk.path)

    walk = _core.Walk(gather, rebuilds=False)
    walk.over(tree)
    return Flat(tree, leaves, paths, walk.skipped, walk.has_met_on_demand)


def map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    if not is_tree(tree):
        return function(tree)
    return _core.Walk(lambda walk, x: x if _is_left_behind(walk, x) else function(x)).over(tree)


def _is_left_behind(walk: _core.Walk, x: Any) -> bool:
    if is_array(x) or has_numbers(x):
        return False
    try:
        _core.span(x)
    except ConversionError as error:
        return leaves_behind(walk, x, error)
    return False
