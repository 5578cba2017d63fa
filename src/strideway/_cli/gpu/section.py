"""The doctor's few seconds on the GPU."""

from __future__ import annotations

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ..._cuda import driver_summary
from .. import terminal
from . import report, runner
from .runner import START, Result

_SECONDS = 6  # of checks, once the frameworks have started
_LONGEST = 180


def gpu_report() -> dict[str, Any] | None:
    """None where there is no GPU, or nothing installed that could use one."""
    frameworks = runner.installed()
    if not frameworks or not report.has_gpu():
        return None
    with terminal.progress() as progress:
        progress.add_task("checking the GPU", total=None)
        results = list(runner.run(frameworks, _LONGEST, quick_seconds=_SECONDS))
    return {
        "driver": driver_summary(),
        "results": [each._asdict() for each in results],
        "problems": report.problems_in(results),
    }


def gpu_section(found: dict[str, Any]) -> RenderableType:
    results = [Result(**each) for each in found["results"]]
    started = (each for each in results if each.check == START and each.verdict == "pass")
    rows = [
        ("Driver", found["driver"]),
        ("Frameworks", ", ".join(f"{each.pair} {each.detail}" for each in started) or "none"),
        ("Result", " ".join(report.summary_of(results))),
        *(("Failed", problem) for problem in found["problems"]),
        ("More", "`strideway check-gpu` runs every check, in a few minutes."),
    ]
    title = "On the GPU; please paste this into any report about CUDA"
    return terminal.finding(Text(title, "bold red" if found["problems"] else "bold"), *rows)
