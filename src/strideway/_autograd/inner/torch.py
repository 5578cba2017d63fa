"""PyTorch, inside JAX.

A forward pass that will be differentiated keeps its graph for the backward pass. Where that graph
is gone, as inside a scan, the function runs again on the same random numbers.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import combinations, count
from typing import Any, NamedTuple

import torch

from ..._core import convert
from ..._process.forks import fork_safe_lock
from ..._process.signals import reraise_interrupt
from ..calls import Call, Inner, Op
from ..host import on_host
from ..steps import Batch, Derivative, Record
from . import torch_random
from .torch_engine import vjp
from .torch_steps import Evaluation, conjugated, replay_state_index

# XLA runs independent callbacks side by side, and PyTorch has one random generator.
_LOCK = fork_safe_lock()
# The holder may itself be waiting for a callback. A run without the lock is checked like any other.
_LOCK_TIMEOUT_SECONDS = 10

_serials = count(1)


class _Graph(NamedTuple):
    serial: int
    leaves: dict[int, Any]
    results: list[Any]


def _borrowed(source: Any) -> Any:
    """For reading only, and only during this run."""
    return convert(source, "torch", writable=False)


@lru_cache(maxsize=1024)
def _zeros_without_memory(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


@contextmanager
def _buffers_restored() -> Iterator[None]:
    """Keeps made-up values out of running statistics, in whatever modules are called."""
    thread, saved = threading.get_ident(), {}

    def save(module: Any, _: Any) -> None:
        if threading.get_ident() == thread and module.training:
            for buffer in module.buffers(recurse=False):
                if id(buffer) not in saved and not torch.nn.parameter.is_lazy(buffer):
                    saved[id(buffer)] = buffer, buffer.clone()

    with torch.nn.modules.module.register_module_forward_pre_hook(save):
        try:
            yield
        finally:
            for buffer, values in saved.values():
                buffer.data.copy_(values)


class Torch(Inner):
    title = "PyTorch"
    tensor_types = (torch.Tensor,)
    replay_state = torch_random.REPLAY_STATE
    vectorises = True

    def run(self, op: Op, sources: Sequence[Any], *, in_callback: bool = False) -> list[Any]:
        if self.outer != "jax":  # no gradient can be asked for, and no memory is XLA's
            return [x.detach() for x in op.call.invoke([convert(x, "torch") for x in sources])]
        is_locked = _LOCK.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
        # A callback may run on any thread, so the caller's modes count for nothing.
        try:
            if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
                results = self._run(op, sources)
            else:
                with torch.inference_mode(False), torch.enable_grad():
                    results = self._run(op, sources)
        finally:
            if is_locked:
                _LOCK.release()
        return results if in_callback else [convert(x, "strideway", copy=True) for x in results]

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        with torch.random.fork_rng(devices=[]), _buffers_restored():
            return super().dry_run(call, dummies)

    def _run(self, op: Op, sources: Sequence[Any]) -> list[Any]:
        try:
            return self._evaluate(op, sources, may_vectorise=True)
        except RuntimeError as error:
            reraise_interrupt(error)
            # A batch may be vectorised without complaint, and then fail in its backward pass.
            steps = op.steps
            if not any(
                type(a) is Batch and type(b) is Derivative for a, b in combinations(steps, 2)
            ):
                raise
        return self._evaluate(op, sources, may_vectorise=False)

    def _evaluate(self, op: Op, sources: Sequence[Any], *, may_vectorise: bool) -> list[Any]:
        if op.cache is not None:
            step = op.steps[-1]
            if isinstance(step, Record):
                return self._record(op, step, sources)
            assert isinstance(step, Derivative)
            if (gradients := self._from_cached_graph(op, step, sources)) is not None:
                return gradients
        index = replay_state_index(op.steps)
        inputs = [on_host(x) if place == index else _borrowed(x) for place, x in enumerate(sources)]
        with torch.no_grad():
            return [x.detach() for x in Evaluation(op.call, may_vectorise).of(op.steps, inputs)]

    def _record(self, op: Op, step: Record, sources: Sequence[Any]) -> list[Any]:
        assert op.cache is not None
        op.cache.clear()  # first, so that two graphs are never alive
        inputs = [_borrowed(x) for x in sources]
        leaves = {index: inputs[index].requires_grad_() for index in step.wrt}
        start = torch_random.state()
        try:
            results = Evaluation(op.call, is_nested=True).of(op.steps[:-1], inputs)
        finally:
            # The function has copies. The graph needs its leaves, but not their borrowed memory.
            for leaf in leaves.values():
                leaf.data = _zeros_without_memory(leaf.shape, leaf.dtype, leaf.device)
        serial = next(_serials)
        op.cache.graph = _Graph(serial, leaves, results)
        return [
            *[x.detach() for x in results],
            torch_random.replay_state(serial, start, step.may_draw),
        ]

    def _from_cached_graph(
        self, op: Op, step: Derivative, sources: Sequence[Any]
    ) -> list[Any] | None:
        assert op.cache is not None
        graph, replay_state = op.cache.graph, on_host(sources[-1])
        if graph is None or graph.serial != torch_random.serial_of(replay_state):
            return None
        op.cache.clear()
        if step.is_forward:
            return None
        seeds = conjugated([convert(x, "torch", copy=True) for x in step.split(sources)[1]])
        results = [graph.results[index] for index in step.of]
        return conjugated(vjp(results, [graph.leaves[index] for index in step.wrt], seeds, False))


INNER = Torch
