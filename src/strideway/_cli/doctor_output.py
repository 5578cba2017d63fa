"""Prints the doctor's report for a person: what is wrong first, and the rest on request."""

from __future__ import annotations

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

import strideway as sw

from .._tables import counted
from ..conformance._verdicts import FAILURES
from . import advice, terminal
from .gpu.section import gpu_section
from .survey import PLUGINS

Report = dict[str, Any]

_OUTCOMES = {"copy": "Copied", "maybe": "Sometimes copied", "refuse": "Refused"}


def _machine_table(report: Report) -> RenderableType:
    machine, jax = report["machine"], report["frameworks"].get("jax", {})
    table = terminal.table("", "")
    table.show_header = False
    table.add_row("Python", machine["python"])
    table.add_row("Copy kernel", machine["copy_kernel"])
    table.add_row("Copy threads", str(machine["threads"]))
    table.add_row("Allocations", f"aligned to {machine['cpu_align']} bytes")
    if "alignment" in jax:
        wanted = f"{jax['alignment']} bytes" if jax["alignment"] else "it shares at none"
        table.add_row("JAX's alignment", wanted)
    table.add_row("CUDA driver", machine["cuda_driver"])
    return table


def _frameworks_table(report: Report) -> RenderableType:
    table = terminal.table("framework", "version", "status")
    for name, row in report["frameworks"].items():
        status = ": ".join(filter(None, (row["status"], row.get("problem"))))
        style = "red" if "problem" in row else "" if "version" in row else "dim"
        table.add_row(*map(terminal.plain, (name, row.get("version", ""), status)), style=style)
    return table


def _faults_table(report: Report) -> RenderableType:
    table = terminal.table("framework", "alone", "Strideway", "checks")
    for name, row in report["frameworks"].items():
        groups: dict[tuple[str, str], list[str]] = {}
        for fault in row.get("faults", ()):
            groups.setdefault((fault["verdict"], fault["remedy"] or "-"), []).append(fault["id"])
        worst_first = sorted(groups, key=lambda key: "crash wrong refuse copy".index(key[0]))
        for number, (verdict, remedy) in enumerate(worst_first):
            ids = ", ".join(groups[verdict, remedy])
            table.add_row("" if number else name, terminal.coloured(verdict), remedy, ids)
    return table


def _sharing_table(report: Report) -> RenderableType:
    """In two halves, where one table would be too wide."""
    sharing = report["sharing"]
    targets = list(next(iter(sharing.values()), ()))
    needed = sum(
        max(len(name), len("refuse")) + 2 for name in (max(sharing, key=len, default=""), *targets)
    )
    half = len(targets) if needed <= terminal.width() else -(-len(targets) // 2)
    parts: list[RenderableType] = []
    for some in filter(None, (targets[:half], targets[half:])):
        parts += ["", table := terminal.table("from \\ to", *some)]
        for source, cells in sharing.items():
            actions = [cells[target]["action"].replace("same", "-") for target in some]
            table.add_row(source, *map(terminal.coloured, actions))
    return Group(*parts[1:])


def _sharing_notes(report: Report) -> list[tuple[str, str]]:
    """Why each of the pairs does not always share."""
    sources: dict[tuple[str, str, str], list[str]] = {}
    for source, cells in report["sharing"].items():
        for target, cell in cells.items():
            if cell["reasons"]:
                key = cell["action"], target, ", ".join(cell["reasons"])
                sources.setdefault(key, []).append(source)
    return [
        (_OUTCOMES[action], f"to {target}, from {', '.join(names)} ({reasons})")
        for (action, target, reasons), names in sorted(sources.items())
    ]


def _print_problems(report: Report) -> None:
    rows = report["frameworks"]
    broken = {name: row for name, row in rows.items() if "problem" in row}
    count = len(broken) + len(report["gpu"]["problems"] if report["gpu"] else ())
    outcome = counted(count, "problem") if count else "no problem"
    terminal.show(Text(f"Strideway {sw.__version__} finds {outcome} on this machine.", "bold"), "")
    for name, row in broken.items():
        if name == PLUGINS:
            meaning = "The frameworks that these plugins add cannot be converted."
            way_around = "Upgrade or uninstall the package that provides the plugin."
        elif row["status"] == "ok":
            meaning = "It converts, but its own DLPack could not be tested."
            way_around = f"Run `strideway check {name}` to see why."
        else:
            meaning = f"You cannot convert to or from {name}."
            way_around = "Reinstall or upgrade it. The other frameworks do not need it."
        heading = terminal.plain(f"{name} {row.get('version', '')}".strip(), "bold red")
        seen = f"{row['status']}: {row['problem']}".removeprefix("ok: ")
        terminal.show(
            terminal.finding(
                heading, ("Meaning", meaning), ("Way around", way_around), ("Seen", seen)
            )
        )
    working = [
        f"{name} {row['version']}"
        for name, row in rows.items()
        if row["status"] == "ok" and name != "strideway"
    ]
    terminal.show(terminal.plain(f"Ready to convert: {', '.join(working) or 'nothing'}."), "")


def _faults(report: Report) -> list[RenderableType]:
    """Those that crash or give wrong values. One that several frameworks have is told once."""
    faults = [
        (name, fault)
        for name, row in report["frameworks"].items()
        for fault in row.get("faults", ())
        if fault["verdict"] in FAILURES
    ]
    found = []
    pairs = dict.fromkeys((fault["id"], fault["verdict"]) for _, fault in faults)
    for verdict, help, ids in advice.grouped(pairs):
        alike = [(name, f) for name, f in faults if f["verdict"] == verdict and f["id"] in ids]
        names = ", ".join(dict.fromkeys(name for name, _ in alike))
        way_around = help.way_around
        if all(fault["remedy"] for _, fault in alike):
            way_around = f"Use sw.convert, or {way_around[0].lower()}{way_around[1:]}"
        heading = terminal.coloured(verdict) + f" in {names}: {', '.join(ids)}"
        found.append(
            terminal.finding(
                heading, ("Meaning", help.meaning(verdict)), ("Way around", way_around)
            )
        )
    return found


def print_report(report: Report, *, shows_all: bool) -> None:
    _print_problems(report)
    if report["gpu"]:
        terminal.show(gpu_section(report["gpu"]))
    if faults := _faults(report):
        title = "Faults that you can meet when you call the frameworks' own from_dlpack"
        terminal.show(Text(title, "bold"), "", *faults)
    if notes := _sharing_notes(report):
        title = "Where a new float32 vector is not shared; sw.explain(x, to) says what to change"
        terminal.show(terminal.finding(Text(title, "bold"), *notes))
    if shows_all:
        for title, table in (
            ("This machine", _machine_table),
            ("Frameworks", _frameworks_table),
            (
                "Faults, copies and refusals in their own DLPack, and what Strideway does",
                _faults_table,
            ),
            ("Sharing a new float32 vector", _sharing_table),
        ):
            terminal.show(Text(title, "bold"), "", table(report), "")
    else:
        terminal.show("Add --all to see the machine, every framework and every pair.")
    terminal.show("`strideway check NAME` has the details of each fault.")
