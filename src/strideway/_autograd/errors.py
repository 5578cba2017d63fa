"""The refusals that more than one bridge gives."""

from __future__ import annotations

from .._errors import ConversionError, Reason, error_from, refusal

GIVE_OUT_LIKE = (
    "give the results' shapes and dtypes, as in sw.wrap(..., out_like=lambda x: x). "
    "They cannot depend on values inside jit or compile"
)


class UnsupportedError(ConversionError, NotImplementedError):
    """The pair of frameworks cannot do what was asked."""


class WroteToInput(ConversionError):
    """The function changed an input, whose memory its caller may share."""


class NeedsValues(ConversionError):
    """The shapes of the results are wanted, and only a run would tell."""


class NeedsLoop(Exception):
    """The inner framework cannot batch this function, so the outer one must loop over it."""


def unsupported(message: str, fix: str) -> UnsupportedError:
    return error_from(UnsupportedError, [Reason("unsupported", message, fix)])


def not_repeatable(name: str) -> ConversionError:
    return refusal(
        "not-repeatable",
        f"{name} gave other results when it was run again for its gradient: something that it "
        "reads has changed since the forward pass, or it draws random numbers",
        "pass whatever changes, such as weights or a key, as an argument",
    )


def no_second_order(name: str, why: str) -> UnsupportedError:
    """The outer framework sends the terms of a second order back one at a time, where the inner
    one alone would add them up first."""
    message = f"{name} has no second order here, since {why}"
    return unsupported(message, "take the inner derivative inside the function, or leave that out")


def lost_state(name: str, what: str, fix: str) -> UnsupportedError:
    return unsupported(f"{name} changed {what}, and the change cannot reach its caller", fix)
