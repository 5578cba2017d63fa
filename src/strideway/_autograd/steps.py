"""What an outer framework may ask of a call: a chain of transformations, as plain data.

Each step turns a function from a flat list of tensors to a flat list into another such function.
So the derivative of a wrapped call is again a wrapped call, and can be batched or differentiated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .specs import Spec

Indices = tuple[int, ...]


class Batch(NamedTuple):
    """Maps over the first axis of the `mapped` inputs. Every output gains that axis."""

    mapped: tuple[bool, ...]
    size: int

    def row(self, inputs: Sequence[Any], index: int) -> list[Any]:
        pairs = zip(inputs, self.mapped, strict=True)
        return [x[index, ...] if mapped else x for x, mapped in pairs]


class Record(NamedTuple):
    """Prepares for a derivative by the inputs `wrt`. One more output, the replay state, says how
    the run went: the state of the random generator, and which graph was kept."""

    wrt: Indices
    may_draw: bool  # false where the outer framework might repeat this run behind our back


class Derivative(NamedTuple):
    """The derivative of the outputs `of` by the inputs `wrt`, applied to seeds.

    Its inputs are the function's `arity` inputs, then the seeds: tangents in forward mode, and
    otherwise cotangents. If it is `checked`, the outputs `of` the first run follow, and then that
    run's replay state if it has one. Running the function again must reproduce those outputs.
    """

    is_forward: bool
    arity: int
    wrt: Indices
    of: Indices
    checked: bool

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The function's inputs, the seeds, and the record of the first run."""
        end = self.arity + len(self.wrt if self.is_forward else self.of)
        return list(inputs[: self.arity]), list(inputs[self.arity : end]), list(inputs[end:])


Step = Batch | Record | Derivative
Steps = tuple[Step, ...]  # the last is the outermost


def derivatives(steps: Steps) -> list[Derivative]:
    return [step for step in steps if type(step) is Derivative]


def replaced(items: Sequence[Any], places: Indices, new: Sequence[Any]) -> list[Any]:
    result = list(items)
    for index, place in enumerate(places):
        result[place] = new[index]
    return result


def result_specs(
    steps: Steps, inputs: list[Spec], plain: Any, replay_state: Spec | None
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
        results = result_specs(before, one, plain, replay_state)
        return [Spec((step.size, *shape), dtype) for shape, dtype in results]
    if isinstance(step, Record):
        assert replay_state is not None
        return [*result_specs(before, inputs, plain, replay_state), replay_state]
    primals, _, record = step.split(inputs)
    if not step.is_forward:
        return [primals[index] for index in step.wrt]
    if step.checked:
        return record[: len(step.of)]
    results = result_specs(before, primals, plain, replay_state)
    return [results[index] for index in step.of]
