"""One level of a tree: a container's keys and children, and how to put new children in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from .._adapter.adapter import Adapter
from .._convert import registry
from .._core import is_plain_data
from .._errors import summary_of
from .._frameworks import pytrees
from .._process.signals import reraise_interrupt
from . import containers
from .kinds import Kind, is_tensor, kind_of
from .search import find_tensor

# The bits of `Node.flags`, which flatten.c reads.
MAY_WRAP = 1  # if its one child is a leaf, it adds nothing to that leaf's path
STAYS_ITSELF = 2  # it is returned as it is when none of its leaves change
HAS_EXTRAS = 4  # it has tensors beside its children

_NEVER_REGISTERED = (Kind.PLAIN, Kind.TENSOR, Kind.TABLE, Kind.BUILT_IN, Kind.PAYLOAD)


class CannotHold(Exception):
    """A registered node does not take the children that it was given."""


class Node:
    """One that becomes a dict, as a table does. The other kinds of node derive from it."""

    __slots__ = ("_keys", "children", "flags", "source")

    def __init__(self, source: Any, keys: Iterable[Any], children: Sequence[Any]) -> None:
        self.source, self._keys, self.children = source, tuple(keys), children
        extras = self.extras()
        self.flags = HAS_EXTRAS if extras and find_tensor(extras) is not None else 0

    @property
    def keys(self) -> tuple[Any, ...]:
        return self._keys

    @property
    def stores_children(self) -> bool:
        """Whether the children are surely the container's own, and not made for the occasion."""
        return False

    def rebuild(self, children: list[Any]) -> Any:
        return self._items(children)

    def extras(self) -> containers.Items:
        """What the rebuilt node takes over from the source, beside its children."""
        return {}

    def _items(self, children: list[Any]) -> containers.Items:
        return dict(zip(self.keys, children, strict=True))


class _SequenceNode(Node):
    __slots__ = ()

    @property
    def stores_children(self) -> bool:
        return type(self.source).__iter__ in (list.__iter__, tuple.__iter__)

    def rebuild(self, children: list[Any]) -> Any:
        return containers.rebuild_sequence(self.source, children)

    def extras(self) -> containers.Items:
        return containers.sequence_attributes(self.source)


class _MappingNode(Node):
    __slots__ = ()

    @property
    def stores_children(self) -> bool:
        return type(self.source) in containers.STORING_MAPPINGS

    def rebuild(self, children: list[Any]) -> Any:
        items = self._items(children)
        if type(self.source) is dict or not isinstance(self.source, Mapping):
            return items
        return containers.rebuild_mapping(self.source, items)

    def extras(self) -> containers.Items:
        return containers.mapping_attributes(self.source)


class _DataclassNode(Node):
    __slots__ = ()

    def rebuild(self, children: list[Any]) -> Any:
        return containers.rebuild_dataclass(self.source, self._items(children))

    def extras(self) -> containers.Items:
        return containers.kept_attributes(self.source, beside=self.keys)


class _OnDemand(Sequence[Any]):
    """A mapping's values, one at a time, since each may be read from a file."""

    def __init__(self, mapping: Any, keys: tuple[Any, ...]) -> None:
        self._mapping, self._keys = mapping, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, position: Any) -> Any:
        return self._mapping[self._keys[position]]


class _RegisteredType:
    """What all the instances of a class in a pytree registry have in common."""

    def __init__(self, cls: type, pytree_registry: pytrees.Registry) -> None:
        self.registry, self.kind = pytree_registry, kind_of(cls)
        self.is_mapping = issubclass(cls, Mapping)
        self.is_record = self.is_mapping or hasattr(cls, "__dataclass_fields__")
        self.only_framework = pytrees.only_framework_of(cls)
        self.has_held: set[tuple[type, ...]] = set()  # the types of children that it took unchanged


# A class can be registered at any time, so only those that have been are remembered.
_registered: dict[type, _RegisteredType] = {}
registry.on_change.append(_registered.clear)


