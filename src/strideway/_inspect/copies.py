"""Tells the program about a copy that has been made."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType
from typing import NamedTuple

from .._core import PlannedTensor
from .._errors import PrecisionWarning, Reason, caller
from .._plan import wording


class Copy(NamedTuple):
    site: tuple[str, int]  # the caller's file and line
    kind: Hashable  # equal for copies that have the same causes
    nbytes: int
    reasons: Callable[[], tuple[Reason, ...]]  # worded only for the first of a kind
    is_planned: bool


observers: tuple[Callable[[Copy], None], ...] = ()  # replaced whole, so that reading needs no lock


def copied(planned: PlannedTensor) -> None:
    """For a copy that the planner decided on."""
    frame, level = caller()
    decision, facts = planned.decision, planned.decision.facts
    kind = decision.reasons, facts.source.name if facts.source else None, facts.target.name
    reasons = partial(wording.reasons_of, planned)
    for observe in observers:
        observe(Copy(_site(frame), kind, wording.result_bytes(planned), reasons, is_planned=True))
    if "precision-loss" in decision.hazards:
        hazard = wording.hazard_of("precision-loss", planned)
        warnings.warn(f"{hazard.message}.\n  fix: {hazard.fix}", PrecisionWarning, stacklevel=level)


def record(reason: Reason, nbytes: int) -> None:
    """For a staging buffer, or a framework's clone. A strict watch lists it, and allows it."""
    for observe in observers:
        observe(Copy(_site(caller()[0]), reason.code, nbytes, lambda: (reason,), is_planned=False))


def _site(frame: FrameType) -> tuple[str, int]:
    return frame.f_code.co_filename, frame.f_lineno
