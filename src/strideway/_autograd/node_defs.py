"""A container without its children: enough to build it again, and to compare it with another.

One may stay in a cache for good, so it keeps no tensor alive.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

from .._convert import registry
from .._errors import refusal, summary_of, type_name
from .._process.signals import reraise_interrupt
from .._tree import CannotHold, Node, is_array, is_tensor, open_node, warn_unconverted
from .._tree.containers import rebuild_dataclass
from .._tree.left_behind import cannot_hold
from .._tree.nodes import MAY_WRAP, RegisteredNode
from .constants import Constant


def _frozen(value: Any, constants: list[Constant]) -> Any:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return tuple([_frozen(each, constants) for each in value])
    constants.append(Constant(value))
    return constants[-1]


class ContainerDef:
    """A mapping, a dataclass, a table, or a subclass of a built-in container."""

    __slots__ = ("_empty", "_key", "is_stable")

    def __init__(self, node: Node, children: tuple[Any, ...]) -> None:
        empty = node.rebuild([getattr(child, "value", None) for child in children])
        attributes = getattr(empty, "__dict__", {}).items()
        constants: list[Constant] = []
        extras = _frozen([each for each in attributes if each[0] not in node.keys], constants)
        self._empty, self._key = empty, (type(empty), extras)
        self.is_stable = all(each.is_stable for each in constants)

    def __call__(self, children: list[Any]) -> Any:
        node = open_node(self._empty)
        assert node is not None
        return node.rebuild(children)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ContainerDef) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _framework_of(x: Any) -> str | None:
    adapter = registry.adapter_of(type(x))
    return adapter.name if adapter else None


def acts_as_tensor(node: Node) -> bool:
    """As `nnx.Param` does. A model with a single weight does not."""
    return bool(node.flags & MAY_WRAP) and (is_tensor(node.source) or is_array(node.source))


class RegisteredDef:
    """A node of a pytree registry. As for `jax.jit`, its static data is compared by `==`."""

    __slots__ = (
        "_build",
        "_cls",
        "_empty",
        "_keys",
        "_only",
        "_source",
        "_static",
        "may_stay_itself",
    )
    is_stable = True

    def __init__(self, node: RegisteredNode, *, has_crossing_tensors: bool) -> None:
        source = node.source
        self._cls, self._only, is_record = (
            type(source),
            node.type.only_framework,
            node.type.is_record,
        )
        self._keys, self._static, self._build = node.keys, node.static, node.unflatten
        self.may_stay_itself = not (has_crossing_tensors or is_record or acts_as_tensor(node))
        self._empty = self._source = None
        if node.type.is_mapping:
            self._empty = {}
        elif is_record and all(key in source.__dataclass_fields__ for key in node.keys):
            self._empty = rebuild_dataclass(source, dict.fromkeys(node.keys))
        else:
            with suppress(TypeError):
                self._source = weakref.ref(source)

    @property
    def source(self) -> Any:
        """The object that was taken apart, or None if it has gone."""
        return self._source and self._source()

    def __call__(self, children: list[Any]) -> Any:
        try:
            return self._unflatten(children)
        except CannotHold as error:
            cause = error
        items = dict(zip(self._keys, children, strict=True))
        if self._empty is not None:
            return items if type(self._empty) is dict else rebuild_dataclass(self._empty, items)
        if (source := self.source) is None:
            message = f"a {type_name(self._cls)} cannot hold the converted tensors ({cause})"
            raise refusal("tree", message, "use a dict of its tensors instead")
        warn_unconverted({type_name(self._cls): cannot_hold(source, cause)})
        return source

    def _unflatten(self, children: list[Any]) -> Any:
        if framework := self._only:
            for child in children:
                if type(child) is dict or _framework_of(child) not in (None, framework):
                    raise CannotHold(f"it holds only {framework} tensors")
        try:
            new = self._build(children)
        except Exception as error:  # a library's own check may refuse in any way
            reraise_interrupt(error)
            raise CannotHold(summary_of(error)) from None
        node = open_node(new)
        for kept, given in zip(node.children if node else (), children, strict=False):
            if is_tensor(given) and _framework_of(kept) != _framework_of(given):
                raise CannotHold("it turns them into others")
        return new

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RegisteredDef) or self._cls is not other._cls:
            return False
        ours, theirs = self._static, other._static
        try:
            return ours is theirs or bool(ours == theirs)
        except (ValueError, RuntimeError) as error:  # there is an array in it
            reraise_interrupt(error)
            return False

    def __hash__(self) -> int:
        return hash(self._cls)
