"""Turns the planner's decisions into routes, which the C core caches and carries out."""

from __future__ import annotations

from functools import partial
from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.backend import Backend, Exporter
from .._core import Protocol, Step
from .._model import dtypes
from .._model.devices import CUDA
from .._model.facts import Access, Facts, Mark, Trait
from .._plan import planner
from .options import place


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


def needs_gpu_copy(decision: planner.Decision) -> bool:
    on_gpu = CUDA in (decision.facts.device_type, decision.facts.result_device)
    return on_gpu and decision.action == "copy" and not decision.reuses_copy


def _fills_target(decision: planner.Decision) -> bool:
    return decision.capabilities.allocates and not decision.reuses_copy


def _copier_of(decision: planner.Decision) -> Any:
    """None where the core's own engine makes the copy."""
    if _fills_target(decision) or decision.facts.marks & Mark.IN_PIECES:
        from .._copy.pieces import copy, copy_into_target

        return partial(copy_into_target if _fills_target(decision) else copy, decision)
    if needs_gpu_copy(decision):
        from .._copy.cuda import copies

        return partial(copies.copy, decision)
    return None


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
        from .._copy import shards

        return _core.Route(
            decision,
            Step.COPY,
            ties=decision.ties,
            exporter=Exporter(Protocol.NONE),
            copier=partial(shards.convert, decision),
        )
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

    fills = _fills_target(decision)
    exporter = (
        Exporter(Protocol.NONE) if fills else target.exporter(decision.dtype, decision.element)
    )
    shares = decision.action == "share" or decision.reuses_copy
    hides_read_only = exporter.wants_legacy and decision.access is Access.READ_ONLY
    if decision.scans_booleans:
        loose = decision.facts._replace(marks=decision.facts.marks | Mark.LOOSE_BOOLEANS)
        checks["if_loose"] = _route_of(planner.decide(loose, decision.capabilities), target)
    if shares and (recorder := _stream_recorder(decision.facts)):
        checks["stream_recorder"] = recorder
    return _core.Route(
        decision,
        Step.SHARE if shares and not fills else Step.COPY,
        dtype=decision.dtype.number,
        access=Access.IMMUTABLE if hides_read_only else decision.access,
        alignment=max(decision.capabilities.alignment, decision.dtype.size),
        ties=decision.ties,
        tracks_read_only=decision.tracks_read_only,
        warns="precision-loss" in decision.hazards,
        is_copy=decision.action == "copy",
        exporter=exporter,
        copier=_copier_of(decision),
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
