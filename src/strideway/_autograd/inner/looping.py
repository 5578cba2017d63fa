"""Takes the step `Batch` by a loop, for a framework that has no `vmap`.

A loop in JAX, such as `lax.map`, would be compiled again on every call outside `jit`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import refusal
from .. import clones
from ..calls import Inner, Op
from ..host import on_host
from ..steps import Batch, Derivative


class Looping(Inner):
    """It has at most one derivative, in reverse mode."""

    @abstractmethod
    def run_row(self, op: Op, sources: Sequence[Any], *, in_callback: bool) -> list[Any]:
        """As `run`, for an op without a batch."""

    def run(self, op: Op, sources: Sequence[Any], *, in_callback: bool = False) -> list[Any]:
        self.check(op.steps)
        if not any(isinstance(step, Batch) for step in op.steps):
            return self.run_row(op, sources, in_callback=in_callback)
        *before, last = op.steps
        if isinstance(last, Batch):
            return self._loop(Op(op.call, tuple(before)), last, sources, in_callback)

        # The gradient of a batch is a batch of gradients, summed for the inputs that rows share.
        batch = before.pop()
        assert isinstance(last, Derivative) and isinstance(batch, Batch)
        mapped = batch.mapped + (True,) * (len(sources) - last.arity)
        summed = [place for place, index in enumerate(last.wrt) if not mapped[index]]
        row_op = Op(op.call, (*before, last))
        return self._loop(row_op, Batch(mapped, batch.size), sources, in_callback, summed)

    def _loop(
        self,
        op: Op,
        batch: Batch,
        sources: Sequence[Any],
        in_callback: bool,
        summed: Sequence[int] = (),
    ) -> list[Any]:
        arrays = [on_host(x) for x in sources]
        outputs: list[Any] = []
        for row in range(batch.size):
            answers = self.run(op, batch.row(arrays, row), in_callback=in_callback)
            results = [on_host(x) for x in answers]
            outputs = outputs or [
                np.zeros(x.shape if place in summed else (batch.size, *x.shape), x.dtype)
                for place, x in enumerate(results)
            ]
            for place, (output, x) in enumerate(zip(outputs, results, strict=True)):
                if place in summed:
                    output += x
                elif (x.shape, x.dtype) == (output.shape[1:], output.dtype):
                    output[row] = x
                else:
                    message = f"{self.name} returned different shapes or dtypes for different rows"
                    raise refusal(
                        "out-like", f"{message} of a vmap", "pad its results to one shape"
                    )
        for output in outputs:
            clones.record(clones.STACKED, output.nbytes)
        return outputs
