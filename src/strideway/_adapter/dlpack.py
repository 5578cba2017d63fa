"""Asks a producer for its tensor by DLPack."""

from __future__ import annotations

from types import FunctionType
from typing import Any, NamedTuple

from .. import _core
from .._errors import ConversionError, bad_producer, summary_of, type_name
from .._model.devices import (
    CUDA,
    HOST,
    LEGACY_STREAM,
    Device,
    Stream,
    device_name,
    kind_of,
    plain_type,
)
from .._model.dtypes import DType
from .._model.facts import Access
from .._process.signals import reraise_interrupt

EXCHANGE_API = "__dlpack_c_exchange_api__"
_DLPACK_VERSION = (1, 4)
_VARKEYWORDS = 0x08  # inspect.CO_VARKEYWORDS, without that module's cost


def is_capsule(cls: type) -> bool:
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


def spec(cls: type) -> _core.ReadSpec | None:
    """Has C call the type's two methods, for a tensor in host memory."""
    method: Any = getattr(cls, "__dlpack__", None)  # a property may lend out another's method
    if not (callable(method) and hasattr(cls, "__dlpack_device__")):
        return None
    # Only the signature can show that no instance takes a version. One that failed cannot.
    code = method.__code__ if isinstance(method, FunctionType) else None
    is_legacy = code and not code.co_flags & _VARKEYWORDS and "max_version" not in code.co_varnames
    return _core.ReadSpec(_core.Protocol.DLPACK, is_legacy=bool(is_legacy))


class PendingExport(NamedTuple):
    """A CUDA tensor whose producer must be told which stream will use it.

    A reader's fallback may return one in place of a Tensor.
    """

    producer: Any
    number: int
    dtype: DType | None = None  # if the producer's export mislabels it

    def export(self, stream: Stream) -> _core.Tensor:
        x = self.producer
        tensor = _core.read_capsule(_export(x, stream=stream.handle or LEGACY_STREAM), x, stream)
        if (found := tensor.__dlpack_device__()) != (CUDA, self.number):
            del tensor  # or the traceback would keep the export alive
            raise misplaced(x, (CUDA, self.number), found)
        if self.dtype is None or self.dtype.name == tensor.dtype:
            return tensor
        layout = tensor.ptr, tensor.shape, tensor.strides, self.dtype.number
        return _core.describe(
            *layout, base=tensor, access=Access.UNSTATED, device=found, stream=stream
        )


def misplaced(x: object, said: tuple[int, int], found: tuple[int, int]) -> ConversionError:
    if not hasattr(x, "__dlpack_device__"):
        return bad_producer(x, f"__dlpack_device__ is missing, on '{device_name(*found)}'")
    where = "the CPU" if said[0] == HOST else f"'{device_name(*said)}'"
    problem = f"says {where}, but its capsule is on the device '{device_name(*found)}'"
    return bad_producer(x, f"__dlpack_device__ {problem}")


def read_dlpack(x: Any) -> _core.Tensor | PendingExport:
    device = _dlpack_device_of(x)
    if device[0] == CUDA:
        return PendingExport(x, device[1])
    tensor = _core.read_capsule(_export(x), x)
    if (found := tensor.__dlpack_device__())[0] != device[0]:
        del tensor  # or the traceback would keep the export alive
        raise misplaced(x, device, found)
    return tensor


def _dlpack_device_of(x: Any) -> tuple[int, int]:
    if not hasattr(x, "__dlpack_device__"):
        return HOST, 0
    try:
        device_type, number = x.__dlpack_device__()
        return plain_type(int(device_type)), int(number or 0)
    except Exception as error:
        reraise_interrupt(error)
        raise bad_producer(x, f"__dlpack_device__ failed ({summary_of(error)})", error) from error


def device_of(x: Any) -> Device | None:
    try:
        device_type, number = _dlpack_device_of(x)
    except ConversionError:
        return None
    return Device("cpu") if device_type == HOST else Device(kind_of(device_type), number)


def _export(x: Any, **keywords: int) -> object:
    try:
        try:
            capsule = x.__dlpack__(max_version=_DLPACK_VERSION, **keywords)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = x.__dlpack__(**keywords)
    except MemoryError:
        raise
    except Exception as error:
        reraise_interrupt(error)
        raise export_failed(x, error) from error
    if not is_capsule(type(capsule)) or _core.is_exchange_api(capsule):
        raise not_a_capsule(x, capsule)
    return capsule


def export_failed(x: object, error: Exception) -> ConversionError:
    return bad_producer(x, f"__dlpack__ failed ({summary_of(error)})", error)


def not_a_capsule(x: object, returned: object) -> ConversionError:
    problem = f"returned {type_name(type(returned))}, not a tensor's capsule"
    return bad_producer(x, f"__dlpack__ {problem}")
