"""Separates a tree into its tensors and a hashable record of all the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._convert.trees import Node, open_node
from .._convert.trees.kinds import Kind, kind_of
from .._convert.trees.nodes import RegisteredNode
from .._errors import refusal
from .constants import Constant
from .node_defs import ContainerDef, RegisteredDef

Path = tuple[Any, ...]


class Placeholder:
    """Stands for a leaf that was taken out."""

    __slots__ = ()


TENSOR = Placeholder()  # it crosses between the frameworks
NATIVE = Placeholder()  # the inner framework's own tensor, which need not


class Branch(NamedTuple):
    kind: Any  # tuple, list, dict, a ContainerDef or a RegisteredDef
    keys: tuple[Any, ...] | None  # None for a tuple or a list
    children: tuple[Any, ...]


Structure = Branch | Constant | Placeholder
Take = Callable[[Any], Placeholder | None]
Opened = dict[int, Node]


def flatten(tree: Any, take: Take, opened: Opened | None = None) -> Structure:
    """`take` sees each leaf, and may give a placeholder for it.

    `opened` receives each node that is no plain container, by the identity of its branch's kind.
    """
    try:
        return _flatten(tree, take, opened)
    except RecursionError:
        raise refusal("tree", "a tree contains itself, or is too deep", "flatten it") from None


def _flatten(x: Any, take: Take, opened: Opened | None) -> Structure:
    cls: Any = type(x)
    if cls is tuple or cls is list:
        return Branch(cls, None, tuple([_flatten(child, take, opened) for child in x]))
    if cls is dict:
        return Branch(cls, tuple(x), tuple([_flatten(child, take, opened) for child in x.values()]))
    if kind_of(cls) is Kind.SPARSE or (node := open_node(x)) is None:
        return take(x) or Constant(x)
    children = tuple([_flatten(child, take, opened) for child in node.children])
    kind: Any
    if isinstance(node, RegisteredNode):
        kind = RegisteredDef(node, has_crossing_tensors=any(map(has_tensors, children)))
    else:
        kind = ContainerDef(node, children)
    if opened is not None:
        opened[id(kind)] = node
    return Branch(kind, node.keys, children)


def unflatten(
    structure: Structure,
    tensors: Iterator[Any],
    native: Iterator[Any],
    copies: list[Any] | None = None,
    rebuilt: list[Any] | None = None,
) -> Any:
    """An object with no crossing tensors, such as a model, is given back itself.

    With `copies`, it is built anew like any other node, and the copy is added to that list.
    """
    if isinstance(structure, Placeholder):
        return next(tensors if structure is TENSOR else native)
    if isinstance(structure, Constant):
        return structure.value
    kind, keys, children = structure
    values = [unflatten(child, tensors, native, copies, rebuilt) for child in children]
    if kind is dict:
        return dict(zip(keys or (), values, strict=True))
    if not getattr(kind, "may_stay_itself", False):
        node = kind(values)
        if rebuilt is not None and isinstance(kind, RegisteredDef) and has_tensors(structure):
            rebuilt.append(node)
        return node
    if copies is None:
        return kind(values) if (source := kind.source) is None else source
    copies.append(kind(values))
    return copies[-1]


def nodes(structure: Structure, path: Path = ()) -> Iterator[tuple[Path, Structure]]:
    yield path, structure
    if isinstance(structure, Branch):
        keys = structure.keys or range(len(structure.children))
        for key, child in zip(keys, structure.children, strict=True):
            yield from nodes(child, (*path, key))


def leaves(structure: Structure) -> Iterator[tuple[Path, Constant | Placeholder]]:
    return ((path, node) for path, node in nodes(structure) if not isinstance(node, Branch))


def has_tensors(structure: Structure) -> bool:
    if isinstance(structure, Branch):
        return any(map(has_tensors, structure.children))
    return structure is TENSOR


def is_stable(structure: Structure) -> bool:
    """Whether nothing in it can change without making it another structure."""
    if not isinstance(structure, Branch):
        return getattr(structure, "is_stable", True)
    is_plain = isinstance(structure.kind, type) or structure.kind.is_stable
    return is_plain and all(map(is_stable, structure.children))


def tensor_paths(structure: Structure) -> list[Path]:
    return [path for path, leaf in leaves(structure) if leaf is TENSOR]
