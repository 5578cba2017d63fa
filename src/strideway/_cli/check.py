"""`strideway check`."""

from __future__ import annotations

import json
import os
import shlex
from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from typing import get_args

from rich.text import Text

from .._tables import counted
from ..conformance import CHECKS, Result, _recorded
from ..conformance._repro import script
from ..conformance._runner import TIMEOUT, Run, select
from ..conformance._subject import subject_of
from ..conformance._verdicts import Verdict
from . import advice, terminal


def check(options: Namespace) -> int:
    if options.list:
        _print_catalogue()
        return 0
    subject = subject_of(options.framework, options.consumer, options.producer)
    if not subject.framework:  # `python -m` searches here, and an installed command does not
        subject = subject._replace(folders=(*subject.folders, os.getcwd()))
    ids = options.only and [id.strip() for each in options.only for id in each.split(",")]
    checks = select(subject, ids if options.repro is None else [options.repro])
    run = Run(subject, checks, TIMEOUT if options.timeout is None else options.timeout)
    results = with_progress(run)
    if options.repro:
        print(script(subject, results[0], run.version), end="")
        return 0
    if options.json:
        _print_json(run, results)
    else:
        _print_report(run, results, shows_all=options.all or bool(ids))
        _print_next_step(options, results)
    return int(any(result.failed for result in results))


def with_progress(run: Run) -> list[Result]:
    results = []
    with terminal.progress() as progress:
        task = progress.add_task(f"importing {run.subject.title}", total=len(run.checks))
        for done, result in enumerate(run, 1):
            results.append(result)
            following = run.checks[min(done, len(run.checks) - 1)].id
            progress.update(task, completed=done, description=f"{run.subject.title}: {following}")
    return results


def _counts(results: list[Result]) -> dict[str, int]:
    counts = Counter(result.verdict for result in results)
    return {verdict: counts[verdict] for verdict in get_args(Verdict)}


def _print_json(run: Run, results: list[Result]) -> None:
    report = {
        "subject": run.subject.title,
        "version": run.version,
        "counts": _counts(results),
        "checks": [asdict(result) for result in results],
    }
    print(json.dumps(report, indent=2))


def _print_catalogue() -> None:
    table = terminal.table("check", "level", "rule")
    for each in CHECKS:
        table.add_row(each.id, each.level, each.rule)
    terminal.show(table)


def _print_report(run: Run, results: list[Result], *, shows_all: bool) -> None:
    title = f"{run.subject.title} {run.version or ''}".strip()
    failures = {each.id: each for each in results if each.failed}
    outcome = f"fails {len(failures)} of" if failures else "fails none of"
    terminal.show(
        terminal.plain(f"{title} {outcome} {counted(len(results), 'check')}.", "bold"), ""
    )
    _print_failures(failures)
    if failures and set(failures) <= _recorded.failures_of(run.subject.framework):
        terminal.show("strideway.convert avoids these faults for you.", "")
    if shows_all:
        _print_tables(results)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in _counts(results).items() if count)
    terminal.show(terminal.plain(f"{title}: {counts}", "bold"))
    if not shows_all:
        terminal.show("A copy or a refusal is not a failure. Add --all to see every check.")


def _print_failures(failures: dict[str, Result]) -> None:
    for verdict, help, ids in advice.grouped((id, each.verdict) for id, each in failures.items()):
        first = failures[ids[0]]
        seen = f"{first.id}: {first.detail}" if len(ids) > 1 else first.detail
        terminal.show(
            terminal.finding(
                terminal.coloured(verdict) + f" {', '.join(ids)}",
                ("Meaning", help.meaning(verdict)),
                ("Way around", help.way_around),
                ("Rule", first.rule),
                ("Seen", seen),
            )
        )


def _print_tables(results: list[Result]) -> None:
    for role in dict.fromkeys(result.role for result in results):
        table = terminal.table("check", "level", "verdict", "detail")
        for each in results:
            if each.role == role:
                detail = terminal.plain(each.detail, "" if each.failed else "dim")
                table.add_row(each.id, each.level, terminal.coloured(each.verdict), detail)
        terminal.show(Text(f"As a {role}", "bold"), "", table, "")


def _print_next_step(options: Namespace, results: list[Result]) -> None:
    if failure := next((result for result in results if result.failed), None):
        subject = [options.framework or f"--{failure.role}", getattr(options, failure.role)]
        command = shlex.join(["strideway", "check", *filter(None, subject), "--repro", failure.id])
        print(f"For a bug report: {command}")
