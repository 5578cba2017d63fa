"""How a checkpoint's errors name their file and quote from it."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._errors import ConversionError, refusal

_MOST_LISTED = 8

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 200, 2


def quoted(value: object) -> str:
    """What comes from a file may be of any length, and hold control characters."""
    return _brief.repr(value)


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(quoted, names[:_MOST_LISTED])) + rest


def damaged(code: str, message: str) -> ConversionError:
    return refusal(
        code, message, "download the checkpoint again, or report this to whoever wrote it"
    )


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Starts the message of any refusal with the place that it concerns."""
    try:
        yield
    except ConversionError as error:
        error.args = (f"{place}: {error}",)
        raise
