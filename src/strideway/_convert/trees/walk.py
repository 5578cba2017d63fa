"""Walks trees of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from ... import _core
from ..._adapter.protocols import speaks_a_protocol
from ..._errors import ConversionError, refusal
from .. import registry
from .containers import Container, container_of

MAX_DEPTH = 200
_CACHED_TYPES = 1024


class _Leaf(Enum):
    TENSOR = "by its type"
    INERT = "never a tensor"
    UNKNOWN = "an instance may have a protocol's attribute"


_TENSOR, _INERT = _Leaf.TENSOR, _Leaf.INERT
_roles: dict[type, Container | _Leaf] = {}


def _role_of(cls: type) -> Container | _Leaf:
    if (role := _roles.get(cls)) is not None:
        return role
    if issubclass(cls, str | bytes | type | Enum) or cls in (int, float, complex, bool, type(None)):
        role = _INERT
    elif registry.find_reader(cls):
        role = _TENSOR
    elif columns := registry.find_columns(cls):
        role = Container(columns, lambda _, items: items)
    else:
        role = container_of(cls) or _Leaf.UNKNOWN
    if len(_roles) >= _CACHED_TYPES:
        _roles.clear()
    _roles[cls] = role
    return role


registry.on_change.append(_roles.clear)


def is_tree(x: object) -> bool:
    return isinstance(_role_of(type(x)), Container)


def path_name(path: Sequence[Any]) -> str:
    """Spells a path as in `encoder.layers[0].weight`."""
    name = "".join(f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in path)
    return name.removeprefix(".")


class Walk:
    """Applies a function to each tensor in a tree. `path` leads to the one in hand."""

    __slots__ = ("_ancestors", "_rebuilds", "path")

    def __init__(self, *, rebuilds: bool) -> None:
        self.path: list[Any] = []
        self._ancestors: set[int] = set()
        self._rebuilds = rebuilds

    def over(self, tree: Any, function: Callable[[Any], Any]) -> Any:
        container = _role_of(type(tree))
        assert isinstance(container, Container)
        try:
            return self._visit(tree, container, function)
        except ConversionError as error:
            name = path_name(self.path)
            shown = name if len(name) <= 200 else f"{name[:100]}...{name[-100:]}"
            error.args = (f"at '{shown}': {error}",)
            raise

    def _visit(self, node: Any, container: Container, function: Callable[[Any], Any]) -> Any:
        path, identity = self.path, id(node)
        if identity in self._ancestors:
            raise refusal("tree", "the tree has a cycle: it contains itself", "break the cycle")
        if len(path) == MAX_DEPTH:
            raise refusal("tree", f"the tree's depth passes the limit of {MAX_DEPTH}", "flatten it")
        self._ancestors.add(identity)
        path.append(None)

        results = {}
        for key, value in container.items(node):
            path[-1] = key
            role = _roles.get(type(value)) or _role_of(type(value))
            if role is _TENSOR:
                value = function(value)
            elif isinstance(role, Container):
                value = self._visit(value, role, function)
            elif role is not _INERT and speaks_a_protocol(value):
                value = function(value)
            results[key] = value

        path.pop()
        self._ancestors.remove(identity)
        return container.rebuild(node, results) if self._rebuilds else None


def convert_tree(x: Any, batch: _core.Batch) -> Any:
    """Converts anything whose type does not show it to be a tensor."""
    if not is_tree(x):
        return batch.convert(x)
    batch.enter_tree()
    return Walk(rebuilds=True).over(x, batch.convert)
