"""Turns the planner's decisions into routes, which the C core caches and carries out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _core
from .._adapter import composites
from .._adapter.adapter import Adapter
from .._adapter.backend import Backend
from .._core import Step
from .._frameworks.strideway import ADAPTER
from .._model import dtypes
from .._model.devices import CUDA
from .._model.dtypes import DType
from .._model.facts import Access, Facts, Mark, Trait
from .._model.views import Shape, StridedView
from .._plan import planner, writes
from . import shards
from .options import for_one_leaf, place


def find_route(
    *, target: Adapter, dtype: int, access: int, marks: int, traits: int, **others: Any
) -> _core.Route:
    """The keywords are the fields of `Facts`, with numbers for its dtype and its enums."""
    facts = Facts(
        target=target,
        dtype=dtypes.ALL[dtype],
        access=Access(access),
        marks=Mark(marks),
        traits=Trait(traits),
        **others,
    )
    backend = target.backend(facts.result_device)
    return _route_of(planner.decide(facts, backend.capabilities(facts.setting)), backend)


def find_write_route(
    purpose: int, dtype: int, written: int, access: int, marks: int, device_type: int, traits: int
) -> _core.Route:
    """For one side of a write into memory that has the dtype `written`."""
    facts = Facts(
        None,
        ADAPTER,  # which takes any dtype and layout, as memory that exists does
        dtypes.ALL[dtype],
        Access(access),
        marks=Mark(marks),
        device_type=device_type,
        traits=Trait(traits),
        wanted=for_one_leaf(dtypes.ALL[written], None, True),
    )
    decision = writes.decide(_core.Purpose(purpose), facts, ADAPTER.capabilities(device_type))
    return _core.Route(decision, Step.REFUSE if decision.action == "refuse" else Step.COPY)


def _own_memory(
    empty: Callable[[Shape, DType], Any], dtype: DType, source: _core.Tensor, *_: object
) -> tuple[_core.Tensor, Any] | None:
    result = empty(source.shape, dtype)
    return None if result is None else (StridedView.of(_core.read_raw(result)).tensor(), result)


def _unpacked(alignment: int, source: _core.Tensor, *_: object) -> tuple[_core.Tensor, None]:
    return composites.unpack(source, alignment), None


def _memory_for(decision: planner.Decision, target: Backend) -> dict[str, Any]:
    """The route's fields that say where a copy goes, unless into host memory of our own."""
    facts = decision.facts
    if facts.result_device == CUDA:
        from .._cuda.memory import allocate_result

        return {"allocate": partial(allocate_result, decision)}
    own = {"allocate": partial(_own_memory, target.empty, decision.dtype)}
    if decision.capabilities.allocates:
        return own
    if Mark.STACKED in facts.marks and target.sends_batches:
        return {**own, "allocates_if": target.sends_batches}
    if Mark.BIT_PACKED in facts.marks and decision.dtype == facts.dtype:
        return {"allocate": partial(_unpacked, decision.capabilities.alignment), "is_filled": True}
    return {}


def _stream_recorder(facts: Facts) -> Any:
    if facts.device_type != CUDA or not isinstance(facts.source, Adapter):
        return None
    from .._adapter.gpu import CudaBackend

    backend = facts.source.backend(CUDA)
    return backend.stream_recorder() if isinstance(backend, CudaBackend) else None


def _route_of(decision: planner.Decision, target: Backend) -> _core.Route:
    if decision.action == "same":
        return _core.Route(decision, Step.RETURN, ties=decision.ties)
    if decision.action == "split":
        split = partial(shards.split, decision)
        return _core.Route(decision, Step.SPLIT, ties=decision.ties, allocate=split)
    checks: dict[str, Any] = {}
    if decision.element:
        mismatch = decision._replace(
            action="refuse", reasons=("vector-shape",), hazards=(), forbidden_copy=False
        )
        checks = {
            "tail": decision.element.shape,
            "otherwise": _core.Route(mismatch, Step.REFUSE),
        }
    if decision.action == "refuse":
        return _core.Route(decision, Step.REFUSE, **checks if decision.forbidden_copy else {})

    facts, exporter = decision.facts, target.exporter(decision.dtype, decision.element)
    shares = decision.action == "share" or decision.reuses_copy
    hides_read_only = exporter.wants_legacy and decision.access is Access.READ_ONLY
    if decision.scans_booleans:
        loose = decision.facts._replace(marks=decision.facts.marks | Mark.LOOSE_BOOLEANS)
        checks["if_loose"] = _route_of(planner.decide(loose, decision.capabilities), target)
    if shares and (recorder := _stream_recorder(decision.facts)):
        checks["stream_recorder"] = recorder
    if decision.action == "share" and not facts.writable:
        exporter = target.undonatable(exporter)
    if not shares:
        checks |= _memory_for(decision, target)
    return _core.Route(
        decision,
        Step.SHARE if shares else Step.COPY,
        dtype=decision.dtype.number,
        access=Access.IMMUTABLE if hides_read_only else decision.access,
        alignment=max(decision.capabilities.alignment, decision.dtype.size),
        ties=decision.ties,
        tracks=decision.tracks,
        warns="precision-loss" in decision.hazards,
        is_copy=decision.action == "copy",
        is_exact=facts.wanted is not None and facts.wanted.is_exact,
        must_precede=bool(facts.copy),
        exporter=exporter,
        **checks,
    )


def is_already_there(*, x: Any, target: _core.Target, **options: Any) -> bool:
    """Asks the planner about a tensor of the target's own that cannot be read."""
    adapter, device = target.adapter, target.device
    moves = device is not None and place(x, adapter, device)[1]
    facts = Facts(adapter, adapter, *adapter.dtype_and_access(x), moves=moves, **options)
    capabilities = adapter.capabilities()
    if Trait.STRIDED not in capabilities.copied_layouts:  # its layout is not known, and may be any
        facts = facts._replace(traits=Trait.STRIDED)
    return planner.is_already_there(facts, capabilities)
