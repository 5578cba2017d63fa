"""Reads tensors of no known framework, by whichever protocol they speak."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._errors import ConversionError, refusal, type_name
from .._process.signals import reraise_interrupt
from . import arrays, dlpack
from .dlpack import PendingExport, exchange_api, is_capsule, read_dlpack
from .interfaces import read_cuda_interface, read_interface

_ATTRIBUTES = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")


def reader(cls: type) -> _core.Reader | None:
    if is_capsule(cls):
        return _core.Reader(None, _core.ReadSpec(_core.Protocol.CAPSULE))
    if api := exchange_api(cls):
        return _core.Reader(None, _core.ReadSpec(_core.Protocol.EXCHANGE_API, api=api))
    if any(hasattr(cls, name) for name in _ATTRIBUTES) or _core.has_buffer(cls):
        return _core.Reader(None, spec(cls), fallback=read_any)
    return None


def spec(cls: type) -> _core.ReadSpec | None:
    """The choice that `read_any` would make, where the type alone settles it."""
    if issubclass(cls, type):
        return None
    if hasattr(cls, "__dlpack__"):
        return dlpack.spec(cls)
    is_open = cls.__dictoffset__ or hasattr(cls, "__getattr__")  # instances may have more
    if _core.has_buffer(cls) and not is_open and not hasattr(cls, "__array_interface__"):
        return _core.ReadSpec(_core.Protocol.BUFFER)
    return None


def speaks_a_protocol(x: object) -> bool:
    """For objects whose type says nothing."""
    try:
        return any(getattr(x, name, None) is not None for name in _ATTRIBUTES)
    except Exception as error:  # a third party's __getattr__ may raise anything
        reraise_interrupt(error)
        return False


def read_any(x: Any) -> _core.Tensor | PendingExport:
    if isinstance(x, type):
        raise _no_tensor(x)
    if hasattr(x, "__dlpack__"):
        # A wrapper that lends out its tensor's own method is read as that tensor, by its guards.
        exporter = getattr(x.__dlpack__, "__self__", x)
        is_forwarded = exporter is not x and hasattr(type(exporter), "__dlpack__")
        return _core.read_raw(exporter) if is_forwarded else read_dlpack(x)
    # Where there are both, a buffer may be only the bytes that the interface describes.
    if hasattr(x, "__array_interface__"):
        return read_interface(x, x.__array_interface__)
    if _core.has_buffer(type(x)):
        return _core.read_buffer(x)
    if hasattr(x, "__cuda_array_interface__"):
        return read_cuda_interface(x)
    if hasattr(type(x), "__array__"):
        return arrays.read_in_place(x)
    raise _no_tensor(x)


ANY_READER = _core.Reader(None, fallback=read_any)


def _no_tensor(x: object) -> ConversionError:
    return refusal(
        "not-a-tensor",
        f"an object of type {type_name(type(x))} is not a tensor",
        "pass an object with __dlpack__, __array_interface__ or a buffer, such as np.asarray(x)",
    )
