"""One level of a tree: a container's keys and children, and how to put new children in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._errors import summary_of
from ..._frameworks import pytrees
from ..._process.signals import reraise_interrupt
from .. import registry
from . import containers
from .kinds import Kind, is_tensor, kind_of
from .search import find_tensor

_NEVER_ASKED = (Kind.PLAIN, Kind.TENSOR, Kind.TABLE, Kind.BUILT_IN, Kind.PAYLOAD)

# A class, with the types of the children that it had and of those that it then took unchanged.
_held_before: set[tuple[type, tuple[type, ...], tuple[type, ...]]] = set()


class CannotHold(Exception):
    """A registered node does not take the children that it was given."""


class Node:
    """One that becomes a dict, as a table does. The other kinds of node derive from it."""

    __slots__ = ("children", "keys", "source")

    def __init__(self, source: Any, keys: Iterable[Any], children: Sequence[Any]) -> None:
        self.source, self.keys, self.children = source, tuple(keys), children

    @property
    def is_wrapper(self) -> bool:
        """Of one tensor. It adds nothing to a path."""
        return False

    @property
    def stays_itself(self) -> bool:
        """Whether it is returned as it is when none of its leaves change."""
        return False

    def rebuild(self, children: list[Any]) -> Any:
        return self._items(children)

    def extras(self) -> containers.Attributes:
        """What the rebuilt node takes over from the source, beside its children."""
        return ()

    def _items(self, children: list[Any]) -> containers.Items:
        return dict(zip(self.keys, children, strict=True))


class _SequenceNode(Node):
    __slots__ = ()

    def rebuild(self, children: list[Any]) -> Any:
        return containers.rebuild_sequence(self.source, children)

    def extras(self) -> containers.Attributes:
        return containers.kept_attributes(self.source)


class _MappingNode(Node):
    __slots__ = ()

    def rebuild(self, children: list[Any]) -> Any:
        items = self._items(children)
        if type(self.source) is dict or not isinstance(self.source, Mapping):
            return items
        return containers.rebuild_mapping(self.source, items)

    def extras(self) -> containers.Attributes:
        return containers.mapping_attributes(self.source)


class _DataclassNode(Node):
    __slots__ = ()

    def rebuild(self, children: list[Any]) -> Any:
        return containers.rebuild_dataclass(self.source, self._items(children))

    def extras(self) -> containers.Attributes:
        attributes = containers.kept_attributes(self.source)
        return [(name, value) for name, value in attributes if name not in self.keys]


class _OnDemand(Sequence[Any]):
    """A mapping's values, one at a time, since each may be read from a file."""

    def __init__(self, mapping: Any, keys: tuple[Any, ...]) -> None:
        self._mapping, self._keys = mapping, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, position: Any) -> Any:
        return self._mapping[self._keys[position]]


