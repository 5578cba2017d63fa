"""Brings the error of a handle to someone who can see it.

Some of `multiprocessing`'s own threads drop a message whose pickling or loading raises, or die of
it. Whoever waits for that message would then wait for ever.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

from .._errors import ConversionError

_CARRIERS = (
    "strideway.",
    "multiprocessing.connection",
    "multiprocessing.queues",
    "multiprocessing.reduction",
)


class UnopenedTensor:
    """Takes the place of a shared tensor that a `Pool` could not receive. Any use raises why."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __dlpack__(self, **_: object) -> NoReturn:
        raise ConversionError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise ConversionError(self._message)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnopenedTensor, (self._message,)

    def __repr__(self) -> str:
        return f"<{self._message}>"


def _callers() -> Iterator[tuple[str, str]]:
    """The module and name of each function, up to the one that sends or receives the message."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        yield module, frame.f_code.co_name
        frame = frame.f_back if module.startswith(_CARRIERS) else None


def fail_to_send(error: ConversionError) -> tuple[Any, ...]:
    """Raises, except on a queue's own thread: there it gives a message that raises on arrival."""
    if ("multiprocessing.queues", "_feed") in _callers():
        return fail_to_receive, (error,)
    raise ConversionError(*error.args) from error.__cause__


def fail_to_receive(error: ConversionError) -> UnopenedTensor:
    """Raises, except where a pool takes in its tasks and results."""
    if any(module == "multiprocessing.pool" for module, _ in _callers()):
        return UnopenedTensor(str(error))
    # A new one: `error` is held by this frame, and would keep every caller's variables alive.
    raise ConversionError(*error.args) from error.__cause__
