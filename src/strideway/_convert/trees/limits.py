"""The trees that are refused, because a walk of them would not end in any useful time."""

from __future__ import annotations

import weakref
from typing import Any

from ..._errors import ConversionError, refusal
from .kinds import role_of
from .nodes import open_node

MAX_REPEATED_ENTRIES = 2**24


def has_cycle() -> ConversionError:
    return refusal("tree", "the tree has a cycle: it contains itself", "break the cycle")


def too_deep(limit: int) -> ConversionError:
    return refusal("tree", f"the tree's depth passes the limit of {limit}", "flatten it")


def check_repeats(tree: Any, max_depth: int) -> None:
    """Counts the entries that a walk meets again, visiting each container only once."""
    sizes: dict[int, tuple[int, Any]] = {}  # with the container, so that its id stays its own
    repeated = 0

    def size_of(x: Any, depth: int) -> int:
        nonlocal repeated
        if id(x) in sizes:
            repeated += sizes[id(x)][0]
            return sizes[id(x)][0]
        if depth > max_depth or (node := open_node(x)) is None:  # the walk refuses the first
            return 0
        sizes[id(x)] = 0, x  # and a cycle
        size = len(node.keys)
        for child in node.children:
            if role_of(type(child)) is None:
                size += size_of(child, depth + 1)
        sizes[id(x)] = size, x
        return size

    size_of(tree, 1)
    sizes.clear()
    if repeated > MAX_REPEATED_ENTRIES:
        message = (
            f"the tree reaches the same containers by many paths, and so repeats {repeated:,} "
            f"entries, which passes the limit of {MAX_REPEATED_ENTRIES:,}"
        )
        raise refusal("tree", message, "convert the repeated part once, and build the tree from it")


def weak_holder(holder: Any) -> weakref.ref[Any] | None:
    """A weak reference to the object that has the memory of `holder`, where one can be made."""
    while type(base := getattr(holder, "base", None)) is type(holder):
        holder = base
    try:
        return weakref.ref(holder)
    except TypeError:
        return None