class RegisteredNode(Node):
    """Taken apart and rebuilt by the functions that its library gave to a pytree registry."""

    __slots__ = ("_flatten", "flattened", "is_mapping", "is_record")

    def __init__(self, source: Any, flatten: Any) -> None:
        flattened: pytrees.Flattened = flatten(source)
        self.flattened, self._flatten = flattened, flatten
        self.is_mapping = isinstance(source, Mapping)
        self.is_record = self.is_mapping or hasattr(type(source), "__dataclass_fields__")
        super().__init__(source, flattened.keys, flattened.children)
        if self.is_record and self.keys == tuple(range(len(self.keys))):
            self.keys = _keys_by_identity(self._entries(), self.children) or self.keys

    @property
    def is_wrapper(self) -> bool:
        return not self.is_record and len(self.children) == 1 and is_tensor(self.children[0])

    @property
    def stays_itself(self) -> bool:
        return not self.is_record

    def rebuild(self, children: list[Any]) -> Any:
        try:
            return self.unflatten(children)
        except CannotHold:
            entries = self._entries() if self.is_record else {}
            if not entries or not all(key in entries for key in self.keys):
                raise
        pairs = zip(self.keys, children, self.children, strict=True)
        entries.update({key: new for key, new, old in pairs if new is not old})
        return entries if self.is_mapping else containers.rebuild_dataclass(self.source, entries)

    def unflatten(self, children: list[Any]) -> Any:
        old_types, new_types = tuple(map(type, self.children)), tuple(map(type, children))
        case = type(self.source), old_types, new_types
        is_checked = old_types == new_types or case in _held_before
        try:
            if not is_checked:
                self._check_framework(children)
            new = self.flattened.unflatten(children)
            if not is_checked:
                _check_unchanged(self._flatten(new).children, children)
        except CannotHold:
            raise
        except Exception as error:  # a library's own check may refuse in any way
            reraise_interrupt(error)
            raise CannotHold(summary_of(error)) from None
        if not is_checked:
            if len(_held_before) >= 1024:
                _held_before.clear()
            _held_before.add(case)
        return new

    def _check_framework(self, children: list[Any]) -> None:
        framework = self.is_mapping and pytrees.only_framework_of(type(self.source))
        for new, old in zip(children, self.children, strict=True) if framework else ():
            adapter = registry.adapter_of(type(new))
            if type(new) is not type(old) and not (adapter and adapter.name == framework):
                raise CannotHold(f"it holds only {framework} tensors")

    def extras(self) -> containers.Attributes:
        if find_tensor(self.flattened.static) is None:
            return ()
        attributes = containers.kept_attributes(self.source) if self.is_record else ()
        named = [(name, value) for name, value in attributes if name not in self.keys]
        is_dataclass = self.is_record and not self.is_mapping
        return named if is_dataclass and named else [("", self.flattened.static)]

    def _entries(self) -> containers.Items:
        if self.is_mapping:
            return {key: self.source[key] for key in self.source.keys()}  # noqa: SIM118
        return containers.fields_of(self.source)


def _check_unchanged(held: list[Any], given: list[Any]) -> None:
    pairs = zip(held, given, strict=False)
    if len(held) != len(given) or any(type(a) is not type(b) and is_tensor(b) for a, b in pairs):
        raise CannotHold("it turns them into others")


def _keys_by_identity(entries: containers.Items, children: Sequence[Any]) -> tuple[Any, ...]:
    """The names of children that a registry only numbers; empty unless each has one."""
    names: dict[int, list[Any]] = {}
    for name, value in reversed(entries.items()):
        names.setdefault(id(value), []).append(name)
    keys = tuple([names[id(child)].pop() for child in children if names.get(id(child))])
    return keys if len(keys) == len(children) else ()


def open_node(x: Any, target: str | None = None) -> Node | None:
    """None for a leaf. `target` is the framework whose tensors the node will be given, if known."""
    cls: Any = type(x)
    kind = kind_of(cls)
    if kind not in _NEVER_ASKED and (flatten := pytrees.flattener_of(x)):
        if kind is Kind.MAPPING and target and pytrees.only_framework_of(cls) not in (None, target):
            keys = tuple(x.keys())
            return Node(x, keys, _OnDemand(x, keys))
        return RegisteredNode(x, flatten)
    if kind is Kind.TABLE:
        columns = dict(registry.find_columns(cls)(x))  # type: ignore[misc]
        return Node(x, columns, list(columns.values()))
    if kind is Kind.MAPPING:
        keys = tuple(x.keys())
        return _MappingNode(x, keys, _OnDemand(x, keys))
    if kind is Kind.BUILT_IN and isinstance(x, dict):
        items = dict(x.items())
        return _MappingNode(x, items, list(items.values()))
    if kind is Kind.BUILT_IN and containers.is_named_tuple(cls):
        return _SequenceNode(x, x._fields, list(x))
    if kind in (Kind.BUILT_IN, Kind.DATACLASS) and hasattr(cls, "__dataclass_fields__"):
        fields = containers.fields_of(x)
        return _DataclassNode(x, fields, list(fields.values()))
    if kind is Kind.BUILT_IN:
        children = list(x)
        return _SequenceNode(x, range(len(children)), children)
    return None


def is_tree(x: Any) -> bool:
    """Whether it is one when it is passed alone, as a wrapper that forwards a protocol is not."""
    kind = kind_of(type(x))  # type: ignore[arg-type]
    if kind in (Kind.TABLE, Kind.BUILT_IN, Kind.MAPPING, Kind.DATACLASS):
        return True
    return kind not in _NEVER_ASKED and not is_tensor(x) and bool(pytrees.flattener_of(x))
