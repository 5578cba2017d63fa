"""Tells `explain`, which converts nothing, whether a registered node takes a target's tensors."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._process.signals import tolerating
from .._tree import CannotHold, flatten
from .._tree.leaves import leave_node
from .._tree.left_behind import cannot_hold
from .._tree.nodes import RegisteredNode


def leave_refusing_nodes(structure: _core.Structure, plans: list[Any], target: Adapter) -> None:
    """Tries one node of each type, with zeros of the right shapes in place of its tensors."""
    refusals: dict[type, CannotHold | None] = {}
    for at, (node, first, end) in reversed(list(enumerate(structure.nodes))):
        # A record becomes a dict, or is rebuilt by its fields.
        if not isinstance(node, RegisteredNode) or node.type.is_record:
            continue
        cls = type(node.source)
        if cls not in refusals and any(map(_changes, plans[first:end])):
            refusals[cls] = _refusal_of(node, plans[first:end], target)
        if (refusal := refusals.get(cls)) and any(map(_changes, plans[first:end])):
            leave_node(
                structure, structure.path_of_node(at), node, cannot_hold(node.source, refusal)
            )
            plans[first:end] = [None] * (end - first)


def _changes(plan: Any) -> bool:
    return isinstance(plan, _core.PlannedTensor) and plan.decision.action in ("share", "copy")


def _refusal_of(node: RegisteredNode, plans: list[Any], target: Adapter) -> CannotHold | None:
    with tolerating(Exception):  # a tensor's own plan says what is wrong with it
        leaves, structure = flatten(list(node.children))
        for leaf, plan in enumerate(plans):
            if _changes(plan):
                zeros = _core.allocate(plan.shape, plan.decision.dtype.number, 256, zeroed=True)
                leaves[leaf] = _core.convert(zeros, target.name, copy=False)  # untouched pages
        children = structure.unflatten(leaves)
        try:
            node.holding(children)
        except CannotHold as error:
            return CannotHold(*error.args)
    return None
