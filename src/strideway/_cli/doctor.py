"""`strideway doctor`."""

from __future__ import annotations

import json
import platform
import time

import strideway as sw

from ..conformance import CHECKS, _recorded
from ..conformance._children import Child, Died
from ..conformance._libraries import PACKAGES
from ..conformance._runner import IMPORT_TIMEOUT, TIMEOUT, Run
from ..conformance._subject import subject_of
from . import registry, remedies, terminal
from .check import with_progress
from .doctor_output import Report, print_report
from .gpu.section import gpu_report
from .survey import survey

# Looking must not claim a GPU's memory, or compile an add-on.
_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
}


def doctor(*, as_json: bool, shows_all: bool = False) -> int:
    report = {"machine": _machine(), **_survey()}
    for name, row in report["frameworks"].items():
        if name in PACKAGES and name != "strideway" and "version" in row:
            row["faults"] = remedies.faults(_verdicts(name, row), row)
        row.pop("plans", None)
    report["gpu"] = gpu_report()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report, shows_all=shows_all)
    return 0


def _machine() -> Report:
    return {
        "strideway": sw.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "copy_kernel": registry.copy_kernel(),
        "threads": sw.config.threads,
        "cpu_align": sw.config.cpu_align,
        "cuda_driver": registry.cuda_driver(),
    }


def _survey() -> Report:
    """Begins again without a framework that takes the child down."""
    packages = registry.adapters()
    crashed: Report = {}
    with terminal.progress() as progress:
        task = progress.add_task("starting", total=len(packages))
        while True:
            name, seen = None, set()
            try:
                with Child(survey, [packages, list(crashed)], environment=_ENVIRONMENT) as child:
                    while "at" in (message := child.receive(time.monotonic() + IMPORT_TIMEOUT)):
                        seen.add(name := message["at"])
                        child.forget_output(message["output"])
                        progress.update(task, completed=len(seen & {*packages}), description=name)
            except Died as death:
                if name is None:
                    raise ImportError(f"Strideway does not start: {death}") from None
                crashed[name] = {"status": "crashes", "problem": str(death)}
            else:
                rows = dict.fromkeys(packages) | message["frameworks"] | crashed
                return {**message, "frameworks": rows}


def _verdicts(name: str, row: Report) -> dict[str, str]:
    """As recorded for this version; another version is checked now."""
    if (recorded := _recorded.verdicts_of(name, row["version"])) is not None:
        return recorded
    try:
        results = with_progress(Run(subject_of(name, None, None), list(CHECKS), TIMEOUT))
    except ImportError as error:
        row.setdefault("problem", str(error))
        return {}
    return {result.id: result.verdict for result in results}
