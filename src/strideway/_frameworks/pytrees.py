"""The pytree registries of JAX and PyTorch, in which libraries enter their own containers.

A registry is asked only if the program has imported it, and its answers are not cached, since a
class can be registered at any time.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._process.signals import tolerating


class Flattened(NamedTuple):
    """One level of a registered node."""

    framework: str
    keys: tuple[Any, ...]  # positions, where the registry has no names
    children: list[Any]
    static: Any  # all that `unflatten` is given, apart from the children
    unflatten: Callable[[Sequence[Any]], Any]


def flattener_of(x: Any) -> Callable[[Any], Flattened] | None:
    all_leaves = getattr(sys.modules.get("jax.tree_util"), "all_leaves", None)
    if all_leaves and not all_leaves([x]):
        return _flatten_by_jax
    if type(x) in getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ()):
        return _flatten_by_torch
    return None


def _flatten_by_jax(x: Any) -> Flattened:
    flatten = sys.modules["jax.tree_util"].tree_flatten_with_path
    pairs, structure = flatten(x, is_leaf=lambda each: each is not x)
    keys = tuple([_plain_key(path[0]) for path, _ in pairs])
    children = [child for _, child in pairs]
    return Flattened("jax", keys, children, structure.node_data()[1], structure.unflatten)


def _flatten_by_torch(x: Any) -> Flattened:
    entry = sys.modules["torch.utils._pytree"].SUPPORTED_NODES[type(x)]

    def flattened(keys: Any, children: Any, context: Any) -> Flattened:
        def unflatten(new: Sequence[Any]) -> Any:
            return entry.unflatten_fn(list(new), context)

        return Flattened("torch", tuple(keys), list(children), context, unflatten)

    if entry.flatten_with_keys_fn:
        with tolerating(NotImplementedError):
            pairs, context = entry.flatten_with_keys_fn(x)
            keys = [_plain_key(key) for key, _ in pairs]
            return flattened(keys, [child for _, child in pairs], context)
    children, context = entry.flatten_fn(x)
    children = list(children)
    return flattened(range(len(children)), children, context)


def _plain_key(key: Any) -> Any:
    for field in ("key", "name", "idx"):
        if hasattr(key, field):
            return getattr(key, field)
    return key


def only_framework_of(cls: type) -> str | None:
    """A TensorDict's `unflatten` takes any values, and gives an object that fails when used."""
    return "torch" if hasattr(cls, "batch_size") and hasattr(cls, "to_tensordict") else None


def is_payload(cls: type) -> bool:
    """How a TensorDict holds what is no tensor. It looks like an empty container."""
    return getattr(cls, "_is_non_tensor", None) is True
