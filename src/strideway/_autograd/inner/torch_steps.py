"""Takes the steps of an op in PyTorch.

The reference is plain autograd in reverse mode, one row at a time, which works on any function.
`torch.vmap` is faster, and needs `torch.func` for the derivatives inside it. That "functional"
evaluation is tried first, and is given up when the function does anything that could tell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ..._core import convert
from ..._process.signals import reraise_interrupt
from ..calls import Call
from ..errors import not_repeatable, unsupported
from ..steps import Batch, Derivative, Record, Steps, derivatives, replaced
from ..torch_tensors import clone, stack, tensors_differ
from . import torch_forward, torch_random
from .torch_engine import differentiable, refuse_once_differentiable, vjp
from .torch_observer import NeedsAutograd, Observer, observer_works


def replay_state_index(steps: Steps) -> int | None:
    """Which input is the first run's replay state. It stays in NumPy, away from `torch.func`."""
    for step in derivatives(steps):
        if step.checked:
            return step.arity + len(step.wrt if step.is_forward else step.of) + len(step.of)
    return None


def conjugated(tensors: Sequence[Any]) -> list[Any]:
    """JAX's cotangents are the conjugates of PyTorch's."""
    return [x.conj() if x.is_complex() else x for x in tensors]


def _cotangents(seeds: Sequence[Any]) -> list[Any]:
    """Copies, which a hook may change or keep."""
    return [clone(seed) for seed in conjugated(seeds)]


class Evaluation(NamedTuple):
    call: Call
    may_vectorise: bool = True
    is_nested: bool = False  # the results will be differentiated
    is_in_batch: bool = False
    is_vectorised: bool = False  # inside torch.vmap, which lets nothing random through
    is_dual: bool = False  # inside PyTorch's own forward mode

    @property
    def is_functional(self) -> bool:
        return self.is_vectorised or self.is_dual

    def of(self, steps: Steps, inputs: Sequence[Any]) -> list[Any]:
        if not steps:
            return self._invoke(inputs)
        before, step = steps[:-1], steps[-1]
        if isinstance(step, Batch):
            return self._replace(is_in_batch=True)._batch(before, step, inputs)
        if isinstance(step, Record):
            return self._record(before, step, inputs)
        return self._derivative(before, step, inputs)

    def _invoke(self, inputs: Sequence[Any]) -> list[Any]:
        # PyTorch can neither refuse a write to JAX's memory, nor give up a tensor that is kept.
        inputs = [clone(x) for x in inputs]
        if not self.is_functional:
            return self.call.invoke(inputs)
        observer = Observer(
            allows_custom_backward=not (self.is_vectorised and self.is_nested),
            allows_no_grad=not self.is_dual,
        )
        return observer.run(partial(self.call.invoke, inputs))

    def _record(self, before: Steps, step: Record, inputs: Sequence[Any]) -> list[Any]:
        """No graph is kept here, but the function must see autograd as its second run will."""
        start = torch_random.state()
        with torch.enable_grad():
            if not self.is_functional:
                inputs = replaced(inputs, step.wrt, [differentiable(inputs[i]) for i in step.wrt])
            results = self.of(before, inputs)
        if not self.is_nested:
            results = [x.detach() for x in results]
        return [*results, convert(torch_random.replay_state(0, start, step.may_draw), "torch")]

    def _batch(self, before: Steps, step: Batch, inputs: Sequence[Any]) -> list[Any]:
        index, by_row = replay_state_index(before), self
        is_random = index is not None and torch_random.drew(inputs[index])
        if self.may_vectorise and not is_random and observer_works():
            try:
                return self._vectorise(before, step, inputs, index)
            except Exception as error:  # control flow, randomness and more; a true fault will recur
                reraise_interrupt(error)
                if self.is_vectorised:
                    raise
                by_row = self._replace(may_vectorise=not isinstance(error, NeedsAutograd))
        return stack([by_row.of(before, step.row(inputs, row)) for row in range(step.size)])

    def _vectorise(
        self, before: Steps, step: Batch, inputs: Sequence[Any], state_index: int | None
    ) -> list[Any]:
        places = tuple(i for i, mapped in enumerate(step.mapped) if mapped and i != state_index)
        inside = self._replace(is_vectorised=True)

        def one(*mapped: Any) -> list[Any]:
            return inside.of(before, replaced(inputs, places, mapped))

        return list(torch.vmap(one)(*[inputs[place] for place in places]))

    def _derivative(self, before: Steps, step: Derivative, inputs: Sequence[Any]) -> list[Any]:
        primals, seeds, first = step.split(inputs)
        replay_state = first.pop() if step.checked else None

        def run(inside: Evaluation, *varied: Any) -> list[Any]:
            with torch_random.replaying(replay_state), torch.enable_grad():
                results = inside.of(before, replaced(primals, step.wrt, varied))
            results = [results[index] for index in step.of]
            inside._check_repeated(results, first)
            return results

        varied = [primals[index] for index in step.wrt]
        return (self._forward if step.is_forward else self._reverse)(run, varied, seeds)

    def _reverse(self, run: Callable[..., Any], varied: list[Any], seeds: list[Any]) -> list[Any]:
        function = partial(run, self._replace(is_nested=True))
        if self.is_functional:
            return conjugated(torch.func.vjp(function, *varied)[1](_cotangents(seeds)))
        with torch.enable_grad():
            varied = [differentiable(x) for x in varied]
            results = function(*varied)
            if not self.is_nested:
                return conjugated(vjp(results, varied, _cotangents(seeds), False))
            seeds = [differentiable(x) for x in seeds]
            gradients = conjugated(vjp(results, varied, _cotangents(seeds), True))
        refuse_once_differentiable(self.call.inner.name, gradients)
        return gradients

    def _forward(self, run: Callable[..., Any], varied: list[Any], seeds: list[Any]) -> list[Any]:
        inside, name = self._replace(is_nested=True), self.call.inner.name
        if self.is_functional:
            return list(torch_forward.functional_jvp(partial(run, inside), varied, seeds))
        with torch.enable_grad():
            leaves = [differentiable(x) for x in varied]
            tangents = torch_forward.jvp(name, run(inside, *leaves), leaves, seeds, self.is_nested)
        if tangents is not None:
            return tangents if self.is_nested else [x.detach() for x in tangents]
        try:
            if not observer_works():
                raise NeedsAutograd
            # Tangents take the layout of their primals, which must not overlap themselves.
            function = partial(run, inside._replace(is_dual=True))
            return list(torch.func.jvp(function, (*map(clone, varied),), (*seeds,))[1])
        except (NeedsAutograd, RuntimeError) as error:
            reraise_interrupt(error)
            message = (
                f"{name} has no forward mode: its backward pass cannot be transposed, and "
                "PyTorch's own forward mode fails on it or would disagree with reverse mode"
            )
            raise unsupported(message, "use reverse mode, such as grad, vjp or jacrev") from error

    def _check_repeated(self, results: Sequence[Any], first: Sequence[Any]) -> None:
        for new, old in zip(results, first, strict=False):
            if new.shape != old.shape:
                raise not_repeatable(self.call.inner.name)
            same_kernels = old.is_cpu and not (self.is_functional or self.is_in_batch)
            wrong = tensors_differ(new, old, same_kernels=same_kernels)
            if self.is_vectorised:
                # No branch can see a value here. An index out of range sends the batch to the loop.
                torch.zeros(1).index_select(0, wrong.cpu().long().reshape(1))
            elif wrong:
                raise not_repeatable(self.call.inner.name)
