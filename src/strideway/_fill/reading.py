"""The two sides of a write, flattened and read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._core import Structure, Tensor
from .._errors import ConversionError, error_from, refusal
from .._model.devices import AnyStream
from .._plan.paths import located
from .._tree import flatten


class Side(NamedTuple):
    leaves: list[Any]
    structure: Structure
    tensors: list[Any]  # a Tensor for each leaf, or None


def read_source(tree: Any, stream: AnyStream | None = None) -> Side:
    return _read(*flatten(tree), True, stream)


def read_destination(
    tree: Any, stream: AnyStream | None = None, is_leaf: Callable[[str, Any], bool] | None = None
) -> Side:
    """Raises for a part that holds numbers, and that no write would reach."""
    leaves, structure = flatten(tree, is_leaf)
    side = _read(leaves, structure, False, stream)
    for path, reason in structure.skipped.items():
        if reason.code in ("holds-tensors", "sparse", "arrow"):
            error = error_from(ConversionError, [reason._replace(code="not-a-tensor")])
            raise located(error, path)
    for node, _, _ in structure.nodes:
        if not node.stores_children:
            _check_is_stored(side, flatten(tree, is_leaf)[0])
            break
    return side


def _read(
    leaves: list[Any], structure: Structure, may_load: bool, stream: AnyStream | None
) -> Side:
    tensors = _core.read_leaves(leaves, structure, may_load, stream)
    if structure.is_leaf and tensors[0] is None and type(leaves[0]) is not list:
        _core.view(leaves[0])  # which says that it is no tensor
    return Side(leaves, structure, tensors)


def _check_is_stored(side: Side, again: list[Any]) -> None:
    """A container that hands out copies gives other memory the second time."""
    for leaf, (first, second) in enumerate(zip(side.leaves, again, strict=False)):
        tensor: Tensor | None = side.tensors[leaf]
        if first is second or tensor is None or _core.marks_of(tensor) & _core.Mark.COPIED:
            continue
        if _core.span(tensor)[:3] != _core.span(second)[:3]:
            message = "the destination makes this tensor anew each time, so a write would be lost"
            fix = "x = dict(x)  # fill that, and then store it"
            raise located(refusal("destination-copy", message, fix), side.structure.paths[leaf])
