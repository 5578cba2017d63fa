"""Lets the exception of a signal handler through code that catches failures.

Python runs a handler between any two instructions of the main thread. So the TimeoutError of an
alarm can appear inside any `try`, where it looks like a failure of the code that was tried.
"""

from __future__ import annotations

import sys
from functools import partial
from itertools import pairwise
from types import FrameType, TracebackType

_VARARGS = 0x04  # inspect.CO_VARARGS, without that module's cost


def reraise_interrupt(error: BaseException) -> None:
    """The first line of every `except` that is broad enough to catch a handler's exception."""
    if is_interrupt(error):
        try:
            raise error
        finally:
            del error  # or this frame and the traceback would keep each other alive


class tolerating:
    """As `contextlib.suppress`, except that an interrupt comes through."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not is_interrupt(error)


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal handler raised `error`. The type does not tell, but the traceback does."""
    entry, left = error.__traceback__, []
    while entry:
        if not _is_running(entry.tb_frame):  # reading its variables would keep them alive
            left.append(entry.tb_frame)
        entry = entry.tb_next
    installed = _installed_handlers() if left else []
    return any(frame.f_code in installed or _was_called_as_a_handler(frame) for frame in left)


def _installed_handlers() -> list[object]:
    """Their code. It identifies a handler that has deleted its arguments, as many do."""
    signal = sys.modules["_signal"]  # `signal` wraps each answer in an enum, at 20 times the cost
    found = []
    for handler in filter(callable, map(signal.getsignal, range(1, signal.NSIG))):
        while isinstance(handler, partial):
            handler = handler.func
        function = handler if hasattr(handler, "__code__") else type(handler).__call__
        found.append(getattr(function, "__code__", None))
    return found


def _was_called_as_a_handler(frame: FrameType) -> bool:
    """With a number and the interrupted frame. This identifies one that has removed itself."""
    code, variables = frame.f_code, frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    return any(type(a) is int and type(b) is FrameType for a, b in pairwise(arguments))


def _is_running(frame: FrameType) -> bool:
    caller: FrameType | None = sys._getframe(1)
    while caller and caller is not frame:
        caller = caller.f_back
    return caller is not None
