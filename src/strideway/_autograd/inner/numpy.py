"""NumPy, which has no gradients. The function sees read-only arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import convert
from ..calls import Call, Op
from ..errors import unsupported
from ..graphs import Graph
from ..steps import Steps, derivatives
from .aliasing import unaliased
from .looping import Looping


class NumPy(Looping):
    framework, title = "numpy", "NumPy"
    tensor_types = (np.ndarray,)
    result_types = (np.ndarray, np.generic)
    runs_on_gpu = False

    def check(self, steps: Steps) -> None:
        if derivatives(steps):
            cut = "x.detach()" if self.outer == "torch" else "jax.lax.stop_gradient(x)"
            message = f"{self.name} is written in NumPy, which has no gradients: it is forward only"
            raise unsupported(message, f"write it in a framework that has them, or pass it {cut}")

    def run_row(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool
    ) -> list[Any]:
        copy = in_callback or None
        inputs = [convert(x, "numpy", device="cpu", copy=copy, writable=False) for x in sources]
        return unaliased(op.call.invoke(inputs), _owns_memory)

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return super().dry_run(call, dummies)


def _owns_memory(x: Any) -> bool:
    return bool(x.flags.owndata and x.flags.writeable)


INNER = NumPy
