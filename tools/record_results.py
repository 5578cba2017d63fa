"""Checks the installed frameworks, or those named, and rewrites the table of results.

Run it once in each environment: python tools/record_results.py [NAME...]
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from strideway.conformance import CHECKS, _recorded
from strideway.conformance._libraries import PACKAGES
from strideway.conformance._runner import TIMEOUT, Run
from strideway.conformance._subject import subject_of

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "src" / "strideway" / "conformance" / "recorded.json"
PAGE = ROOT / "docs" / "conformance-results.md"
INSTALLED = [name for name in PACKAGES if find_spec(name)]

HEAD = """\
# Conformance results

What [`strideway check`](conformance.md) finds in each framework's own DLPack, in host memory on
Linux x86-64 with default settings. `tools/record_results.py` generates this page, and a
test fails when it is out of date for an installed version.
"""


def check(name, timeout=TIMEOUT):
    """The framework's version, and its results by id."""
    run = Run(subject_of(name, None, None), list(CHECKS), timeout)
    results = {result.id: result for result in run}
    return _recorded.release_of(run.version), results


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def listed(ids):
    """Long runs of float8 types are counted."""
    for prefix in ("float8-", "export-float8-"):
        run = [id for id in ids if id.startswith(prefix)]
        if len(run) > 2:
            ids = [f"{prefix}* ({len(run)})" if id == run[0] else id for id in ids]
            ids = [id for id in ids if id not in run]
    return ", ".join(f"`{id}`" for id in ids)


def page(records):
    each = [(name, *pair) for name, versions in records.items() for pair in versions.items()]

    def rows(*verdicts):
        return [
            [name, version, *(listed(record.get(verdict, [])) for verdict in verdicts)]
            for name, version, record in each
        ]

    others = ("copy", "refuse", "wrong", "crash", "skip")
    counts = [
        [name, version, str(len(CHECKS) - sum(map(len, record.values())))]
        + [str(len(record.get(verdict, ()))) for verdict in others]
        for name, version, record in each
    ]
    rules = [[f"`{check.id}`", check.level, check.rule.replace("__", r"\_\_")] for check in CHECKS]
    which = ["Framework", "Version"]
    sections = {
        "Counts": table([*which, "pass", *others], counts),
        "Failures": table([*which, "wrong", "crash"], rows("wrong", "crash")),
        "Copies and refusals": table([*which, "copy", "refuse"], rows("copy", "refuse")),
        "The checks": table(["Check", "Level", "Rule"], rules),
    }
    return HEAD + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


def main(names):
    records = json.loads(RECORDS.read_text())
    for name in names:
        version, results = check(name)
        record = records.setdefault(name, {})[version] = {}
        for result in results.values():
            if result.verdict != "pass":
                record.setdefault(result.verdict, []).append(result.id)
        print(name, version, {verdict: len(ids) for verdict, ids in record.items()})
    records = {
        name: dict(sorted(records[name].items(), key=lambda pair: Version(pair[0])))
        for name in PACKAGES
        if name in records
    }
    RECORDS.write_text(json.dumps(records, indent=1) + "\n")
    PAGE.write_text(page(records))


if __name__ == "__main__":
    main(sys.argv[1:] or INSTALLED)
