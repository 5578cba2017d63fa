"""What Strideway does about each fault that the conformance kit can find."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..conformance._verdicts import FAILURES

_OWN_EXPORT = "never passes a capsule on"
_OWN_COPY = "makes every copy itself"
_KEEPS = "keeps the source alive too"
_OTHER_WAY = "reads it by another protocol"

# For the faults of protocol. For a kind of tensor, the planner is asked.
_REMEDIES = {
    "capsule-renamed": _OWN_EXPORT,
    "capsule-reused": _OWN_EXPORT,
    "null-deleter": _OWN_EXPORT,
    "copy-true": _OWN_COPY,
    "copy-false": _OWN_COPY,
    "export-copy-true": _OWN_COPY,
    "export-copy-gapped": _OWN_COPY,
    "export-copied-flag": _OWN_COPY,
    "export-unknown-device": "never asks for another device",
    "export-device": "takes a missing id for 0",
    "export-bool": _OTHER_WAY,
    "export-split-strides": _OTHER_WAY,
    "export-pending-exception": _OTHER_WAY,
    "loose-bool": "looks at the bytes, and copies if it must",
    "export-lifetime": _KEEPS,
    "export-ownership": _KEEPS,
    "export-lazy-negation": "applies it in one copy",
}


def _planned(action: str, reasons: list[str]) -> str:
    if action == "refuse":
        return "refuses, and names a way out"
    if "narrowing" in reasons:
        return "narrows with a check"
    return "copies once, and says why" if action == "copy" else "shares"


def faults(verdicts: Mapping[str, str], row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each failure, and each copy or refusal of a tensor that Strideway converts all the same."""
    found = []
    for id, verdict in verdicts.items():
        plan = row.get("plans", {}).get(id)
        is_converted = plan is not None and plan[0] != "refuse"
        if verdict in FAILURES or (verdict in ("copy", "refuse") and is_converted):
            remedy = _planned(*plan) if plan else _REMEDIES.get(id)
            is_adapted = row["status"] == "ok"
            found.append({"id": id, "verdict": verdict, "remedy": remedy if is_adapted else None})
    return found
