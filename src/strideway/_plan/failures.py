"""The errors that the C core asks for when something goes wrong."""

from __future__ import annotations

from math import prod

from .._core import ErrorCode
from .._errors import (
    ConversionError,
    Reason,
    TooLargeError,
    error_from,
    refusal,
    summary_of,
    type_name,
)
from .._model import dtypes
from .planner import Decision

_CORE_ERRORS = {
    ErrorCode.MALFORMED: (
        "malformed",
        "the tensor's description is invalid: ",
        "report this to the library that made the tensor, and pass a NumPy array meanwhile",
    ),
    ErrorCode.SUB_BYTE: ("sub-byte", "", "cast it to a wider type in its own framework"),
    ErrorCode.CUDA_DRIVER: (
        "cuda-driver",
        "the CUDA driver failed: ",
        "check the driver with nvidia-smi; an earlier kernel's fault also shows up here",
    ),
    ErrorCode.FILE: ("truncated", "", "load it again, once nothing else is writing to it"),
    ErrorCode.GRAPH_CAPTURE: (
        "graph-capture",
        "",
        "make the capturing stream every framework's current one",
    ),
}


def failed(code: int, message: bytes) -> Exception:
    """For an error of the C core, which has a code and a message."""
    stable_code, lead, fix = _CORE_ERRORS[ErrorCode(code)]
    return refusal(stable_code, lead + message.decode(errors="replace"), fix)


def bad_capsule(name: bytes) -> Exception:
    text = name.decode(errors="replace")
    if text.startswith("used_dltensor"):
        return refusal(
            "capsule",
            f"the capsule has been used (its name is '{text}'), and can be consumed only once",
            "pass the tensor itself, or export a new capsule",
        )
    return refusal(
        "capsule",
        f"a capsule with the name '{text}' is not a DLPack tensor",
        "pass the tensor itself, or what its __dlpack__() returns",
    )


def unknown_dtype(description: str) -> Exception:
    return refusal(
        "dtype",
        f"{description} is not a numeric type that frameworks can exchange",
        'cast it first, as with x.astype("float32"), or pick one field of a structure',
    )


def too_large(shape: tuple[int, ...], dtype_number: int) -> Exception:
    dtype = dtypes.ALL[dtype_number]
    message = (
        f"there is not enough memory for {prod(shape) * dtype.size:,} bytes: a {dtype.name} "
        f"tensor of shape {shape}"
    )
    return error_from(TooLargeError, [Reason("memory", message, "work on a slice at a time")])


def unreadable(cls: type, error: Exception) -> Exception:
    if isinstance(error, ConversionError):
        if not error._reasons:  # a plugin's own
            error._reasons = (Reason("unreadable", str(error), ""),)
        return error
    message = f"this {type_name(cls)} could not be read ({summary_of(error)})"
    return refusal("unreadable", message, "make it a plain, dense tensor first", error)


def rejected(decision: Decision, error: Exception) -> Exception:
    if isinstance(error, ConversionError):
        return error
    message = f"{decision.facts.target.title} did not take the tensor ({summary_of(error)})"
    return refusal("rejected", message, "see the framework's error, which is the cause", error)
