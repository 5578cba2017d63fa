"""The pytree registries of JAX and PyTorch, in which libraries enter their own containers.

A class can be in a registry only once that has been imported, so none is imported here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import is_not
from typing import Any, NamedTuple

from .._process.signals import tolerating

# One level of a node: its children, all else that it is made of, and what builds it from children.
Flattened = tuple[list[Any], Any, Callable[[Sequence[Any]], Any]]


class Registry(NamedTuple):
    name: str  # of the framework
    flatten: Callable[[Any], Flattened]
    keys: Callable[[Any], tuple[Any, ...]]  # positions, where the registry has no names


def registry_of(x: Any) -> Registry | None:
    tree_util: Any = sys.modules.get("jax.tree_util")
    if hasattr(tree_util, "all_leaves") and not tree_util.all_leaves([x]):
        flatten = partial(_flatten_by_jax, tree_util.tree_flatten)
        return Registry("jax", flatten, _keys_by_jax)
    if type(x) in getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ()):
        return Registry("torch", _flatten_by_torch, _keys_by_torch)
    return None


def _flatten_by_jax(flatten: Any, x: Any) -> Flattened:
    children, structure = flatten(x, partial(is_not, x))
    return children, structure.node_data()[1], structure.unflatten


def _keys_by_jax(x: Any) -> tuple[Any, ...]:
    pairs, _ = sys.modules["jax.tree_util"].tree_flatten_with_path(x, is_leaf=partial(is_not, x))
    return tuple([_plain_key(path[0]) for path, _ in pairs])


def _flatten_by_torch(x: Any) -> Flattened:
    entry = sys.modules["torch.utils._pytree"].SUPPORTED_NODES[type(x)]
    children, context = entry.flatten_fn(x)
    return list(children), context, partial(_unflatten_by_torch, entry.unflatten_fn, context)


def _unflatten_by_torch(unflatten: Any, context: Any, children: Sequence[Any]) -> Any:
    new = unflatten(list(children), context)
    if type(context) is dict and context.get("non_tensor_data"):  # a TensorDict took the old ones
        for key, child in zip(context["keys"], children, strict=True):
            if is_payload(type(child)):
                new.set(key, child)
    return new


def _keys_by_torch(x: Any) -> tuple[Any, ...]:
    entry = sys.modules["torch.utils._pytree"].SUPPORTED_NODES[type(x)]
    if entry.flatten_with_keys_fn:
        with tolerating(NotImplementedError):
            return tuple([_plain_key(key) for key, _ in entry.flatten_with_keys_fn(x)[0]])
    return tuple(range(len(list(entry.flatten_fn(x)[0]))))


def _plain_key(key: Any) -> Any:
    for field in ("key", "name", "idx"):
        if hasattr(key, field):
            return getattr(key, field)
    return key


def only_framework_of(cls: type) -> str | None:
    """A TensorDict's `unflatten` takes any values, and gives an object that fails when used."""
    return "torch" if hasattr(cls, "batch_size") and hasattr(cls, "to_tensordict") else None


def is_lazy_stack(x: Any) -> bool:
    cls = getattr(sys.modules.get("tensordict"), "LazyStackedTensorDict", ())
    return isinstance(x, cls) and not is_payload(type(x))


def is_payload(cls: type) -> bool:
    """How a TensorDict holds what is no tensor. It looks like an empty container."""
    return getattr(cls, "_is_non_tensor", None) is True


def batch_of_tensordicts(first: Any, count: int, entries: dict[Any, Any]) -> Any:
    """As `torch.stack` would give it. `first` is a TensorDict or a tensorclass."""
    torch, tensordict = sys.modules["torch"], sys.modules["tensordict"]
    values = {key: torch.stack(x) if type(x) is list else x for key, x in entries.items()}
    size = (count, *first.batch_size)
    if any(x.shape[: len(size)] != size for x in values.values()):  # they have been padded
        size = (count,)
    batch = tensordict.TensorDict(values, size)
    if any(first.names):
        batch.names = [None, *first.names][: len(size)]
    return (
        batch
        if hasattr(first, "keys") and not tensordict.is_tensorclass(first)
        else type(first).from_tensordict(batch)
    )
