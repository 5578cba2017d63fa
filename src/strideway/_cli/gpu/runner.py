"""Runs the checks in a child process, and goes on in a new one if that dies or hangs."""

from __future__ import annotations

import math
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import strideway as sw

from ... import _core
from ..._errors import summary_of
from ..._process.signals import reraise_interrupt
from ...conformance._children import Child, Died
from .checks import CHECKS, Check, Verdict
from .frameworks import FRAMEWORKS, GpuFramework

START = "starts on the GPU"
_LONGEST_STEP = 90  # seconds, after which a check or an import has hung
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Result(NamedTuple):
    check: str
    pair: str  # as "torch to jax", or one name
    verdict: Verdict
    detail: str = ""


def installed() -> dict[str, str]:
    return {name: path for name, path in FRAMEWORKS.items() if find_spec(name)}


def run(
    frameworks: Mapping[str, str], seconds: float, *, quick_seconds: float | None = None
) -> Iterator[Result]:
    """Ends within `seconds`. A quick run checks for only so long, with no control or timing."""
    deadline = time.monotonic() + seconds
    working, done = dict(frameworks), set[tuple[str, str]]()
    while True:
        step = None
        try:
            arguments = [working, list(done), quick_seconds]
            with Child(_serve, arguments, environment=_ENVIRONMENT) as child:
                while message := child.receive(min(deadline, time.monotonic() + _LONGEST_STEP)):
                    if message == "restart":
                        break
                    step = tuple(message) if len(message) == 2 else None
                    if step is None:
                        yield from _noted(Result(*message), working, done)
                else:
                    return
        except Died as death:
            if time.monotonic() >= deadline:
                yield Result("the remaining checks", "", "not run", "the time ran out")
                return
            check, pair = step or ("the child process", "")
            died = Result(check, pair, "fail", f"it died: {death}")
            is_control = died.check.endswith("(control)")
            yield from _noted(
                died._replace(verdict="fault shown") if is_control else died, working, done
            )
            if step is None:
                return


def _noted(result: Result, working: dict[str, str], done: set[tuple[str, str]]) -> list[Result]:
    """Each new child starts the frameworks again, which is news only if it fails."""
    is_news = result[:2] not in done or result.verdict == "fail"
    done.add(result[:2])
    if result.check == START and result.verdict == "fail":
        del working[result.pair]
    return [result] * is_news


def _serve(
    send: Callable[[Any], None],
    paths: dict[str, str],
    done: list[list[str]],
    quick_seconds: float | None,
) -> None:
    """The child's side. It names each step before it takes it."""
    frameworks = [each for name, path in paths.items() if (each := _start(send, name, path))]
    deadline = time.monotonic() + (math.inf if quick_seconds is None else quick_seconds)
    for check in CHECKS:
        if quick_seconds is not None and check.kind in ("control", "timing"):
            continue
        for group in check.groups(frameworks):
            step = [check.name, " to ".join(each.name for each in group)]
            if step in done:
                continue
            if time.monotonic() > deadline:
                return send(None)
            send(step)
            send([*step, *outcome(check, group)])
            if check.spoils_process or not _is_gpu_usable():
                return send("restart")
    return send(None)


def _start(send: Callable[[Any], None], name: str, path: str) -> GpuFramework | None:
    send([START, name])
    try:
        framework: GpuFramework = pkgutil.resolve_name(path)()
        framework.get(framework.clone(framework.full(1, 1)))
    except Exception as error:
        reraise_interrupt(error)
        send([START, name, "fail", summary_of(error)])
        return None
    send([START, name, "pass", str(framework.library.__version__)])
    return framework


def outcome(check: Check, group: tuple[GpuFramework, ...]) -> tuple[Verdict, str]:
    try:
        return check.run(*group)
    except Exception as error:
        reraise_interrupt(error)
        return "fault shown" if check.kind == "control" else "fail", summary_of(error)


def _is_gpu_usable() -> bool:
    """After a kernel's fault, every later call in the process fails."""
    try:
        _core.cuda_finish(0, None)
        sw.synchronize()
    except sw.ConversionError:
        return False
    return True
