"""What Strideway raises, and the reasons that its errors and plans are made of."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar


def printable(text: str) -> str:
    """Spells out control characters as `repr` does, so that users' text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Printable(Exception):
    """The base of Strideway's errors and warnings, whose only control character is the newline."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class _ReasonFields(NamedTuple):
    code: str
    message: str
    fix: str


class Reason(_ReasonFields):
    """Why a tensor is copied or refused. `code` is stable; `fix` is the way out."""

    __slots__ = ()

    def __new__(cls, code: str, message: str, fix: str) -> Reason:
        return super().__new__(cls, code, printable(message), printable(fix))


class ConversionError(Printable, BufferError, ValueError):
    """Strideway cannot give a result with the right values, or an argument is wrong.

    It is both a `BufferError` and a `ValueError`. The message names the cause and a fix, and the
    attribute `code` names the cause in a way that stays the same between releases.

    >>> try:
    ...     sw.convert(np.array([300]), "torch", dtype="uint8")
    ... except sw.ConversionError as error:
    ...     print(f"{error.code}: {error}")
    overflow: the int64 value 300 overflows uint8, whose range is 0 to 255.
      fix: dtype=None  # or a wider one
    """

    __module__ = "strideway"
    code: str | None = None  # a stable name for the first cause, such as "truncated"
    _reasons: tuple[Reason, ...] = ()
    _location: tuple[str, int | None, str] | None = None  # a path, an item, and the bare message

    def __reduce__(self) -> tuple[Any, ...]:
        # Not all of __dict__: it may hold a capsule, which cannot be pickled.
        return type(self), self.args, {"code": self.code}


class CopyRequiredError(ConversionError):
    """The `ConversionError` for a copy that `copy=False`, `view` or a strict `watch` forbids.

    >>> try:
    ...     sw.convert(np.arange(3)[::-1], "torch", copy=False)
    ... except sw.CopyRequiredError as error:
    ...     print(error.code)
    negative-strides
    """

    __module__ = "strideway"


class TooLargeError(ConversionError, MemoryError):
    """The result does not fit in memory."""


class PrecisionWarning(Printable, UserWarning):
    """Floats were narrowed to 32 bits for JAX, although you did not ask for that with `dtype=`.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", sw.PrecisionWarning)
    ...     sw.convert(np.array([0.1]), "jax")
    Traceback (most recent call last):
    strideway.PrecisionWarning: float64 loses precision as float32, ...
    """

    __module__ = "strideway"


class UnconvertedWarning(Printable, UserWarning):
    """Some leaves of a tree are arrays or hold tensors, and were left as they were.

    To make it an error:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", sw.UnconvertedWarning)
    ...     sw.convert({"names": np.array(["a", "b"])}, "strideway")
    Traceback (most recent call last):
    strideway.UnconvertedWarning: 1 leaf was not converted:
      'names': this numpy.ndarray has text, which frameworks cannot exchange
        fix: x = x.tolist()
    """

    __module__ = "strideway"


_Error = TypeVar("_Error", bound=ConversionError)


def error_from(kind: type[_Error], reasons: Sequence[Reason], lead: str = "") -> _Error:
    causes = "; ".join(reason.message for reason in reasons)
    fixes = dict.fromkeys(reason.fix for reason in reasons)
    lines = f"{lead}{causes}.", *(f"  fix: {fix}" for fix in fixes)
    error = kind("\n".join(map(printable, lines)))
    error._reasons = tuple(reasons)
    error.code = reasons[0].code if reasons else None
    return error


def refusal(code: str, message: str, fix: str, cause: Exception | None = None) -> ConversionError:
    error = error_from(ConversionError, [Reason(code, message, fix)])
    if cause is not None:
        error.__cause__ = cause
    return error


def type_name(cls: type) -> str:
    prefix = "" if cls.__module__ == "builtins" else f"{cls.__module__}."
    return printable(prefix + cls.__qualname__)


def summary_of(error: BaseException) -> str:
    """One line of a framework's error, which may come with a C++ backtrace."""
    first_line = str(error).strip().partition("\n")[0]
    return printable(f"{type(error).__name__}: {first_line[:200].rstrip('.')}")


def unexchangeable(dtype: object, fix: str) -> ConversionError:
    return refusal("dtype", f"the dtype {dtype} cannot be exchanged with other frameworks", fix)


def has_nulls(count: int, fix: str) -> ConversionError:
    nulls = "1 null" if count == 1 else f"{count} nulls"
    return refusal("nulls", f"it has {nulls}, which no tensor can hold", fix)


def bad_producer(x: object, problem: str, cause: Exception | None = None) -> ConversionError:
    message = f"{type_name(type(x))}.{problem}"
    return refusal(
        "unreadable", message, "x = np.asarray(x)  # and report this to its library", cause
    )


def caller() -> tuple[FrameType, int]:
    """The nearest frame outside Strideway, and its stack level for a warning."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("strideway."):
        frame, level = frame.f_back, level + 1
    return frame, level
