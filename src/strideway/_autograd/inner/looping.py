"""Takes the step `Batch` by a loop, for a framework that has no `vmap`.

A loop in JAX, such as `lax.map`, would be compiled again on every call outside `jit`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ..._errors import refusal
from ..._fill import stack
from .. import clones, graphs
from ..calls import Inner, Op
from ..graphs import Graph
from ..specs import spec_of
from ..steps import Batch, Derivative, Record
from ..views import on_host, row_of


class _Rows(Graph):
    """The graph of a whole batch: one graph for each row."""

    def __init__(self, tokens: Any) -> None:
        self.rows, self._graphs = tokens, graphs.named_by(tokens)


class Looping(Inner):
    """It has at most one derivative, in reverse mode."""

    @abstractmethod
    def run_row(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool
    ) -> list[Any]:
        """As `run`, for an op of at most one step, which is no batch. The results are its own."""

    def add(self, total: Any, gradient: Any) -> None:
        raise NotImplementedError

    def run(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool = False
    ) -> list[Any]:
        self.check(op.steps)
        before, last = list(op.steps[:-1]), op.steps[-1] if op.steps else None

        def loop(steps: list[Any], batch: Batch, kept: list[Graph], summed: Any = ()) -> list[Any]:
            return self._loop(Op(op.call, tuple(steps)), batch, sources, kept, in_callback, summed)

        if isinstance(last, Batch):
            return loop(before, last, kept)
        if isinstance(last, Derivative):
            before = [step for step in before if isinstance(step, Batch)]
        if not before:
            op = Op(op.call, op.steps[-1:])
            return self.run_row(op, sources, kept, in_callback=in_callback)
        if not isinstance(batch := before[-1], Batch):  # one graph serves both records
            results = self.run(Op(op.call, tuple(before)), sources, kept, in_callback=in_callback)
            return [*results, results[-1]]
        if isinstance(last, Record):
            *results, tokens = loop([*before[:-1], last], batch, kept)
            return [*results, _Rows(on_host(tokens)).tokens(last, kept)]

        # The gradient of a batch is a batch of gradients, summed for the inputs that rows share.
        assert isinstance(last, Derivative)
        ((serial, _),) = graphs.read(on_host(sources[-1]))
        sources = [*sources[:-1], graphs.find(self.name, serial).rows]
        mapped = batch.mapped + (True,) * (len(sources) - last.arity)
        summed = [place for place, index in enumerate(last.wrt) if not mapped[index]]
        return loop([*before[:-1], last], Batch(mapped, batch.size), kept, summed)

    def _loop(
        self,
        op: Op,
        batch: Batch,
        sources: Sequence[Any],
        kept: list[Graph],
        in_callback: bool,
        summed: Sequence[int],
    ) -> list[Any]:
        columns: list[list[Any]] = []
        for row in range(batch.size):
            pairs = zip(sources, batch.mapped, strict=True)
            inputs = [row_of(x, row) if mapped else x for x, mapped in pairs]
            results = self.run(op, inputs, kept, in_callback=in_callback)
            columns = columns or [[] for _ in results]
            for place, (column, x) in enumerate(zip(columns, results, strict=True)):
                if column and spec_of(x) != spec_of(column[0]):
                    message = f"{self.name} returned different shapes or dtypes for different rows"
                    fix = "pad its results to one shape"
                    raise refusal("out-like", f"{message} of a vmap", fix)
                if column and place in summed:
                    self.add(column[0], x)
                else:
                    column.append(x)
        return [
            each[0] if place in summed else _stacked(each) for place, each in enumerate(columns)
        ]


def _stacked(rows: list[Any]) -> Any:
    stacked = stack(rows, "strideway")
    clones.record(clones.STACKED, stacked.nbytes)
    return stacked
