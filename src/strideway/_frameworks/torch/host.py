"""Reads PyTorch's tensors, and makes new ones over borrowed memory."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.data import get_worker_info
from torch.utils.dlpack import from_dlpack

from ... import _core
from ..._adapter import dlpack
from ..._adapter.backend import Backend, Exporter
from ..._adapter.guards import Guard, only
from ..._adapter.masks import refuse_masked
from ..._core import Protocol
from ..._errors import ConversionError, refusal, type_name, unexchangeable
from ..._model import dtypes
from ..._model.devices import CUDA
from ..._model.dtypes import DType
from ..._model.facts import Capabilities, Element, Mark, Trait
from ..._process.signals import reraise_interrupt, tolerating
from . import workers

# torch.int4 and torch.uint4 are placeholders, with no agreed layout.
DTYPES = {
    getattr(torch, dtype.name): dtype
    for dtype in dtypes.ALL
    if hasattr(torch, dtype.name) and dtype.name not in ("int4", "uint4")
}
EXCHANGE_API = dlpack.exchange_api(torch.Tensor)
_FX = getattr(sys.modules.get("torch.fx._symbolic_trace"), "__dict__", {})
_GUARDS = (
    Guard(torch.Tensor.requires_grad, False, marks=Mark.REQUIRES_GRAD),
    Guard(torch.Tensor.grad_fn, None, needs=Mark.REQUIRES_GRAD),
    Guard(torch.Tensor.is_neg, False),
    Guard(
        torch.Tensor.is_conj, False, dtypes=only([each for each in dtypes.ALL if each.kind == "c"])
    ),
    Guard(torch.Tensor.dtype, torch.int8, dtypes=only([dtypes.BY_NAME["int8"]])),
    Guard(torch.Tensor.dtype, torch.uint8, dtypes=only([dtypes.BY_NAME["uint8"]])),
    # Without these private names the check is made publicly, here or by `read_plain`.
    Guard(_FX, False, arguments=("_is_fx_tracing_flag",))
    if "_is_fx_tracing_flag" in _FX
    else Guard(getattr(torch._C, "_is_torch_function_mode_enabled", object), False, arguments=()),
    Guard(getattr(torch._C, "_is_tracing", torch.jit.is_tracing), False, arguments=()),
    Guard(vars(forward_ad), -1, arguments=("_current_level",)),
)
READ_SPEC = (
    _core.ReadSpec(Protocol.EXCHANGE_API, api=EXCHANGE_API, guards=_GUARDS)
    if EXCHANGE_API
    else None
)


def _no_memory(x: Any, detail: str, cause: Exception | None = None) -> ConversionError:
    message = f"this {type_name(type(x))} has no storage for its values: {detail}"
    return refusal("no-storage", message, "pass a plain tensor that holds them", cause)


def _check_dense(x: Any) -> None:
    if x.is_meta:
        raise _no_memory(x, "it is a meta tensor")
    if x.is_nested:
        raise refusal("not-dense", "a nested tensor has no one shape", "x = x.to_padded_tensor(0)")
    if x.layout is not torch.strided:
        raise refusal("not-dense", f"its layout is {x.layout}, not dense", "x = x.to_dense()")
    if x.is_quantized:
        raise refusal(
            "not-dense", "a quantized tensor holds codes, not values", "x = x.dequantize()"
        )


def marks_of(x: Any, dtype: DType) -> int:
    marks = Mark.REQUIRES_GRAD if x.requires_grad else Mark.NONE
    if x.is_neg():
        if dtype.kind == "b" or (dtype.kind == "f" and dtype.size == 1):
            raise unexchangeable(f"{x.dtype} with a lazy negation", "x = x.float()")
        marks |= Mark.NEGATED
    if x.is_conj():
        marks |= Mark.CONJUGATED
    has_tangent = forward_ad.unpack_dual(x).tangent is not None
    if has_tangent or (x.grad_fn is not None and torch.is_grad_enabled()):
        marks |= Mark.IN_GRAPH
    return marks


def _is_recorded_by_fx(x: Any) -> bool:
    """A tensor that the trace does not follow is a constant in it anyway."""
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    mode = tracing.get_proxy_mode() if tracing else None
    return bool(tracing and mode and tracing.has_proxy_slot(x, mode.tracer))


def _check_untraced(x: Any) -> None:
    if torch.jit.is_tracing() or _is_recorded_by_fx(x):
        tracer = "torch.jit.trace" if torch.jit.is_tracing() else "make_fx"
        message = f"{tracer} is running, and would record the result as a constant"
        raise refusal("tracer", message, "convert outside the traced function")


def _address_for_writing(x: Any, storage: Any) -> int:
    """If the memory is copy-on-write, PyTorch now copies it."""
    return int(storage.data_ptr())


def _address_for_looking(x: Any, storage: Any) -> int:
    is_copy_on_write = getattr(torch._C, "_is_cow_tensor", None)
    if is_copy_on_write and is_copy_on_write(x):
        return int(torch._C._data_address(x))
    return _address_for_writing(x, storage)


def look_at(x: Any) -> _core.Tensor:
    """For `explain`, which must change nothing."""
    return read_plain(x, _address_for_looking)


def read_plain(
    x: Any, address_of: Callable[[Any, Any], int] = _address_for_writing
) -> _core.Tensor:
    _check_untraced(x)
    _check_dense(x)
    if type(x) is not torch.Tensor and not isinstance(x, torch.nn.Parameter):
        refuse_masked(x)  # a parameter's mask is for pruning, and its values are all meant
    dtype = DTYPES.get(x.dtype)
    if dtype is None:
        raise unexchangeable(x.dtype, "x = x.view(torch.uint8)  # its bytes")
    try:
        storage = x.untyped_storage()
        start = address_of(x, storage) if storage.device == x.device else 0
    except (RuntimeError, NotImplementedError) as error:
        reraise_interrupt(error)
        detail = "it is a wrapper or a symbolic zero, or is inside vmap, grad or compile"
        raise _no_memory(x, detail, error) from error

    offset = x.storage_offset() * dtype.size
    shape, strides = tuple(x.shape), tuple([stride * dtype.size for stride in x.stride()])
    if x.numel():
        reach = sum([(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)])
        needed, held = offset + reach + dtype.size, storage.nbytes() if start else 0
        if needed > held:
            raise _no_memory(x, f"it needs {needed} bytes, and has {held}")
    layout, marks = (start + offset, shape, strides, dtype.number), marks_of(x, dtype)
    if x.is_cpu:
        return _core.describe(*layout, base=storage, marks=marks)
    device = x.__dlpack_device__()
    stream = torch.cuda.current_stream(x.device).cuda_stream if device[0] == CUDA else None
    return _core.describe(*layout, base=storage, marks=marks, device=device, stream=stream)


def _import_bits(dtype: Any, capsule: Any) -> Any:
    return from_dlpack(capsule).view(dtype)


@cache
def _imports(dtype: DType) -> bool:
    """Whether DLPack can bring in a dtype; 2.5 has float8, but cannot import it."""
    label = _core.describe(0, (0,), None, dtype.number)
    try:
        return DTYPES.get(from_dlpack(label.__dlpack__()).dtype) == dtype
    except (RuntimeError, BufferError) as error:
        reraise_interrupt(error)
        return False


def look_at_overridden(x: Any) -> object:
    """Its own export would make PyTorch copy memory that is copy-on-write."""
    with tolerating(RuntimeError, AttributeError):  # a wrapper has no memory to ask about
        if torch._C._is_cow_tensor(x):
            return look_at(x)
    return read_overridden(x)


def read_overridden(x: Any) -> object:
    """A subclass with its own `__dlpack__` knows best where its values are."""
    _check_untraced(x)
    refuse_masked(x)
    try:
        tensor = dlpack.read_dlpack(x)
    except ConversionError:
        if x.requires_grad or x.is_conj():  # what the inherited export always refuses
            return read_plain(x)
        raise
    if isinstance(tensor, dlpack.PendingExport):
        return read_plain(x) if x.requires_grad or x.is_conj() or x.is_neg() else tensor
    try:
        own = read_plain(x)
    except ConversionError:  # a wrapper, which has exported what it wraps
        return tensor
    exported_itself = (own.ptr, own.shape, own.strides, own.dtype) == (
        tensor.ptr,
        tensor.shape,
        tensor.strides,
        tensor.dtype,
    )
    return own if exported_itself and not tensor.readonly else tensor


class TorchHost(Backend):
    def __init__(self, result_reader: _core.Reader | None) -> None:
        self._result_reader = result_reader
        self.sends_batches = get_worker_info

    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(
            frozenset(dtype.name for dtype in DTYPES.values()),
            # An in-place operation on overlapping elements runs, and applies itself many times.
            copied_layouts=Trait.REVERSED | Trait.OVERLAPPING,
            takes_loose_booleans=True,
            storage_dtypes=frozenset({"uint16", "uint32", "uint64"}),
        )

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return workers.shared_tensor(shape, dtype) if workers.can_share() else None

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        reader = self._result_reader
        if not dtype.is_standard and not _imports(dtype):
            constructor = partial(_import_bits, getattr(torch, dtype.name))
            bits = dtypes.BY_NAME[f"int{8 * dtype.size}"]
            return Exporter(
                Protocol.CAPSULE, constructor=constructor, result_reader=reader, label=bits.number
            )
        if EXCHANGE_API:
            return Exporter(Protocol.EXCHANGE_API, result_reader=reader, api=EXCHANGE_API)
        return Exporter(
            Protocol.CAPSULE, constructor=from_dlpack, result_reader=reader, label=dtype.number
        )
