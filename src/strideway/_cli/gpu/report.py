"""`strideway check-gpu`, and the words in which it and the doctor sum up."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping, Sequence

import strideway as sw

from ... import _core
from ..._cuda import driver_summary
from ..._process.signals import reraise_interrupt
from . import runner
from .runner import START, Result


def has_gpu() -> bool:
    try:
        return _core.cuda_driver()[1] > 0
    except sw.ConversionError:
        return False


def line_of(result: Result) -> str:
    what = ", ".join(filter(None, (result.check, result.pair)))
    return f"{result.verdict:<15} {what}" + (f": {result.detail}" if result.detail else "")


def problems_in(results: Sequence[Result]) -> list[str]:
    failures = [
        f"{each.check}, {each.pair}: {each.detail}" for each in results if each.verdict == "fail"
    ]
    tried = any(each.check != START and each.verdict in ("pass", "fail") for each in results)
    nothing = "no check ran, since none of PyTorch, JAX, CuPy and Warp works on the GPU here"
    return failures + [nothing] * (not tried)


def summary_of(results: Sequence[Result]) -> list[str]:
    checks = [each for each in results if each.check != START]
    pairs = dict.fromkeys(each.pair for each in checks if " to " in each.pair)
    verdicts = [each.verdict for each in checks]
    lines = [
        f"Pairs tried: {', '.join(pairs) or 'none'}.",
        f"Checks: {verdicts.count('pass')} passed and {verdicts.count('fail')} failed.",
    ]
    shown, missed = verdicts.count("fault shown"), verdicts.count("fault not shown")
    if shown or missed:
        lines.append(
            f"Controls: {shown} of {shown + missed} went wrong without Strideway's remedy."
        )
    if missed:
        lines.append("Where a control did not go wrong, its check's pass proves little.")
    return lines


def _lines(frameworks: Mapping[str, str], seconds: float, problems: list[str]) -> Iterator[str]:
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield f"Strideway {sw.__version__}, {python}"
    yield f"CUDA driver: {driver_summary()}"
    if not has_gpu():
        problems.append("there is no usable NVIDIA GPU here, so nothing was checked")
        return
    results = []
    for result in runner.run(frameworks, seconds):
        results.append(result)
        yield line_of(result)
    yield from summary_of(results)
    problems += problems_in(results)


def check_gpu(output: str, only: Sequence[str], seconds: float) -> int:
    """Writes each line at once, since the machine may be taken away at any moment."""
    frameworks = runner.installed()
    if missing := set(only) - set(frameworks):
        known = ", ".join(frameworks) or "none"
        raise ValueError(f"{min(missing)!r} is not among the installed GPU frameworks ({known})")
    problems: list[str] = []
    try:
        file = open(output, "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        reraise_interrupt(error)
        raise ValueError(f"{output!r} cannot be written: {error.strerror}") from error
    with file:

        def say(line: str) -> None:
            print(line, file=file)
            print(line, flush=True)

        for line in _lines(
            {name: frameworks[name] for name in only or frameworks}, seconds, problems
        ):
            say(line)
        for problem in problems:
            say(f"FAILED: {problem}")
    return 1 if problems else 0
