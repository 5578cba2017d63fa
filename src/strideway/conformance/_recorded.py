"""The verdicts that were found for each known framework and version."""

from __future__ import annotations

import json
from pathlib import Path

from ._runner import CHECKS
from ._verdicts import FAILURES

PATH = Path(__file__).with_name("recorded.json")

# By framework, version and verdict, the ids of the checks, apart from those that pass.
Records = dict[str, dict[str, dict[str, list[str]]]]


def load() -> Records:
    records: Records = json.loads(PATH.read_text(encoding="utf-8"))
    return records


def release_of(version: str) -> str:
    """Without a local label such as +cpu."""
    return version.partition("+")[0]


def verdicts_of(framework: str, version: str) -> dict[str, str] | None:
    record = load().get(framework, {}).get(release_of(version))
    if record is None:
        return None
    found = {id: verdict for verdict, ids in record.items() for id in ids}
    return {check.id: found.get(check.id, "pass") for check in CHECKS}


def failures_of(framework: str | None) -> set[str]:
    """The checks that any recorded version of it fails."""
    records = load().get(framework or "", {}).values()
    return {id for record in records for verdict in FAILURES for id in record.get(verdict, ())}
