"""Says which leaves were not converted although they are or hold tensors, and what to do."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

from .._errors import (
    ConversionError,
    Reason,
    UnconvertedWarning,
    caller,
    error_from,
    type_name,
)
from .._plan.paths import grouped
from .._process.signals import tolerating
from .._tables import counted
from .kinds import Kind, kind_of
from .search import find_tensor

_NUMERIC = re.compile(r"q?u?int\d|b?float\d|b?complex\d|bits|bool", re.IGNORECASE)

# A method of the object, and the statement that gets its tensors out by it.
_WAYS_OUT = {
    "state_dict": "x = x.state_dict()",
    "get_weights": "x = x.get_weights()",
    "keys": "x = dict(x)",
    "__iter__": "x = list(x)",
}


def why_left_behind(x: Any) -> Reason | None:
    """For an object that is neither a tensor nor a node. None if it is a plain value."""
    cls: Any = type(x)
    if kind_of(cls) is Kind.SPARSE:
        fix = "x = x.toarray()" if hasattr(cls, "toarray") else "x = x.todense()"
        return Reason("sparse", f"a {type_name(cls)} is sparse, and a tensor is dense", fix)
    if any(hasattr(cls, f"__arrow_c_{name}__") for name in ("array", "stream", "device_array")):
        message = f"a {type_name(cls)} offers only Arrow's interface"
        return Reason("arrow", message, "x = pyarrow.array(x)  # or pyarrow.table(x)")
    if find_tensor(x) is None:
        return None
    message = f"a {type_name(cls)} holds tensors, and Strideway cannot rebuild it"
    return Reason("holds-tensors", message, _way_out_of(cls))


def _way_out_of(cls: type) -> str:
    if fix := next((fix for method, fix in _WAYS_OUT.items() if hasattr(cls, method)), None):
        return fix
    items = "vars(x)" if cls.__dictoffset__ else "{name: getattr(x, name) for name in x.__slots__}"
    return f"x = {items}  # or register its class as a pytree node"


def cannot_hold(x: Any, cause: Exception) -> Reason:
    message = f"a {type_name(type(x))} cannot be rebuilt with the converted tensors ({cause})"
    return Reason("cannot-hold", message, _way_out_of(type(x)))


def beside_the_children(x: Any) -> Reason:
    message = f"a {type_name(type(x))} has tensors beside its items, which stay as they are"
    return Reason("attribute", message, "make them fields or items, or convert them by themselves")


def has_numbers(x: Any) -> bool:
    """Whether its dtype is surely numeric. One that states no dtype counts as such."""
    dtype = _dtype_of(x)
    if dtype is None or getattr(dtype, "kind", None) in ("b", "i", "u", "f", "c"):
        return True
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    return bool(_NUMERIC.match(str(name).removeprefix("torch.")))


def _dtype_of(x: Any) -> Any:
    with tolerating(Exception):
        dtype = getattr(x, "dtype", None)
        return getattr(x, "type", None) if dtype is None else dtype
    return None


def not_numbers(x: Any, known: Reason | None = None) -> Reason:
    """For an array of text, objects, dates or records. `known` is its adapter's refusal."""
    dtype = _dtype_of(x)
    kind = getattr(dtype, "kind", "")
    is_numpys = type(dtype).__module__.startswith("numpy")
    array = "x" if hasattr(x, "tolist") else "np.asarray(x)"
    if is_numpys and dtype.names:
        fix = f"x = {{name: {array}[name] for name in x.dtype.names}}"
    elif is_numpys and kind in "mM":
        fix = f'x = {array}.astype("int64")'
    elif is_numpys:
        fix = f"x = {array}.tolist()"
    elif method := next((m for m in ("to_pylist", "to_list") if hasattr(x, m)), None):
        fix = f"x = x.{method}()"
        fix += f"  # or {known.fix}" if known else ""
    else:
        fix = known.fix if known else "cast it to numbers in its own library"
    what = "text" if is_numpys and kind in "UST" else f"the dtype {dtype}"
    message = f"this {type_name(type(x))} has {what}, which frameworks cannot exchange"
    return Reason("dtype", message, fix)


def excuse_for(x: Any, error: Exception) -> Reason | None:
    """Why an array that could not be read is left in its tree, or None if it must raise."""
    if not isinstance(error, ConversionError) or not error._reasons:
        return None
    reason = error._reasons[0]
    if reason.code == "dtype" and not has_numbers(x):
        return not_numbers(x, reason)
    return reason if kind_of(type(x)) is Kind.ARRAY else None  # type: ignore[arg-type]


def with_own_fix(x: Any, error: Exception) -> Exception:
    """The core advises a cast for any dtype that it does not know, which is no help for text."""
    reason = excuse_for(x, error)
    if reason is None or reason.code != "dtype":
        return error
    assert isinstance(error, ConversionError)
    return error_from(ConversionError, [error._reasons[0]._replace(fix=reason.fix)])


def warn_unconverted(skipped: Mapping[str, Reason]) -> None:
    if not skipped:
        return
    lines = [f"{counted(len(skipped), 'leaf was', 'leaves were')} not converted:"]
    for paths, message, fix in grouped(skipped):
        lines += [f"  {paths}: {message}", f"    fix: {fix}"]
    warnings.warn("\n".join(lines), UnconvertedWarning, stacklevel=caller()[1])
