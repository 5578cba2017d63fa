"""Lets C remember what Python worked out about a tensor, for others that answer alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from .._core import Memo

# The name of an attribute, a data descriptor, or a function of the tensor. In a tuple of those,
# each is put to the answer before it.
Question: TypeAlias = object

_Value = TypeVar("_Value")


def memoise(compute: Callable[[Any], _Value | Memo[_Value]], *questions: Question) -> Memo[_Value]:
    """`compute(x)` may depend on nothing but the answers to the questions, and must not keep `x`.

    It may return another memo, if only some tensors need a further question.
    """
    first, *rest = questions
    return Memo(first, (lambda x: memoise(compute, *rest)) if rest else compute)


def memoise_by(
    compute: Callable[[Any], _Value],
    questions_for: Callable[[Any], Sequence[Question] | None],
    x: Any,
    answered: int = 0,
) -> _Value | Memo[_Value]:
    """For tensors of the type of `x`. Each question may depend on the answers before it.

    With None for the questions, nothing is remembered.
    """
    questions = questions_for(x)
    if questions is None:
        return Memo(None, compute)
    if answered >= len(questions):
        return compute(x)
    further = partial(memoise_by, compute, questions_for, answered=answered + 1)
    return Memo(questions[answered], further)
