"""Lets C remember what Python worked out about a tensor, for others that answer alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from .._core import Memo

# The name of an attribute, a data descriptor, or a function of the tensor. In a tuple of those,
# each is put to the answer before it.
Getter: TypeAlias = object

_Value = TypeVar("_Value")


def memoise(compute: Callable[[Any], _Value | Memo[_Value]], *getters: Getter) -> Memo[_Value]:
    """`compute(x)` may depend on nothing but what the getters give, and must not keep `x`.

    It may return another memo, if only some tensors need a further getter.
    """
    first, *rest = getters
    return Memo(first, (lambda x: memoise(compute, *rest)) if rest else compute)


def memoise_by(
    compute: Callable[[Any], _Value],
    getters_for: Callable[[Any], Sequence[Getter] | None],
    x: Any,
    answered: int = 0,
) -> _Value | Memo[_Value]:
    """For tensors of the type of `x`. Each getter may depend on what those before it gave.

    With None for the getters, nothing is remembered.
    """
    getters = getters_for(x)
    if getters is None:
        return Memo(None, compute)
    if answered >= len(getters):
        return compute(x)
    further = partial(memoise_by, compute, getters_for, answered=answered + 1)
    return Memo(getters[answered], further)
