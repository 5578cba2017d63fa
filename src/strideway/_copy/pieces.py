"""The host copies that the core's one call cannot make: from pieces, or into a target's memory."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._config import config
from .._model.devices import HOST, AnyStream, Device
from .._model.dtypes import DType
from .._model.facts import Access, Mark
from .._model.pieces import Piece, memory_of, pieces_of
from .._model.views import StridedView
from .._plan.planner import Decision


def copy(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> _core.Tensor:
    facts, pieces = decision.facts, pieces_of(source)
    assert pieces is not None
    if pieces.join:
        whole = _core.view(pieces.join())
        if not facts.moves and decision.dtype == facts.dtype:
            return whole
    else:
        alignment = max(config.cpu_align, decision.capabilities.alignment, decision.dtype.size)
        whole = _core.allocate(source.shape, decision.dtype.number, alignment)
        _fill(StridedView.of(whole), source, decision)
        if facts.result_device == HOST:
            return whole
    from .cuda import copies

    # Nobody else has the whole, so nobody will write to it.
    joined = facts._replace(
        dtype=StridedView.of(whole).dtype, marks=Mark.NONE, access=Access.IMMUTABLE, copy=None
    )
    return copies.copy(decision._replace(facts=joined), whole, device, stream)


def copy_into_target(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Any:
    """For a framework that can use only its own memory: it allocates, and the one copy fills."""
    target = decision.facts.target
    assert isinstance(target, Adapter)
    if decision.facts.device_type != HOST:
        source = _core.convert(source, "strideway", device="cpu")
        decision = decision._replace(facts=decision.facts._replace(marks=Mark.NONE))
    result = target.backend(HOST).empty(source.shape, decision.dtype)
    _fill(StridedView.of(_core.view(result)), source, decision)
    return result


def _fill(out: StridedView, source: _core.Tensor, decision: Decision) -> None:
    if not out.nbytes:
        return
    if not decision.facts.marks & Mark.IN_PIECES:
        _core.copy_into(out.tensor(), source, decision)
        return
    pieces = pieces_of(source)
    assert pieces is not None
    for piece in pieces.pieces:
        _place(piece, out.part(piece.start, piece.view.shape), decision)


def _scratch(like: StridedView, dtype: DType) -> StridedView:
    return StridedView.of(_core.allocate(like.shape, dtype.number, 16))


def _cast(view: StridedView, dtype: DType, decision: Decision) -> StridedView:
    cast = _scratch(view, dtype)
    _core.copy_into(cast.tensor(), view.tensor(marked=True), decision)
    return cast


def _place(piece: Piece, out: StridedView, decision: Decision) -> None:
    view = piece.view
    if piece.first_bit is not None:
        is_direct = view.is_row_major and out.is_row_major and out.dtype == view.dtype
        unpacked = out if is_direct else _scratch(view.span(), view.dtype)
        _core.unpack_bits(unpacked.tensor(), memory_of(piece), piece.first_bit)
        if is_direct:
            return
        view = view._replace(address=unpacked.address, base=unpacked.base)
    if out.is_row_major:
        _core.copy_into(out.tensor(), view.tensor(marked=True), decision)
        return
    # The engine writes only row-major memory, and NumPy's assignment checks no cast.
    if view.dtype != out.dtype:
        view = _cast(view, out.dtype, decision)
    _core.convert(out.tensor(), "numpy")[...] = _core.convert(view.tensor(), "numpy")
