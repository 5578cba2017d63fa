"""Surrounds each run of a compiled JAX program that holds wrapped calls.

JAX queues a program and returns, so a call in it could see a later `module.eval()`. Nor does JAX
say when a program has ended, or which of its values live on. So the class that runs its programs
is patched, for those that hold a wrapped call. Such a run waits for its turn and for its own end,
and then frees the graphs whose tokens it does not return.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from inspect import signature
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src.dispatch import runtime_tokens
from jax._src.effects import Effect
from jax._src.interpreters.pxla import ExecuteReplicated

from ..._process.forks import fork_safe_lock
from .. import graphs
from ..calls import Op
from ..errors import unsupported
from ..graphs import Graph, may_be_tokens
from ..steps import Record, last_derivative

_T = TypeVar("_T")


class WrappedCall(Effect):  # type: ignore[misc]
    """JAX neither drops a call that has an effect, nor repeats it under `jax.checkpoint`."""


class _Turn(threading.local):
    """Calls take turns, since `functional_call` swaps a module's weights for the length of one.

    A program holds the lock throughout. Were it taken in each callback, a function that computes
    with JAX could be queued behind a program that waits for it. The callbacks, which XLA may run
    side by side on threads of its own, take turns by the lock of the next depth.
    """

    depth = 0

    @property
    def lock(self) -> Any:
        return _lock_at(self.depth)


@cache
def _lock_at(depth: int) -> Any:
    return fork_safe_lock()


turn = _Turn()
_lock_at(0)  # before two threads can race to make it


class Program:
    """The wrapped calls of one compiled program."""

    def __init__(self) -> None:
        self.takes_turns = False
        self.returns_tokens = False
        # Nothing can change under its calls, and each graph has one use. So it needs no patch.
        self.is_simple = False
        self._is_straight = True  # each call is made once, and has no state
        self._recorded: Counter[object] = Counter()
        self._differentiated: Counter[object] = Counter()
        self._waiting: set[Graph] = set()  # of a simple program
        self._run: _Run | None = None

    @staticmethod
    def holding(op: Op, module: Any, *, is_made_once: bool) -> Program:
        """That of a module which is being lowered."""
        if not (program := _program_among(module.keepalives)):
            module.add_keepalive(program := Program())
        step, around = last_derivative(op.steps)
        program.takes_turns |= op.call.inner.keeps_graphs
        program._is_straight &= is_made_once and not op.call.may_have_state
        program._recorded.update(each for each in around if isinstance(each, Record))
        program._differentiated.update([step.record] if step else [])
        return program

    def finish(self, outputs: list[Any]) -> None:
        """Once it is compiled, with these abstract outputs."""
        self.returns_tokens = any(may_be_tokens(x) for x in outputs if hasattr(x, "shape"))
        is_paired = self._recorded == self._differentiated == Counter(set(self._recorded))
        self.is_simple = self._is_straight and is_paired and not self.returns_tokens

    def call_back(self, op: Op, work: Callable[[list[Graph]], _T]) -> _T:
        """Does `work`, which takes a list for its graphs, on whichever thread XLA has chosen."""
        kept: list[Graph] = []
        if self.is_simple or not self.takes_turns:
            try:
                return work(kept)
            finally:
                for graph in tuple(self._waiting):
                    if graph.is_used:
                        self._waiting.discard(graph)
                self._waiting.update(kept)
        if (run := self._run) is None:
            message = f"Strideway cannot follow the compiled programs of JAX {jax.__version__}"
            raise unsupported(message, "upgrade Strideway, or use an earlier version of JAX")
        with run.lock:
            # A loop may be all of training, so a step's graph goes when the next step begins.
            for step in last_derivative(op.steps)[1]:
                is_wanted = self.returns_tokens or step in self._differentiated
                earlier = run.graphs.get(step, [])
                while earlier and (earlier[-1].is_used or not is_wanted):
                    earlier.pop()
            results = run.take_turn(partial(work, kept))
            for graph in kept:
                run.graphs.setdefault(graph.record, []).append(graph)
        return results

    def run(self, execute: Callable[..., list[Any]], arguments: Any, is_on_host: bool) -> list[Any]:
        with turn.lock if self.takes_turns else nullcontext():
            outer, self._run = self._run, (run := _Run())
            try:
                outputs = execute(*arguments)
                # On a GPU the callbacks only queue work. If they ran on this thread, they are over.
                if is_on_host or not run.is_inline:
                    for pending in (*runtime_tokens.output_runtime_tokens.values(), *outputs[:1]):
                        pending.block_until_ready()
                for x in filter(may_be_tokens, outputs) if self.returns_tokens else ():
                    shards = [graphs.named_by(np.asarray(s.data)) for s in x.addressable_shards]
                    graphs.tie([graph for each in shards for graph in each], x)
                return outputs
            finally:
                self._run = outer
                run.graphs.clear()
                runtime_tokens.clear()  # or a failure would fail every later program too


class _Run:
    def __init__(self) -> None:
        self._depth, self._thread = turn.depth + 1, threading.get_ident()
        self.lock = _lock_at(self._depth)
        self.graphs: dict[object, list[Graph]] = {}  # by their `Record`
        self.is_inline = False

    def take_turn(self, work: Callable[[], _T]) -> _T:
        self.is_inline |= threading.get_ident() == self._thread
        before = turn.depth
        try:
            turn.depth = self._depth
            return work()
        finally:
            turn.depth = before


def _program_among(keepalives: Any) -> Program | None:
    found = keepalives if isinstance(keepalives, list | tuple) else ()
    return next((each for each in found if isinstance(each, Program)), None)


class _Followed(ExecuteReplicated):  # type: ignore[misc]
    __slots__ = ()

    def __call__(self, *arguments: Any) -> Any:
        program = _program_among(self.keepalive)
        assert program is not None
        return program.run(super().__call__, arguments, self.backend.platform == "cpu")


_construct = ExecuteReplicated.__init__


def _construct_and_follow(self: Any, *args: Any, **kwargs: Any) -> None:
    _construct(self, *args, **kwargs)
    if program := _program_among(self.keepalive):
        program.finish(self.out_handler.out_avals)
        effects = signature(_construct).bind(self, *args, **kwargs).arguments["unordered_effects"]
        has_other_effects = not all(isinstance(each, WrappedCall) for each in effects)
        # Without any, JAX calls a program from C++, which takes a tenth of the time.
        self.has_unordered_effects = has_other_effects or not program.is_simple
        if not program.is_simple:
            self.__class__ = _Followed


ExecuteReplicated.__init__ = _construct_and_follow
