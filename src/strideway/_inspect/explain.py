"""Says what `convert` would do, by asking for the same decisions and only wording them."""

from __future__ import annotations

from typing import Any, cast

from .. import _core
from .._convert.routes import needs_gpu_copy
from .._convert.trees.walk import Walk, is_tree, path_name
from .._errors import ConversionError
from .._model.devices import AnyStream, Device
from .._model.views import StridedView
from .._plan import wording
from .._plan.planner import Decision
from .._report import Hazard, Plan, Report


def explain(
    x: Any,
    to: Any,
    *,
    copy: bool | None = None,
    dtype: Any = None,
    device: Any = None,
    writable: bool | None = None,
    stream: Any = None,
) -> Plan | Report:
    """What `convert` would do with the same arguments, why, and how to avoid a copy.

    Reads no values and consumes no capsule. A tensor gives a `Plan`, and a tree a `Report`.

    >>> sw.explain(np.ones((2, 3), "float32").T, "jax").action
    'copy'
    """
    return _core.explain(
        x, to, copy=copy, dtype=dtype, device=device, writable=writable, stream=stream
    )


def explain_tree(x: Any, batch: _core.Batch) -> Plan | Report:
    if not is_tree(x):
        return _plan(x, batch)[0]
    batch.enter_tree()
    walk = Walk(rebuilds=False)
    plans: dict[str, Plan] = {}
    tied: set[str] = set()

    def add(leaf: Any) -> None:
        name = path_name(walk.path)
        while name in plans:  # as with {"a.b": ..., "a": {"b": ...}}
            name += "'"
        plans[name], repeated = _plan(leaf, batch)
        if repeated:
            tied.add(name)

    walk.over(x, add)
    return Report(plans, tied)


def _plan(x: Any, batch: _core.Batch) -> tuple[Plan, bool]:
    """The plan, and whether an earlier leaf was the same tensor."""
    try:
        answer = batch.explain(x)
        if answer is None:
            return Plan("same", (), (), 0), False
        planned, repeated = answer["planned"], answer["tied"]
        decision = planned.decision
        if decision.action == "split":
            return _plan_of_shards(
                decision, answer["source"], answer["device"], answer["stream"]
            ), repeated
        if needs_gpu_copy(decision):
            from .._copy.cuda import copies

            copies.check(
                decision, StridedView.of(answer["source"], decision.facts.marks), answer["device"]
            )
    except ConversionError as error:
        if not error._reasons or error._reasons[0].code == "not-a-tensor":
            raise
        return Plan("refuse", error._reasons, (), 0), False

    codes = decision.hazards
    if repeated and decision.capabilities.is_immutable:
        codes += ("tied",)
    hazards = tuple(Hazard(*wording.hazard_of(code, planned)) for code in codes)
    reasons = wording.reasons_of(planned)
    return Plan(decision.action, reasons, hazards, wording.result_bytes(planned)), repeated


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
