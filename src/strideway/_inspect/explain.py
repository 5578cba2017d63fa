"""Says what `convert` would do, by asking for the same decisions and only wording them."""

from __future__ import annotations

from typing import Any, cast

from .. import _core
from .._convert.routes import needs_gpu_copy
from .._convert.trees.left_behind import with_own_fix
from .._convert.trees.visit import leaves_behind
from .._errors import ConversionError
from .._model.devices import AnyStream, Device
from .._model.views import StridedView
from .._plan.mapped_files import mapped_files
from .._plan.planner import Decision
from .._report import Plan, Report
from .findings import Findings, worded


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


def explained(batch: _core.Batch, outline: Any) -> Plan | Report:
    if not batch.in_tree:
        return worded(outline)
    # Asked now, since the tensors and their mappings may be gone when a plan is looked at.
    files = mapped_files() if batch.has_misaligned else []
    findings = Findings(outline, batch.tied, batch.dtype, files)
    return Report(findings, findings.is_tied, batch.skipped, findings.remarks)


def plan_of_same() -> Plan:
    return Plan("same", (), (), 0)


def plan_of_failure(batch: _core.Batch, x: Any, error: Exception) -> Plan | None:
    """None for a leaf that is left behind."""
    if leaves_behind(batch, x, error):
        return None
    error = with_own_fix(x, error)
    reasons = error._reasons if isinstance(error, ConversionError) else ()
    if not reasons or reasons[0].code == "not-a-tensor":
        raise error
    return Plan("refuse", reasons, (), 0)


def plan_with_copier(
    planned: _core.PlannedTensor,
    source: _core.Tensor,
    device: Device | None,
    stream: AnyStream | None,
) -> Plan | _core.PlannedTensor:
    decision = planned.decision
    if decision.action == "split":
        return _plan_of_shards(decision, source, device, stream)
    if needs_gpu_copy(decision):
        from .._copy.cuda import copies

        copies.check(decision, StridedView.of(source, decision.facts.marks), device)
    return planned


def _plan_of_shards(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Plan:
    """The costliest action of any shard in this process, with each reason and hazard once."""
    from .._copy import shards

    to = decision.facts.target.name
    parts = shards.parts(decision, source, device, stream)
    plans = cast("list[Plan]", [explain(part, to, **options) for part, options in parts])
    actions = {plan.action for plan in plans}
    action = "refuse" if "refuse" in actions else "copy" if "copy" in actions else "share"
    reasons = {each.code: each for plan in plans if plan.action == action for each in plan.reasons}
    hazards = {each.code: each for plan in plans for each in plan.hazards}
    nbytes = sum(plan.nbytes for plan in plans)
    return Plan(cast("Any", action), tuple(reasons.values()), tuple(hazards.values()), nbytes)
