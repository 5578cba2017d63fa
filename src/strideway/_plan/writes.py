"""Decides on the writes of `copy_into` and `stack`. Like `planner.decide` it is pure."""

from __future__ import annotations

from collections.abc import Iterator

from .._core import Purpose
from .._model.facts import Access, Capabilities, Facts, Mark, Trait
from . import planner
from .planner import Decision


def decide(purpose: Purpose, facts: Facts, target: Capabilities) -> Decision:
    """A source is refused or cast as under `convert(copy=True)`."""
    if purpose is Purpose.DESTINATION:
        refusals = tuple(_destination_refusals(facts, target))[:1]
        action: planner.Action = "refuse" if refusals else "same"
        return Decision(action, facts, target, facts.dtype, reasons=refusals)

    # The values are gathered whatever the target, and a batch's rank is checked when it is whole.
    gathered = facts._replace(copy=True, ndim=1, marks=facts.marks & ~Mark.DISTRIBUTED)
    converted = planner.decide(gathered, target)
    if converted.action == "refuse":
        return converted
    # The copy is made in any case, so what else would have called for one is of no interest.
    changes = (code for code in converted.reasons if code in planner.CHANGES_OF_DTYPE)
    asked_for = "stack" if Mark.STACKED in facts.marks else "copy-into"
    return converted._replace(reasons=(asked_for, *changes), reuses_copy=False)


def _destination_refusals(facts: Facts, target: Capabilities) -> Iterator[str]:
    if not target.exists:
        yield "device"
    if facts.access is Access.IMMUTABLE or Mark.ALSO_IMMUTABLE in facts.marks:
        yield "destination-immutable"
    if Mark.COPIED in facts.marks:
        yield "destination-copy"
    if facts.marks & (Mark.IN_PIECES | Mark.ON_SEVERAL | Mark.DISTRIBUTED):
        yield "destination-pieces"
    if facts.traits & (Trait.BROADCAST | Trait.OVERLAPPING):
        yield "destination-overlap"
    if facts.access is Access.READ_ONLY:
        yield "destination-read-only"
    if facts.marks & (Mark.NEGATED | Mark.CONJUGATED):
        yield "destination-lazy"
    if Mark.IN_GRAPH in facts.marks:
        yield "destination-autograd"
