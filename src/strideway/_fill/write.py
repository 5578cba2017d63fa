"""One planned write, and the host engine's work on a list of them."""

from __future__ import annotations

from typing import NamedTuple

from .. import _core
from .._core import Tensor
from .._errors import ConversionError
from .._model.facts import Mark
from .._model.views import StridedView
from .._plan.paths import shortened
from .._plan.planner import Decision


class Write(NamedTuple):
    """The core reads the first three fields by position. The Tensors keep their marks."""

    destination: Tensor
    source: Tensor | tuple[Tensor, ...]  # a tuple has one for each row, all of one decision
    decision: Decision
    path: str
    item: int | None = None  # of a stack, if the write is for one item alone
    is_packed: bool = False  # the source holds one Python number of each item
    classes: tuple[type, ...] = ()  # of the caller's objects, whose frameworks can work on a GPU
    is_private: bool = False  # nobody else has the source, so it cannot change

    @property
    def only_source(self) -> Tensor:
        assert isinstance(self.source, Tensor)
        return self.source

    def by_item(self) -> list[Write]:
        """The same work, with one source and one item to a write."""
        sources = rows_of(self.only_source) if self.is_packed else self.source
        if isinstance(sources, Tensor):
            return [self]
        rows = zip(rows_of(self.destination), sources, strict=True)
        return [
            Write(*row, self.decision, self.path, item, classes=self.classes)
            for item, row in enumerate(rows)
        ]


def view_of(tensor: Tensor) -> StridedView:
    return StridedView.of(tensor, Mark(_core.marks_of(tensor)))


def rows_of(tensor: Tensor) -> tuple[Tensor, ...]:
    view = view_of(tensor)
    first, step = view._replace(shape=view.shape[1:], strides=view.strides[1:]), view.strides[0]
    rows = (first._replace(address=view.address + i * step) for i in range(view.shape[0]))
    return tuple(row.tensor(marked=True) for row in rows)


def located(error: ConversionError, path: str, item: int | None = None) -> ConversionError:
    """Puts the item and the path in front of the message."""
    places = [] if item is None else [f"in item {item}"]
    if path:
        places.append(f"at {shortened(path)!r}")
    if places:
        error.args = (f"{', '.join(places)}: {error}",)
    return error


def run(writes: list[Write], *, only_checks: bool = False) -> None:
    """One job for the engine. If a value does not fit, any part may have been written."""
    overflow = _core.run_writes(writes, only_checks)
    if overflow is None:
        return
    error, index, row = overflow
    write = writes[index]
    if write.is_packed:
        run(write.by_item(), only_checks=True)  # which raises, and knows the item
    try:
        raise located(error, write.path, row if isinstance(write.source, tuple) else write.item)
    finally:
        del error, overflow  # or this frame and the traceback would keep the tensors alive


def staged(write: Write) -> Write:
    """Reads the source now, into new row-major memory of the destination's dtype."""
    memory = _core.allocate(write.destination.shape, write.decision.dtype.number, 64)
    run([write._replace(destination=memory)])
    return write._replace(source=memory, is_packed=False)
