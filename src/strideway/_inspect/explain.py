"""Says what `convert` would do, by asking for the same decisions and only wording them."""

from __future__ import annotations

from typing import Any, cast

from .. import _core
from .._convert import shards
from .._core import Structure
from .._errors import ConversionError
from .._model.blocks import Composite
from .._model.devices import CUDA, AnyStream, Device
from .._model.facts import WantedDType
from .._plan.planner import Decision
from .._report import Plan, Report
from .findings import Findings, Found, Mapped, Planned, worded
from .trial import leave_refusing_nodes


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
    plans: list[Found | None],
    structure: Structure,
    tied: list[int],
    target: _core.Target,
    dtype: WantedDType | None,
) -> Plan | Report:
    """`plans` has one for each leaf that is a tensor, and `tied` the leaves that repeat another."""
    if structure.is_leaf and plans[0]:
        return worded(plans[0])
    if structure.nodes:
        leave_refusing_nodes(structure, plans, target.adapter)
    findings = Findings(structure.paths, plans, tied, dtype)
    return Report(findings, findings.is_tied, structure.skipped, findings.remarks)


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
) -> Found:
    plan = _completed(planned, source, device, stream)
    return Mapped(plan, x.paths) if isinstance(x, Composite) else plan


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
