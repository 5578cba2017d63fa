"""Reads tensors of no known framework, by whichever protocol they speak."""

from __future__ import annotations

import sys
from typing import Any

from .. import _core, _dtypes
from .._errors import ConversionError, refusal, summary_of, type_name
from .._facts import HOST, Access, Mark
from .._tensor import device_name
from .base import not_on_host, unexchangeable

EXCHANGE_API = "__dlpack_c_exchange_api__"
_DLPACK_VERSION = (1, 3)
_HOST_DEVICES = (HOST, 3, 11)  # with CUDA's and ROCm's pinned memory
_ATTRIBUTES = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")


def _is_capsule(cls: type) -> bool:
    return cls.__name__ == "PyCapsule" and cls.__module__ == "builtins"


def exchange_api(cls: type) -> object:
    """The type's C exchange API, unless a subclass has overridden `__dlpack__` since."""
    for base in cls.__mro__:
        if EXCHANGE_API in vars(base):
            api = getattr(cls, EXCHANGE_API)
            return api if _core.is_exchange_api(api) else None
        if "__dlpack__" in vars(base):
            break
    return None


def reader(cls: type) -> _core.Reader | None:
    if _is_capsule(cls):
        return _core.Reader(None, protocol="capsule")
    if api := exchange_api(cls):
        return _core.Reader(None, protocol=api)
    if any(hasattr(cls, name) for name in _ATTRIBUTES) or _core.has_buffer(cls):
        return ANY_READER
    return None


def speaks_a_protocol(x: object) -> bool:
    """For objects whose type says nothing."""
    try:
        return any(getattr(x, name, None) is not None for name in _ATTRIBUTES)
    except Exception:  # a stranger's __getattr__ may raise anything
        return False


def read_any(x: Any) -> _core.Tensor:
    if isinstance(x, type):
        raise _no_tensor(x)
    if hasattr(x, "__dlpack__"):
        return read_dlpack(x)
    # Where there are both, a buffer may be only the bytes that the interface describes.
    if hasattr(x, "__array_interface__"):
        return _read_interface(x)
    if _core.has_buffer(type(x)):
        return _core.read(x, "buffer")
    if hasattr(x, "__cuda_array_interface__"):
        raise not_on_host("cuda")
    raise _no_tensor(x)


ANY_READER = _core.Reader(None, careful=read_any)


def _no_tensor(x: object) -> ConversionError:
    return refusal(
        "not-a-tensor",
        f"an object of type {type_name(type(x))} is no tensor",
        "pass an object with __dlpack__, __array_interface__ or a buffer, such as np.asarray(x)",
    )


def _bad_producer(x: object, problem: str, cause: Exception | None = None) -> ConversionError:
    message = f"{type_name(type(x))}.{problem}"
    return refusal("unreadable", message, "mend the producer, or pass np.asarray(x)", cause)


def read_dlpack(x: Any) -> _core.Tensor:
    _check_device(x)
    tensor = _core.read(x, _export(x))
    device_type, number = tensor.__dlpack_device__()
    if device_type == HOST:
        return tensor
    del tensor  # or the traceback would keep the export alive
    device = device_name(device_type, number)
    if hasattr(x, "__dlpack_device__"):
        problem = f"__dlpack_device__ says the CPU, but its capsule is on the device '{device}'"
        raise _bad_producer(x, problem)
    raise not_on_host(device)


def _check_device(x: Any) -> None:
    """Exporting from another device could synchronise it, so the question comes first."""
    if not hasattr(x, "__dlpack_device__"):
        return
    try:
        device_type, number = x.__dlpack_device__()
        device = int(device_type), int(number or 0)
    except Exception as error:
        raise _bad_producer(x, f"__dlpack_device__ failed ({summary_of(error)})", error) from error
    if device[0] not in _HOST_DEVICES:
        raise not_on_host(device_name(*device))


def _export(x: Any) -> object:
    try:
        try:
            capsule = x.__dlpack__(max_version=_DLPACK_VERSION)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = x.__dlpack__()
    except MemoryError:
        raise
    except Exception as error:
        raise _bad_producer(x, f"__dlpack__ failed ({summary_of(error)})", error) from error
    if not _is_capsule(type(capsule)) or _core.is_exchange_api(capsule):
        raise _bad_producer(
            x, f"__dlpack__ returned a {type_name(type(capsule))}, not a tensor's capsule"
        )
    return capsule


_STANDARD_DTYPES = {f"{each.kind}{each.size}": each for each in _dtypes.ALL if each.is_standard}
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"


def _read_interface(x: Any) -> _core.Tensor:
    interface = x.__array_interface__
    if interface.get("mask") is not None:
        raise refusal("masked", "its array interface has a mask", "fill the masked elements first")
    typestr = interface["typestr"]
    dtype = _STANDARD_DTYPES.get(typestr.lstrip("<>|="))
    if dtype is None:
        raise unexchangeable(typestr, "cast it to a plain numeric type first")

    data, buffer = interface.get("data"), None
    if isinstance(data, tuple):
        address, readonly = data
    else:
        buffer = _core.read(x if data is None else data, "buffer")
        address, readonly = buffer.ptr + interface.get("offset", 0), buffer.readonly
    strides = interface.get("strides")
    tensor = _core.describe(
        address or 0,
        tuple(interface["shape"]),
        None if strides is None else tuple(strides),
        dtype.number,
        (x, interface, buffer),  # any of them may be what holds the memory
        Access.READ_ONLY if readonly else Access.WRITABLE,
        Mark.BYTE_SWAPPED if typestr[0] == _FOREIGN_ORDER and dtype.size > 1 else Mark.NONE,
        None,
    )
    if buffer is not None and tensor.nbytes:
        (_, low, high, _), (_, first, last, _) = _core.span(tensor), _core.span(buffer)
        if low < first or high > last:
            raise _bad_producer(x, "__array_interface__ reaches outside its data")
    return tensor
