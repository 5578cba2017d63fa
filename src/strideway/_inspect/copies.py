"""Tells the program about a copy that has been made."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType
from typing import NamedTuple

from .._convert.routes import needs_gpu_copy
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


def copied(planned: PlannedTensor, *, has_stages: bool = True) -> None:
    """For a copy that the planner decided on. A write into memory reports its own staging."""
    frame, level = caller()
    decision, facts = planned.decision, planned.decision.facts
    kind = decision.reasons, facts.source.name if facts.source else None, facts.target.name
    reasons = partial(wording.reasons_of, planned)
    for observe in observers:
        observe(Copy(_site(frame), kind, wording.result_bytes(planned), reasons, is_planned=True))
    if observers and has_stages and (staging := staging_of(planned)):
        record(*staging)
    if "precision-loss" in decision.hazards:
        hazard = wording.hazard_of("precision-loss", planned)
        warnings.warn(f"{hazard.message}.\n  fix: {hazard.fix}", PrecisionWarning, stacklevel=level)


def staging_of(planned: PlannedTensor) -> tuple[Reason, int] | None:
    """The buffers through which a copy to, from or on a GPU passes, and their size."""
    if not needs_gpu_copy(planned.decision):
        return None
    from .._copy.cuda import stages

    return stages.staging_of(planned)


def record(reason: Reason, nbytes: int) -> None:
    """For a staging buffer, or a framework's clone. A strict watch lists it, and allows it."""
    for observe in observers:
        observe(Copy(_site(caller()[0]), reason.code, nbytes, lambda: (reason,), is_planned=False))


def _site(frame: FrameType) -> tuple[str, int]:
    return frame.f_code.co_filename, frame.f_lineno
