"""The writes that have a CUDA tensor on either side. No other module of this package makes one."""

from __future__ import annotations

from collections.abc import Callable

from .._core import Target, Tensor
from .._errors import ConversionError, refusal
from .._model.devices import HOST, AnyStream
from .._model.views import Shape
from .._plan.planner import Decision
from .write import Write, located


def is_involved(write: Write) -> bool:
    source = write.source[0] if isinstance(write.source, tuple) else write.source
    return not write.destination.__dlpack_device__()[0] == source.__dlpack_device__()[0] == HOST


def new_batch(shape: Shape, first: Tensor, decision: Decision, target: Target) -> Tensor:
    """Row-major memory of `decision.dtype` for a stack whose first item is on a GPU."""
    raise _unsupported()


def staged(write: Write) -> Write:
    """As `write.staged`: the source is read now, into new row-major memory of the right dtype."""
    raise located(_unsupported(), write.path, write.item)


def prepare(writes: list[Write], stream: AnyStream | None) -> Callable[[], None]:
    """Raises if any of the writes would fail. Nothing is written until the result is called.

    The planner has accepted both sides of each, and no source overlaps a destination.
    """
    raise located(_unsupported(), writes[0].path, writes[0].item)


def _unsupported() -> ConversionError:
    message = "copy_into and stack take only tensors in host memory"
    return refusal("device", message, 'x = sw.convert(x, "numpy", device="cpu")')
