"""Tells the program about a copy that has been made."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import FrameType

from . import _wording
from ._errors import PrecisionWarning
from ._facts import Sight
from ._planner import Decision

# Each is called with the caller's file and line.
Observer = Callable[[tuple[str, int], Decision, Sight], None]
observers: tuple[Observer, ...] = ()  # replaced whole, so that reading needs no lock


def copied(decision: Decision, numbers: tuple[int, tuple[int, ...], tuple[int, ...]]) -> None:
    frame, level = _caller()
    sight = Sight(*numbers)
    for observe in observers:
        observe((frame.f_code.co_filename, frame.f_lineno), decision, sight)
    if "precision-loss" in decision.hazards:
        hazard = _wording.hazard_of("precision-loss", decision, sight)
        warnings.warn(f"{hazard.message}.\n  fix: {hazard.fix}", PrecisionWarning, stacklevel=level)


def _caller() -> tuple[FrameType, int]:
    """The nearest frame outside Strideway, and its stack level as seen from `copied`."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("strideway."):
        frame, level = frame.f_back, level + 1
    return frame, level
