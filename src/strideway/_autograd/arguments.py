"""Splits a wrapped function's arguments into a `Call` and the tensors that cross."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from .._core import convert
from .._errors import Reason, refusal
from .._inspect.explain import explain
from .._tree import (
    Structure,
    flatten,
    is_array,
    is_tensor,
    open_node,
    warn_unconverted,
    why_left_behind,
)
from .._tree.kinds import Kind, kind_of
from .._tree.left_behind import beside_the_children, has_numbers, not_numbers
from .._tree.nodes import HAS_EXTRAS
from .._tree.search import find_tensor
from . import clones
from .calls import Call, Expected, Inner
from .constants import Constant
from .node_defs import acts_as_tensor
from .specs import Spec, spec_of
from .templates import NATIVE, TENSOR, Branch, Placeholder, fold, has_tensors, template_of

DIFFERENTIATING = ("torch", "jax")


def is_numeric_array(x: Any) -> bool:
    """A NumPy scalar is a number here, as in `axis=np.int64(1)`."""
    if isinstance(x, np.generic) or not (is_tensor(x) or is_array(x)):
        return False
    # Where the dtype's name does not tell, an attempt to read the tensor does.
    return has_numbers(x) or (is_tensor(x) and not explain([x], "strideway").skipped)  # type: ignore[union-attr]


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
        self.left_behind: dict[str, Reason] = {}

    def template_of_arguments(self, arguments: Any) -> Branch:
        leaves, structure = flatten(arguments)
        template = fold(leaves, structure, self._take_argument)
        self._note_left_behind(leaves, structure)
        return template

    def _take_argument(self, x: Any) -> Placeholder | None:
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

    def _note_left_behind(self, leaves: list[Any], structure: Structure) -> None:
        for index, x in enumerate(leaves):
            is_taken = isinstance(x, (self._outer_type, *self._inner.tensor_types))
            if not is_taken and not is_numeric_array(x) and (reason := self._why_left_behind(x)):
                self.left_behind[structure.paths[index]] = reason
        for index, (node, *_) in enumerate(structure.nodes):
            if node.flags & HAS_EXTRAS and self._hides_tensors(node.extras()):
                self.left_behind[structure.path_of_node(index)] = beside_the_children(node.source)

    def _why_left_behind(self, x: Any) -> Reason | None:
        if Constant(x).is_stable:
            return None
        if (is_tensor(x) or is_array(x)) and not has_numbers(x):
            return not_numbers(x)
        if kind_of(type(x)) is Kind.SPARSE:  # type: ignore[arg-type]
            held = find_tensor(getattr(x, "__dict__", None))
            return None if isinstance(held, self._inner.tensor_types) else why_left_behind(x)
        return why_left_behind(x) if self._hides_tensors(x) else None

    def _hides_tensors(self, x: Any) -> bool:
        """The inner framework's own, and NumPy's, need no conversion and get no gradient."""
        usable = (np.ndarray, np.generic, *self._inner.tensor_types)
        return find_tensor(x, lambda cls: not issubclass(cls, usable)) is not None


def begin(
    inner: Inner, outer_type: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Call, list[Any]]:
    expected = None if inner.out_like is None else _expected(inner.out_like, args, kwargs)
    for x in args:
        if not isinstance(x, outer_type):
            break
    else:
        if not kwargs and inner.model is None:
            call = Call(inner, _only_tensors(len(args)), (), expected)
            call.has_only_tensors = True
            return call, list(args)

    found = _Leaves(inner, outer_type)
    given = tuple(map(_unwrapped, args)), {name: _unwrapped(x) for name, x in kwargs.items()}
    parts: list[Any] = [found.template_of_arguments(part) for part in given]
    warn_unconverted(found.left_behind)
    if inner.model is not None:
        model = template_of(inner.model, found.take_weight)
        if inner.traces or has_tensors(model):
            parts.append(model)
    return Call(inner, _tuple_of(*parts), found.native, expected), found.tensors


@lru_cache(maxsize=64)
def _only_tensors(count: int) -> Branch:
    return _tuple_of(_tuple_of(*[TENSOR] * count), Branch(dict, (), ()))


def _tuple_of(*parts: Any) -> Branch:
    return Branch(tuple, tuple(range(len(parts))), parts)


def refresh_model(call: Call) -> None:
    """Gives a call that a compiled graph has kept the model's present leaves."""
    assert isinstance(call.arguments, Branch)
    found = _Leaves(call.inner, ())
    model = template_of(call.inner.model, found.take_weight)
    call.arguments = _tuple_of(*call.arguments.children[:2], model)
    call.native = found.native


def _expected(out_like: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Expected:
    specs: list[Spec] = []

    def take(node: Any) -> Placeholder | None:
        if hasattr(node, "shape") and hasattr(node, "dtype"):
            shape, dtype = spec_of(node)
            specs.append(Spec(tuple(map(int, shape)), dtype))
            return TENSOR
        return None

    template = template_of(out_like(*args, **kwargs) if callable(out_like) else out_like, take)
    if not specs:
        message = "out_like has no leaf with a shape and a dtype"
        raise refusal("out-like", message, "use example tensors, or jax.ShapeDtypeStruct")
    return Expected(template, tuple(specs))
