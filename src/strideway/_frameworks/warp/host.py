"""Reads Warp's arrays by their attributes, and makes new ones over borrowed memory."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from typing import Any

import warp as wp

from ... import _core
from ..._adapter.backend import Backend, Constructor, Exporter
from ..._adapter.gpu import stream_finder
from ..._adapter.guards import Item, OnGpu
from ..._errors import refusal, type_name, unexchangeable
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, Device
from ..._model.dtypes import DType
from ..._model.facts import Capabilities, Element, Trait
from ..._process.signals import tolerating

_SCALARS = {getattr(wp, dtype.name): dtype for dtype in dtypes.ALL if hasattr(wp, dtype.name)}

Shape = tuple[int, ...]


@lru_cache(maxsize=1024)
def translate(native: Any) -> tuple[DType, Element | None, Shape] | None:
    """A Warp dtype's scalar type and, for a vector or matrix, its shape and strides."""
    if native in _SCALARS:
        return _SCALARS[native], None, ()
    scalar: Any = getattr(native, "_wp_scalar_type_", None)
    scalar = {float: wp.float32, int: wp.int32, bool: wp.bool}.get(scalar, scalar)
    if scalar not in _SCALARS or not hasattr(native, "_shape_"):
        return None
    dtype, shape = _SCALARS[scalar], tuple(native._shape_)
    strides = (shape[1] * dtype.size, dtype.size) if len(shape) == 2 else (dtype.size,)
    return dtype, Element("warp", native, shape), strides


current_stream = stream_finder(wp.get_cuda_device, "stream", handle="cuda_stream")


def spec(x: Any) -> _core.ReadSpec | None:
    translated, device = translate(x.dtype), x.device
    if translated is None or device is None or not (device.is_cpu or device.is_primary):
        return None
    place: dict[str, Any] = {} if device.is_cpu else {"gpu": OnGpu(device.ordinal, current_stream)}
    dtype, element, strides = translated
    return _core.ReadSpec(
        _core.Protocol.ATTRIBUTES,
        attributes=("ptr", "shape", "strides"),
        item=Item(dtype.number, element.shape if element else (), strides, element),
        **place,
    )


def read(x: Any) -> _core.Tensor:
    device = x.device
    if device is None:
        raise refusal("no-storage", "this Warp array is only a type annotation", "pass an array")
    translated = translate(x.dtype)
    if translated is None:
        raise unexchangeable(
            f"{getattr(x.dtype, 'key', x.dtype)}, a struct,",
            'x = x.numpy()["field"]  # shares one field of the structured array',
        )
    dtype, element, inner_strides = translated
    shape, strides = x.shape, x.strides
    if element:
        shape, strides = (*shape, *element.shape), (*strides, *inner_strides)
    if device.is_cpu:
        return _core.describe(x.ptr or 0, shape, strides, dtype.number, base=x, element=element)
    if not device.is_primary:
        message = f"'{device}' is a CUDA context of Warp's own, which no other framework can see"
        raise refusal("device", message, f'x = x.to("cuda:{device.ordinal}")')
    return _core.describe(
        x.ptr or 0,
        shape,
        strides,
        dtype.number,
        base=x,
        element=element,
        device=(CUDA, device.ordinal),
        stream=current_stream(device.ordinal),
    )


def refuse_indirect(x: Any) -> _core.Tensor:
    message = f"a {type_name(type(x))} has no strided memory of its own"
    raise refusal("not-dense", message, "x = x.contiguous()")


def _scalar_of(native: Any) -> DType:
    translated = translate(native)
    assert translated is not None
    return translated[0]


def _construct(
    address: int, shape: Shape, strides: Shape, native: Any, axes: int, place: tuple[int, int]
) -> Any:
    """An array over borrowed memory, whose last `axes` axes are the dtype `native`."""
    kept = len(shape) - axes
    device = "cpu" if place[0] == HOST else wp.get_cuda_device(place[1])
    if 0 in shape:
        return wp.empty(shape[:kept], dtype=native, device=device)
    if kept == 0:  # Warp has no rank 0
        return wp.array(ptr=address, dtype=native, shape=(1,), device=device)
    # Warp would take the first axis for the whole span, which a saved graph then trusts.
    reach = sum(
        (extent - 1) * max(stride, 0) for extent, stride in zip(shape, strides, strict=True)
    )
    layout = {"shape": shape[:kept], "strides": strides[:kept]}
    capacity = reach + _scalar_of(native).size
    return wp.array(ptr=address, dtype=native, capacity=capacity, device=device, **layout)


def _wrap_publicly(native: Any, axes: int, tensor: _core.Tensor, device: Device | None) -> Any:
    place = tensor.__dlpack_device__()
    array = _construct(tensor.ptr, tensor.shape, tensor.strides, native, axes, place)
    array._strideway_base = tensor  # not in `_ref`, along which a tape expects only Warp's arrays
    return array


def _prototype(
    native: Any, axes: int, tensor: _core.Tensor, device: Device | None
) -> Constructor | None:
    """The constructor takes microseconds to work out attributes that depend on the layout alone."""
    if not tensor.ptr:
        return None
    place = tensor.__dlpack_device__()
    attributes = vars(_construct(256, tensor.shape, tensor.strides, native, axes, place))
    template = {**attributes, "_strideway_base": None}
    return _core.Prototype(wp.array, template, address="ptr", base="_strideway_base")


@cache
def _prototypes_work() -> bool:
    sample = _core.view(memoryview(bytearray(24)).cast("f", (2, 3)))
    with tolerating(Exception):  # the array's insides can change in any way
        constructor = _prototype(wp.float32, 0, sample, None)
        made = vars(constructor(sample)) if constructor else {}
        is_shallow = not any(isinstance(each, list | dict | set) for each in made.values())
        return is_shallow and made == vars(_wrap_publicly(wp.float32, 0, sample, None))
    return False


class WarpHost(Backend):
    def __init__(self, result_reader: _core.Reader | None) -> None:
        self._result_reader = result_reader

    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(
            frozenset(dtype.name for dtype in _SCALARS.values()),
            max_rank=4,
            copied_layouts=Trait.OVERLAPPING,
            has_32_bit_indices=True,
            differentiates_reversed=False,
        )

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        native, axes = (
            (element.native, len(element.shape)) if element else (getattr(wp, dtype.name), 0)
        )
        return Exporter(
            _core.Protocol.TENSOR,
            partial(_wrap_publicly, native, axes),
            self._result_reader,
            constructor_for=partial(_prototype, native, axes) if _prototypes_work() else None,
        )
