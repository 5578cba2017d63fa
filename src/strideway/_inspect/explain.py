"""Says what `convert` would do, by asking for the same decisions and only wording them."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from .. import _core
from .._convert import shards
from .._core import Structure
from .._errors import ConversionError
from .._model.blocks import Composite
from .._model.devices import CUDA, AnyStream, Device
from .._model.facts import WantedDType
from .._plan.paths import unused_name
from .._plan.planner import Decision
from .._report import Plan, Report
from .findings import Findings, Planned, worded
from .trial import leave_refusing_nodes


class _Mapped(NamedTuple):
    """The plan of a tensor that a WeightMap made, and the paths of those that it is made of."""

    plan: Planned
    sources: tuple[str, ...]


def explain(
    x: Any,
    to: Any,
    *,
    copy: bool | None = None,
    dtype: Any = None,
    device: Any = None,
    writable: bool | None = None,
    stream: Any = None,
    contiguous: bool = False,
) -> Plan | Report:
    """What `convert` would do with the same arguments, why, and how to avoid a copy.

    It reads no values, and does not use up a capsule. A tensor gives a `Plan`, and a tree a
    `Report`. A tensor that would be refused gives a plan too, and does not raise.

    >>> sw.explain(np.ones((2, 3), "float32").T, "jax").action
    'copy'
    """
    return _core.explain(
        x,
        to,
        copy=copy,
        dtype=dtype,
        device=device,
        writable=writable,
        stream=stream,
        contiguous=contiguous,
    )


def explained(
    found: list[Planned | _Mapped | None],
    structure: Structure,
    tied: list[int],
    target: _core.Target,
    dtype: WantedDType | None,
) -> Plan | Report:
    """`found` has a plan for each tensor, and `tied` the leaves that repeat another."""
    plans = [each.plan if isinstance(each, _Mapped) else each for each in found]
    if structure.is_leaf and plans[0]:
        return _with_sources(plans[0], False, found[0])
    leave_refusing_nodes(structure, plans, target.adapter)
    by_path: dict[str, Planned] = {}
    tied_leaves, tied_paths = set(tied), set[str]()
    for leaf, (path, plan) in enumerate(zip(structure.paths, plans, strict=True)):
        if plan is None:
            continue
        if path in by_path:
            path = unused_name(path, by_path)
        if leaf in tied_leaves:
            tied_paths.add(path)
        # What is said of a file's tensor depends on the mapping, which may soon be gone.
        is_in_file = not isinstance(plan, Plan) and _core.file_mapping_at(plan.address)
        if (is_in_file and not dtype) or plan is not found[leaf]:
            plan = _with_sources(plan, leaf in tied_leaves, found[leaf])
        by_path[path] = plan
    findings = Findings(by_path, tied_paths, dtype)
    return Report(findings, tied_paths, structure.skipped, findings.remarks)


def _with_sources(planned: Planned, is_tied: bool, found: object) -> Plan:
    plan = worded(planned, is_tied)
    if isinstance(found, _Mapped):
        plan._sources = found.sources
    return plan


def plan_of_same() -> Plan:
    return Plan("same", (), (), 0)


def plan_of_failure(error: Exception) -> Plan:
    reasons = error._reasons if isinstance(error, ConversionError) else ()
    if not reasons or reasons[0].code == "not-a-tensor":
        raise error
    return Plan("refuse", reasons, (), 0)


def completed_plan(
    planned: _core.PlannedTensor,
    x: Any,
    source: _core.Tensor,
    device: Device | None,
    stream: AnyStream | None,
) -> Planned | _Mapped:
    plan = _completed(planned, source, device, stream)
    return _Mapped(plan, x.paths) if isinstance(x, Composite) else plan


def _completed(
    planned: _core.PlannedTensor,
    source: _core.Tensor,
    device: Device | None,
    stream: AnyStream | None,
) -> Planned:
    decision = planned.decision
    if decision.action == "split":
        return _plan_of_shards(decision, source, device, stream)
    if (
        decision.action == "copy"
        and decision.facts.result_device == CUDA
        and not decision.reuses_copy
    ):
        from .._cuda.memory import find_allocators

        find_allocators(decision, source, device)  # which raises if there is none
    return planned


def _plan_of_shards(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Plan:
    """The costliest action of any shard in this process, with each reason and hazard once."""
    to = decision.facts.target.name
    plans = [
        cast(
            "Plan",
            explain(
                each.x,
                to,
                copy=each.copy,
                dtype=each.dtype and each.dtype.scalar.name,
                device=each.target.device,
                writable=each.writable,
                stream=each.stream,
                contiguous=each.contiguous,
            ),
        )
        for each in shards.split(decision, source, device, stream)[0]
        if each.replica_of is None
    ]
    actions = {plan.action for plan in plans}
    action = "refuse" if "refuse" in actions else "copy" if "copy" in actions else "share"
    reasons = {each.code: each for plan in plans if plan.action == action for each in plan.reasons}
    hazards = {each.code: each for plan in plans for each in plan.hazards}
    nbytes = sum(plan.nbytes for plan in plans)
    return Plan(cast("Any", action), tuple(reasons.values()), tuple(hazards.values()), nbytes)