class RegisteredNode(Node):
    """Taken apart and rebuilt by the functions that its library gave to a pytree registry."""

    __slots__ = ("static", "type", "unflatten")

    def __init__(self, source: Any, registered: _RegisteredType) -> None:
        self.source, self.type, self._keys = source, registered, ()
        self.children, self.static, self.unflatten = registered.registry.flatten(source)
        flags = 0 if registered.is_record else STAYS_ITSELF | (len(self.children) == 1) * MAY_WRAP
        is_plain = is_plain_data(self.static) or find_tensor(self.static) is None
        self.flags = flags if is_plain else flags | HAS_EXTRAS

    @property
    def keys(self) -> tuple[Any, ...]:
        """They cost as much as the rest, and most conversions need none."""
        if not self._keys:
            keys = self.type.registry.keys(self.source)
            is_numbered = self.type.is_record and keys == tuple(range(len(keys)))
            self._keys = (is_numbered and _keys_by_identity(self._entries(), self.children)) or keys
        return self._keys

    def rebuild(self, children: list[Any]) -> Any:
        try:
            return self.holding(children)
        except CannotHold:
            entries = self._entries() if self.type.is_record else {}
            if not entries or not all(key in entries for key in self.keys):
                raise
        pairs = zip(self.keys, children, self.children, strict=True)
        entries.update({key: new for key, new, old in pairs if new is not old})
        if self.type.is_mapping:
            return entries
        return containers.rebuild_dataclass(self.source, entries)

    def holding(self, children: list[Any]) -> Any:
        """The node with other children, or CannotHold."""
        types = tuple(map(type, children))
        try:
            if types in self.type.has_held:
                return self.unflatten(children)
            self._check_framework(children)
            new = self.unflatten(children)
            if types != tuple(map(type, self.children)):
                _check_unchanged(self.type.registry.flatten(new)[0], children)
        except CannotHold:
            raise
        except Exception as error:  # a library's own check may refuse in any way
            reraise_interrupt(error)
            raise CannotHold(summary_of(error)) from None
        if len(self.type.has_held) < 256:
            self.type.has_held.add(types)
        return new

    def _check_framework(self, children: list[Any]) -> None:
        framework = self.type.is_mapping and self.type.only_framework
        for new, old in zip(children, self.children, strict=True) if framework else ():
            adapter = registry.adapter_of(type(new))
            fits = type(new) is type(old) or pytrees.is_payload(type(new))
            if not fits and not (adapter and adapter.name == framework):
                raise CannotHold(f"it holds only {framework} tensors")

    def extras(self) -> containers.Items:
        is_dataclass = self.type.is_record and not self.type.is_mapping
        named = containers.kept_attributes(self.source, self.keys) if is_dataclass else {}
        return named or {"": self.static}

    def _entries(self) -> containers.Items:
        if self.type.is_mapping:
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


def open_node(x: Any, is_root: bool = False, target: Adapter | None = None) -> Node | None:
    """None for a leaf. `target` is the framework whose tensors the node will be given, if known."""
    cls: Any = type(x)
    if (registered := _registered.get(cls)) is None:
        kind = kind_of(cls)
        if kind in _NEVER_REGISTERED or not (found := pytrees.registry_of(x)):
            return _open_unregistered(x, kind)
        if len(_registered) >= 1024:
            _registered.clear()
        registered = _registered[cls] = _RegisteredType(cls, found)
    if is_root and is_tensor(x):  # alone, a wrapper that forwards a protocol gives a tensor
        return None
    if registered.kind is Kind.SPARSE and not (target and target.name == registered.registry.name):
        return None
    if registered.is_mapping and target and registered.only_framework not in (None, target.name):
        keys = tuple(x.keys())
        return Node(x, keys, _OnDemand(x, keys))
    return RegisteredNode(x, registered)


def _open_unregistered(x: Any, kind: Kind) -> Node | None:
    cls: Any = type(x)
    if kind is Kind.BUILT_IN and isinstance(x, dict):
        items = dict(x.items())
        return _MappingNode(x, items, list(items.values()))
    if kind is Kind.BUILT_IN and _is_named_tuple(cls):
        return _SequenceNode(x, x._fields, list(x))
    if kind in (Kind.BUILT_IN, Kind.DATACLASS) and hasattr(cls, "__dataclass_fields__"):
        fields = containers.fields_of(x)
        return _DataclassNode(x, fields, list(fields.values()))
    if kind is Kind.BUILT_IN:
        children = list(x)
        return _SequenceNode(x, range(len(children)), children)
    if kind is Kind.MAPPING:
        keys = tuple(x.keys())
        values = _OnDemand(x, keys)
        is_stored = isinstance(getattr(x, "data", None), dict) and x.data.keys() == set(keys)
        return _MappingNode(x, keys, list(values) if is_stored else values)  # as a UserDict is
    if kind is Kind.TABLE:
        columns = dict(registry.find_columns(cls)(x))  # type: ignore[misc]
        return Node(x, columns, list(columns.values()))
    return None


_is_named_tuple = lru_cache(maxsize=1024)(containers.is_named_tuple)
