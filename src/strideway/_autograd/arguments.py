"""Splits a wrapped function's arguments into a `Call` and the tensors that cross."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._convert import trees
from .._convert.trees import (
    is_array,
    is_tensor,
    open_node,
    path_name,
    warn_unconverted,
    why_left_behind,
)
from .._convert.trees.kinds import Kind, kind_of
from .._convert.trees.left_behind import beside_the_children, has_numbers, not_numbers
from .._convert.trees.nodes import RegisteredNode
from .._convert.trees.search import find_tensor
from .._core import convert
from .._errors import Reason, refusal
from . import clones
from .calls import Call, Expected, Inner, only_tensors
from .constants import Constant
from .node_defs import acts_as_tensor
from .specs import Spec, spec_of
from .structure import (
    NATIVE,
    TENSOR,
    Branch,
    Opened,
    Placeholder,
    Structure,
    flatten,
    has_tensors,
    nodes,
)

DIFFERENTIATING = ("torch", "jax")


def is_numeric_array(x: Any) -> bool:
    """A NumPy scalar is a number here, as in `axis=np.int64(1)`."""
    if isinstance(x, np.generic) or not (is_tensor(x) or is_array(x)):
        return False
    # Where the dtype's name does not tell, an attempt to read the tensor does.
    return has_numbers(x) or (is_tensor(x) and bool(trees.flatten([x]).leaves))


def _unwrapped(x: Any) -> Any:
    """A wrapper such as `nnx.Param` is a tensor when it is an argument by itself."""
    node = open_node(x) if is_tensor(x) or is_array(x) else None
    return node.children[0] if node and acts_as_tensor(node) else x


class _Leaves:
    """Sorts the tensors of a call into those that cross and the inner framework's own."""

    def __init__(self, inner: Inner, outer_type: Any) -> None:
        self._inner, self._outer_type = inner, outer_type
        self.tensors: list[Any] = []
        self.native: list[Any] = []

    def take_argument(self, x: Any) -> Placeholder | None:
        if placeholder := self._take(x):
            return placeholder
        if not is_numeric_array(x):
            return None
        if self._inner.outer in DIFFERENTIATING:
            # A copy, since the outer framework would not notice a write before the backward pass.
            x = convert(x, self._inner.outer, copy=True)
        self.tensors.append(x)
        return TENSOR

    def take_weight(self, x: Any) -> Placeholder | None:
        """The function's own NumPy arrays stay as it knows them."""
        if self._inner.traces and type(x) is np.ndarray and has_numbers(x):
            self.native.append(x.copy())  # for the backward pass
            clones.record(clones.CONSTANT, x.nbytes)
            return NATIVE
        return self._take(x)

    def _take(self, x: Any) -> Placeholder | None:
        if isinstance(x, self._outer_type):
            self.tensors.append(x)
            return TENSOR
        if isinstance(x, self._inner.tensor_types):
            self.native.append(x)
            return NATIVE
        return None


def begin(
    inner: Inner, outer_type: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Call, list[Any]]:
    expected = None if inner.out_like is None else _expected(inner.out_like, args, kwargs)
    for x in args:
        if not isinstance(x, outer_type):
            break
    else:
        if not kwargs and inner.model is None:
            return Call(inner, only_tensors(len(args)), (), expected), list(args)

    found, opened = _Leaves(inner, outer_type), Opened()
    given = tuple(map(_unwrapped, args)), {name: _unwrapped(x) for name, x in kwargs.items()}
    parts = [flatten(part, found.take_argument, opened) for part in given]
    warn_unconverted(_left_behind(inner, parts, opened))
    if inner.model is not None:
        model = flatten(inner.model, found.take_weight)
        if inner.traces or has_tensors(model):
            parts.append(model)
    return Call(inner, Branch(tuple, None, tuple(parts)), found.native, expected), found.tensors


def refresh_model(call: Call) -> None:
    """Gives a call that a compiled graph has kept the model's present leaves."""
    assert isinstance(call.arguments, Branch)
    found = _Leaves(call.inner, ())
    model = flatten(call.inner.model, found.take_weight)
    call.arguments = Branch(tuple, None, (*call.arguments.children[:2], model))
    call.native = found.native


def _left_behind(inner: Inner, parts: list[Structure], opened: Opened) -> dict[str, Reason]:
    """The inner framework's own tensors, and NumPy's, need no conversion and get no gradient."""

    def hides_tensors(x: Any) -> bool:
        usable = (np.ndarray, np.generic, *inner.tensor_types)
        return find_tensor(x, lambda cls: not issubclass(cls, usable)) is not None

    skipped = {}
    for path, each in (pair for part in parts for pair in nodes(part)):
        reason = None
        if isinstance(each, Constant) and not each.is_stable:
            x = each.value
            if (is_tensor(x) or is_array(x)) and not has_numbers(x):
                reason = not_numbers(x)
            elif kind_of(type(x)) is Kind.SPARSE:  # type: ignore[arg-type]
                is_native = isinstance(
                    find_tensor(getattr(x, "__dict__", None)), inner.tensor_types
                )
                reason = None if is_native else why_left_behind(x)
            elif hides_tensors(x):
                reason = why_left_behind(x)
        elif isinstance(each, Branch) and (node := opened.get(id(each.kind))):
            extras = node.flattened.static if isinstance(node, RegisteredNode) else [*node.extras()]
            reason = beside_the_children(node.source) if extras and hides_tensors(extras) else None
        if reason:
            skipped[path_name(path)] = reason
    return skipped


def _expected(out_like: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Expected:
    specs: list[Spec] = []

    def take(node: Any) -> Placeholder | None:
        if hasattr(node, "shape") and hasattr(node, "dtype"):
            shape, dtype = spec_of(node)
            specs.append(Spec(tuple(map(int, shape)), dtype))
            return TENSOR
        return None

    structure = flatten(out_like(*args, **kwargs) if callable(out_like) else out_like, take)
    if not specs:
        message = "out_like has no leaf with a shape and a dtype"
        raise refusal("out-like", message, "use example tensors, or jax.ShapeDtypeStruct")
    return Expected(structure, tuple(specs))
