"""Python's numbers and strings, where they stand beside tensors or in their place."""

from __future__ import annotations

from enum import Enum
from numbers import Number
from os import PathLike
from typing import Any

from .. import _core
from .._errors import ConversionError, refusal, type_name
from .._frameworks.pytrees import is_payload
from .._frameworks.tensordict import payload_data
from .._model import dtypes
from .._model.views import StridedView
from .._plan.paths import located
from .overlaps import staged


def is_plain_number(x: object) -> bool:
    return isinstance(x, int | float | complex)


def is_value(x: object) -> bool:
    return isinstance(x, Number | str | bytes | Enum | PathLike)


def unwrapped(x: Any) -> Any:
    """What a TensorDict holds beside its tensors, or else `x` itself."""
    return payload_data(x) if is_payload(type(x)) else x


def tensor_of_number(number: object) -> _core.Tensor:
    """Of rank 0, with the widest dtype of the number's kind."""
    (column,), *_ = _core.read_columns([number], None, None, None)
    ((row, *_),) = _core.parts_of(column)
    return StridedView.of(row)._replace(shape=(), strides=()).tensor()


def value_of(tensor: _core.Tensor, like: Any, path: str) -> Any:
    """The one number in a tensor, as a number of the kind of `like`."""
    kinds = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
    dtype = next(name for cls, name in kinds.items() if isinstance(like, cls))
    try:
        return _core.convert(staged(tensor, dtype, None), "numpy").item()
    except ConversionError as error:
        raise located(error, path) from None


def check_same_value(held: Any, given: Any, path: str) -> None:
    """For a leaf of a destination that is no tensor."""
    are_values = is_value(held) and is_value(given)
    if are_values and (held == given or (held != held and given != given)):
        return
    shown = f"{given!r:.60}" if is_value(given) or given is None else "a tensor"
    message = (
        f"the destination has {held!r:.60} and the source {shown}, and only tensors are written"
    )
    fix = "destination = sw.restore(destination, source)  # or leave it out"
    raise located(refusal("plain-value", message, fix), path)


def bad_number(problem: str, x: Any, dtype: int = 0) -> ConversionError:
    """For the core, as it reads Python's numbers and lists of them."""
    if problem == "large":
        shown = (
            f"an integer of {x.bit_length()} bits" if x.bit_length() > 256 else f"the integer {x}"
        )
        return refusal("overflow", f"{shown} does not fit 64 bits", "make it a float or a string")
    if problem == "mixed":
        message = f"no one dtype holds both {x!r} and the list's {dtypes.ALL[dtype].name} values"
        return refusal("dtype", message, "make the list an array, with the dtype that you want")
    if problem == "ragged":
        message = "the lists within this item differ in length, so it is no tensor"
        return refusal("shape", message, "pad the item by itself first, with sw.stack(item, pad=0)")
    message = f"the list holds a {type_name(type(x))}, which is not a number"
    return refusal("structure", message, "name only lists of numbers, as in pad={'tokens': 0}")
