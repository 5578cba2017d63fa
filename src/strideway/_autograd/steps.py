"""What an outer framework may ask of a call: a chain of transformations, as plain data.

Each step turns a function from a flat list of tensors to a flat list into another such function.
So the derivative of a wrapped call is again a wrapped call, and can be batched or differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .graphs import TOKEN
from .specs import Spec

Indices = tuple[int, ...]


class Batch(NamedTuple):
    """Maps over the first axis of the `mapped` inputs. Every output gains that axis."""

    mapped: tuple[bool, ...]
    size: int

    def row(self, inputs: Sequence[Any], index: int) -> list[Any]:
        pairs = zip(inputs, self.mapped, strict=True)
        return [x[index, ...] if mapped else x for x, mapped in pairs]


class Record:
    """Keeps the graph of the run, for derivatives by the inputs `wrt`.

    There is one more output, the graph's token. Each place in the caller's program has a `Record`
    of its own.
    """

    __slots__ = ("specs", "wrt")

    def __init__(self, wrt: Indices) -> None:
        self.wrt = wrt
        self.specs: list[Spec] = []  # of the other outputs, which saves forward mode a dry run


class Derivative(NamedTuple):
    """The derivative of the outputs `of` by the inputs `wrt`, applied to seeds.

    Its inputs are the function's `arity` inputs, then the seeds: tangents in forward mode, and
    otherwise cotangents. After those comes the token, if there is a `record`. If there is none the
    function runs again, and the first run's outputs `of` may follow, which it must reproduce.
    """

    is_forward: bool
    arity: int
    wrt: Indices
    of: Indices
    record: Record | None = None

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The function's inputs, the seeds, and what comes after them."""
        end = self.arity + len(self.wrt if self.is_forward else self.of)
        return list(inputs[: self.arity]), list(inputs[self.arity : end]), list(inputs[end:])


Step = Batch | Record | Derivative
Steps = tuple[Step, ...]  # the last is the outermost


def derivatives(steps: Steps) -> list[Derivative]:
    return [step for step in steps if type(step) is Derivative]


def last_derivative(steps: Steps) -> tuple[Derivative | None, Steps]:
    """That, and the steps around it. With a kept graph, those inside it have been taken."""
    for index in reversed(range(len(steps))):
        if isinstance(step := steps[index], Derivative):
            return step, steps[index + 1 :]
    return None, steps


def replaced(items: Sequence[Any], places: Indices, new: Sequence[Any]) -> list[Any]:
    result = list(items)
    for index, place in enumerate(places):
        result[place] = new[index]
    return result


def result_specs(
    steps: Steps, inputs: list[Spec], plain: Callable[[list[Spec]], Sequence[Spec]]
) -> list[Spec]:
    """`plain` gives the specs of the function itself from those of its inputs, where needed."""
    if not steps:
        return list(plain(inputs))
    before, step = steps[:-1], steps[-1]
    if isinstance(step, Batch):
        one = [
            Spec(shape[1:] if mapped else shape, dtype)
            for (shape, dtype), mapped in zip(inputs, step.mapped, strict=True)
        ]
        results = result_specs(before, one, plain)
        return [Spec((step.size, *shape), dtype) for shape, dtype in results]
    if isinstance(step, Record):
        return [*result_specs(before, inputs, plain), TOKEN]
    primals = inputs[: step.arity]
    if not step.is_forward:
        return [primals[index] for index in step.wrt]
    results = step.record.specs if step.record else result_specs(before, primals, plain)
    return [results[index] for index in step.of]
