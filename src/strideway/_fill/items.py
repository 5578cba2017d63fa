"""The containers of a batch's items: the first one's are opened, and the rest must match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._convert.registry import cached_adapter_of
from .._core import Structure
from .._errors import ConversionError, refusal, type_name
from .._frameworks import pytrees
from .._model.views import Shape
from .._plan.paths import some_of
from .._process.signals import tolerating
from .._tree import Node, is_array, is_tensor, open_node
from .._tree.nodes import HAS_EXTRAS, MAY_WRAP, RegisteredNode
from .values import is_plain_number


class BatchNode:
    """Stands for the node at one path of every item."""

    __slots__ = ("_count", "_extras", "children", "first", "flags", "source")

    def __init__(self, first: Node) -> None:
        self.first, self.source, self.children = first, first.source, first.children
        self.flags = first.flags & (MAY_WRAP | HAS_EXTRAS)
        self._count = 1
        own = {} if isinstance(first, RegisteredNode) else first.extras()
        self._extras = {name: [value] for name, value in own.items()}

    @property
    def keys(self) -> tuple[Any, ...]:
        return self.first.keys

    @property
    def is_bare_record(self) -> bool:
        """Whether it is a named tuple with no attributes, so that its like needs no opening."""
        return hasattr(self.source, "_fields") and not hasattr(self.source, "__dict__")

    @property
    def has_attributes(self) -> bool:
        """Whether it has any that differ between the items, or may differ from an earlier batch."""
        return any(not name.startswith("_") for name in self._extras)

    @property
    def is_model(self) -> bool:
        """To JAX, a None or a function in such a node is part of its structure."""
        return _is_model(self.first)

    def extras(self) -> dict[Any, Any]:
        return self.first.extras()

    def add(self, node: Node) -> None:
        self._count += 1
        first = self.first
        if isinstance(first, RegisteredNode) or isinstance(node, RegisteredNode):
            if not _have_one_static_part(first, node):
                problem = (
                    f"the {type_name(type(node.source))} differs from item 0's in a static field"
                )
                raise _unlike(problem)
            return
        extras = node.extras()
        if extras.keys() != self._extras.keys():
            names = some_of(sorted(extras.keys() ^ self._extras.keys()))
            raise _unlike(f"only one of it and item 0 has the attribute {names}")
        for name, value in extras.items():
            self._extras[name].append(value)

    def rebuild(self, children: list[Any]) -> Any:
        first = self.first
        if isinstance(first, RegisteredNode) and first.type.only_framework:
            return self._rebuild_tensordict(children)
        if type(self.source) is range:
            return children
        try:
            batch = first.rebuild(children)
        except TypeError:
            if not isinstance(self.source, tuple):
                raise
            return tuple(children)  # for one that holds only numbers, such as torch.Size
        for name, values in self._extras.items():
            if type(batch) is not dict and not all(is_equal(values[0], each) for each in values):
                vars(batch)[name] = values
        return batch

    def _rebuild_tensordict(self, children: list[Any]) -> Any:
        entries = dict(zip(self.keys, children, strict=True))
        adapters = (cached_adapter_of(type(x)) for x in children if is_tensor(x))
        if all(each and each.name == "torch" for each in adapters) and dict not in map(
            type, children
        ):
            return pytrees.batch_of_tensordicts(self.source, self._count, entries)
        return entries


def _is_model(node: Node) -> bool:
    return isinstance(node, RegisteredNode) and not (
        node.type.is_mapping or node.type.only_framework
    )


def _have_one_static_part(first: Node, node: Node) -> bool:
    """The batch has one value of each static field, so that must be every item's."""
    if not (isinstance(first, RegisteredNode) and isinstance(node, RegisteredNode)):
        return all(
            not isinstance(each, RegisteredNode) or each.type.is_mapping for each in (first, node)
        )
    if first.type.only_framework or (first.type.is_mapping and first.keys != node.keys):
        return True
    return first.type is node.type and is_equal(first.static, node.static)


def has_same_other_data(batch: Structure, out: Structure) -> bool:
    """Whether `out` already has the attributes and static fields that the batch would have."""
    nodes = [node for node, _, _ in batch.nodes]
    if any(node.has_attributes for node in nodes):
        return False
    own = [node.first.static for node in nodes if node.is_model]
    held = [node.static for node, _, _ in out.nodes if _is_model(node)]
    return len(own) != len(held) or all(map(is_equal, own, held))


def is_equal(a: Any, b: Any) -> bool:
    with tolerating(Exception):  # a value may refuse to be compared, as an array does
        return a is b or bool(a == b)
    return False


def _open(x: Any, is_root: bool = False) -> Node | None:
    if type(x) is range:
        return Node(x, range(len(x)), list(x))
    if pytrees.is_lazy_stack(x):  # whose registered children are its members, and not its entries
        return open_node(x.contiguous(), is_root)
    return open_node(x, is_root)


def open_first(x: Any, is_root: bool, target: None) -> BatchNode | None:
    node = _open(x, is_root)
    return BatchNode(node) if node else None


def align(first: BatchNode | None, keys: tuple[Any, ...] | None, x: Any) -> Sequence[Any]:
    """The children of a later item's node, in the first's order. A plain one gives `keys`."""
    if first and type(x) is type(first.source) and isinstance(x, tuple) and first.is_bare_record:
        return x
    if (node := _open(x)) is None:
        raise unlike_leaves(x, "a container")
    if first:
        first.add(node)
        if _is_model(node) and len(node.children) == len(first.children):
            return node.children  # the static parts are equal, and so then are the keys
        keys = first.keys
    assert keys is not None
    if node.keys == keys:
        return node.children
    children, expected = dict(zip(node.keys, node.children, strict=True)), set(keys)
    if children.keys() == expected:
        return [children[key] for key in keys]
    if isinstance(x, list | range) and keys == tuple(range(len(keys))):
        problem = f"the list has {len(x)} entries, and that of item 0 has {len(keys)}"
        raise refusal(
            "structure",
            problem,
            "pad=0  # or add this path to its dict; only lists of numbers are padded",
        )
    problems = [
        f"{lead} {some_of(odd)}, which item 0 {verb}"
        for lead, odd, verb in (
            ("it lacks", [key for key in keys if key not in children], "has"),
            ("it has", [key for key in children if key not in expected], "lacks"),
        )
        if odd
    ]
    raise _unlike(", and ".join(problems))


def kind_of_leaf(x: Any) -> str:
    if is_plain_number(x):
        return "a number"
    if _open(x) is not None:
        return "a container"
    return "a tensor" if is_tensor(x) or is_array(x) else "neither a tensor nor a number"


def unlike_shapes(shape: Shape, first: Shape) -> ConversionError:
    if len(shape) != len(first):
        message = f"the shape is {shape}, of rank {len(shape)}, and item 0 has rank {len(first)}"
        return refusal("shape", message, "give every item the same number of axes")
    message = f"the shape is {shape}, and that of item 0 is {first}"
    return refusal("shape", message, "pad=0  # or crop the items to one shape")


def no_items() -> ConversionError:
    return refusal("no-items", "there are no items to stack", "pass at least one")


def unlike_leaves(x: Any, first: object) -> ConversionError:
    """`first` says what item 0 has in the place of `x`. The core passes True for numbers."""
    expected = first if isinstance(first, str) else "a tensor or a number"
    return _unlike(
        f"the {type_name(type(x))} is {kind_of_leaf(x)}, and item 0 has {expected} there"
    )


def _unlike(problem: str) -> ConversionError:
    return refusal("structure", problem, "give every item the same structure")
