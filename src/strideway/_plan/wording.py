"""The planner's codes in words, with the real numbers in them.

A fix is something to type: an argument of the call, or a statement about the source `x`.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from .._config import config
from .._core import PlannedTensor
from .._errors import ConversionError, CopyRequiredError, Reason, error_from
from .._model import dtypes
from .._model.devices import CUDA, HOST, MESH, UNREACHABLE, kind_of
from .._model.facts import Mark, Trait
from .planner import Decision, alignment_needed, is_left_to_chance


class _Case:
    """One tensor's decision, and the phrases that several messages use."""

    def __init__(self, planned: PlannedTensor) -> None:
        decision = self.decision = planned.decision
        self.address, self.shape, self.is_in_file = (
            planned.address,
            planned.shape,
            planned.is_in_file,
        )
        self.facts, self.limits = decision.facts, decision.capabilities
        self.target = self.facts.target.title
        self.dtype, self.result = self.facts.dtype.name, decision.dtype.name
        self.device = kind_of(self.facts.device_type)
        self.layout = f"shape {planned.shape} with byte strides {planned.strides}"

    @property
    def repack(self) -> str:
        """Makes an aligned, row-major source, without any pending change."""
        source, marks = self.facts.source, self.facts.marks
        if Mark.IS_SHARD in marks:
            return f"shard an aligned source by rows, in multiples of {self.limits.alignment} bytes"
        is_at_home = source and source.is_array_library and Mark.ON_SEVERAL not in marks
        home = source.name if source and is_at_home else "strideway"
        needed = self.limits.alignment
        prefix = f"sw.config.cpu_align = {needed}; " if needed > config.cpu_align else ""
        return f'{prefix}x = sw.convert(x, "{home}", copy=True)  # once; then reuse x'


_Text = tuple[str, str]
_AS_ARRAY = 'sw.convert(x, "numpy")'


def _alignment(case: _Case) -> _Text:
    needed = alignment_needed(case.facts.dtype, case.limits)
    address = case.address
    source = case.facts.source
    is_on_host = case.facts.device_type == HOST
    if is_left_to_chance(case.facts, case.limits):
        return (
            f"{case.target} needs an alignment of {needed} bytes, which NumPy's own allocator "
            "gives only by chance",
            case.repack + ", or create it with sw.empty or under sw.aligned()",
        )
    if is_on_host and case.is_in_file:
        for_good = ", or write its file again with sw.save, which aligns nearly every tensor"
    elif is_on_host and source is not None and source.follows_aligned:
        for_good = ", or create it under sw.aligned()"
    else:
        for_good = ""
    return (
        f"{case.target} needs an alignment of {needed} bytes, and the address {address:#x} is "
        f"{address % needed} bytes past a multiple of {needed}",
        case.repack + for_good,
    )


def _layout(case: _Case) -> _Text:
    names = {
        Trait.BROADCAST: "broadcast",
        Trait.REVERSED: "reversed",
        Trait.OVERLAPPING: "overlapping",
        Trait.GAPPED: "gapped",
    }
    kind = next((name for trait, name in names.items() if trait in case.facts.traits), "permuted")
    return f"{case.layout} is {kind}, and {case.target} takes row-major memory only", case.repack


def _read_only(case: _Case) -> _Text:
    lack = "writes into an array that is donated" if case.limits.donates else "cannot forbid writes"
    cause = "you asked for writable=True" if case.facts.writable else f"{case.target} {lack}"
    return f"the memory is read-only, and {cause}", "writable=False  # if you will not write to it"


def _dtype(case: _Case) -> _Text:
    dtype = case.decision.dtype
    if dtype.kind != "c":
        fix = 'dtype="float32"'
    elif "complex64" in case.limits.dtypes:
        fix = 'dtype="complex64"'
    elif case.facts.dtype.kind != "c":
        fix = "dtype=None"
    else:
        part = dtypes.part_of(case.facts.dtype).name
        fix = f'x = {_AS_ARRAY}[..., None].view("{part}")  # real and imaginary, as a last axis'
    return f"{case.target} has no dtype {dtype.name} in this version", fix


def _sub_byte(case: _Case) -> _Text:
    name = case.result if case.facts.dtype.casts else case.dtype
    if case.dtype != case.result:
        message = f"Strideway does not cast to or from the 4-bit type {name}"
    else:
        message = f"{case.target} cannot take {name}, a 4-bit type, with this packing"
    return message, "cast it in its own framework, or view its bytes as uint8"


def _rank(case: _Case) -> _Text:
    shape, element = case.shape, case.decision.element
    merged = len(shape) - (len(element.shape) if element else 0) - case.limits.max_rank + 1
    source = case.facts.source
    array = "x" if source and source.is_array_library and not case.facts.element else _AS_ARRAY
    return (
        f"shape {shape} has rank {len(shape)}, and {case.target} allows {case.limits.max_rank}",
        f"x = {array}.reshape({(prod(shape[:merged]), *shape[merged:])})",
    )


def _vector_shape(case: _Case) -> _Text:
    assert case.decision.element
    _, native, tail = case.decision.element
    return (
        f"the dtype {native.__name__} needs a shape that ends in {tail}, not {case.shape}",
        f'dtype="{case.result}"',
    )


def _device(case: _Case) -> _Text:
    message = f"the installed {case.target} has no tensors on '{case.device}', where this one is"
    if case.facts.device_type == HOST:
        return message, 'device="cuda"'
    if case.facts.device_type == CUDA:
        return message, 'device="cpu"'
    return message, "move it to the host with its own framework, as with x.cpu()"


def _target_device(case: _Case) -> _Text:
    if case.facts.destination == MESH:
        return f"{case.target} cannot spread a tensor over several devices", "device=None"
    if case.facts.destination == UNREACHABLE:
        return (
            "Strideway cannot reach the device that you asked for",
            "device=None  # then move the result",
        )
    return (
        f"the installed {case.target} has no tensors on '{kind_of(case.facts.destination)}'",
        "device=None  # or install a build of the target that supports the device",
    )


def _device_change(case: _Case) -> _Text:
    causes = "; ".join(_REASONS[code](case)[0] for code in case.decision.blocked_by)
    fix = "make a plain, contiguous copy with its own framework first"
    if case.decision.blocked_by == ("immutable",):
        fix = "writable=False  # if you will not write to it"
    return f"{causes}; and Strideway cannot copy on a '{case.device}' device", fix


_REASONS: dict[str, Callable[[_Case], _Text]] = {
    # Copies
    "requested": lambda case: ("you asked for copy=True", "copy=None"),
    "cast": lambda case: (f"{case.dtype} is cast to {case.result}", "dtype=None"),
    "narrowing": lambda case: (
        f"{case.dtype} is narrowed to {case.result}, as {case.target}'s 64-bit mode is off",
        case.limits.widen,
    ),
    "alignment": _alignment,
    "layout": _layout,
    "contiguous": lambda case: (
        f"{case.layout} is not row-major, and you asked for contiguous=True",
        case.repack,
    ),
    "negative-strides": lambda case: (
        f"{case.layout} is reversed, and {case.target} cannot take negative strides",
        case.repack,
    ),
    "split-stride": lambda case: (
        f"{case.layout} is not aligned: a stride is not a multiple of the item size, "
        f"{case.facts.dtype.size}",
        case.repack,
    ),
    "wide-strides": lambda case: (
        f"{case.layout} has a stride too large for the 32 bits that {case.target} stores it in",
        case.repack,
    ),
    "vector-layout": lambda case: (
        f"{case.layout} does not keep each vector's or matrix's components together",
        case.repack,
    ),
    "overlap": lambda case: (
        f"in {case.layout}, elements share addresses, so a write to one would change others",
        "writable=False  # if you will not write to it",
    ),
    "read-only": _read_only,
    "immutable": lambda case: (
        "the source is immutable, and "
        + (
            "you asked for writable=True"
            if case.facts.writable
            else f"{case.target} cannot forbid writes"
        ),
        "writable=False  # if you will not write to it",
    ),
    "lazy-negation": lambda case: (
        "the tensor is marked as negated, and its memory holds the values before that negation",
        case.repack,
    ),
    "lazy-conjugation": lambda case: (
        "the tensor is marked as conjugated, and its memory holds the values before that "
        "conjugation",
        case.repack,
    ),
    "byte-order": lambda case: (
        f"the {case.dtype} values are not in this machine's byte order",
        case.repack,
    ),
    "source-copies": lambda case: (
        "the source is a scalar, or an object that gives out only copies of its values",
        case.repack,
    ),
    "target-copies": lambda case: (
        f"the installed {case.target} copies every tensor that it is given",
        f'x = sw.convert(x, "{case.facts.target.name}")  # once; then reuse x',
    ),
    "transfer": lambda case: (
        f"the tensor is on '{case.device}', and you asked for another device",
        "device=None",
    ),
    "target-repacks": lambda case: (
        f"{case.target} stores {case.result} in a way of its own, so the values are rewritten",
        f'x = sw.convert(x, "{case.facts.target.name}")  # once; then reuse x',
    ),
    "chunks": lambda case: (
        "the values are in several chunks, which have to be joined",
        case.repack,
    ),
    "shards": lambda case: (
        "the values are in several shards, which have to be gathered",
        case.repack,
    ),
    "bit-packed": lambda case: (
        "the booleans are packed eight to a byte, and have to be unpacked",
        case.repack,
    ),
    "loose-booleans": lambda case: (
        "some booleans may be bytes that are neither 0 nor 1, which the copy corrects",
        case.repack,
    ),
    "byte-offset": lambda case: (
        "the tensor has a DLPack byte_offset, which some frameworks ignore",
        case.repack,
    ),
    "mapped": lambda case: (
        "a WeightMap made it of several blocks, which have to be joined",
        'x = sw.convert(x, "strideway")  # once; then reuse x',
    ),
    "load": lambda case: (
        "load gives results that own their memory",
        "copy=False  # if nothing will overwrite the file while they are in use",
    ),
    "copy-into": lambda case: (
        "copy_into was called, which always copies",
        "use sw.convert, if the two can share their memory",
    ),
    "stack": lambda case: (
        "stack was called, which always copies",
        "make the items rows of one tensor, and use sw.convert",
    ),
    # Refusals
    "device": _device,
    "target-device": _target_device,
    "device-transfer": lambda case: (
        f"Strideway moves tensors between the host and CUDA devices, not from '{case.device}' to "
        f"'{kind_of(case.facts.destination)}'",
        "move it with its own framework first, as with x.cpu()",
    ),
    "device-capsule": lambda case: (
        f"a bare DLPack capsule does not say which stream writes to it, and Strideway cannot wait "
        f"for a '{case.device}' device",
        "pass the tensor itself",
    ),
    "device-change": _device_change,
    "not-addressable": lambda case: (
        "some of its shards are in other processes, which this one cannot address",
        'gather it with its own framework first, or convert it to "jax" or "torch", still sharded',
    ),
    "stream": lambda case: (
        f"the result is on '{kind_of(case.facts.result_device)}', which has no CUDA streams",
        "stream=None",
    ),
    "autograd": lambda case: (
        "the tensor is part of an autograd graph, and gradients would not flow through the result",
        "x = x.detach()  # or keep the gradients, with sw.wrap",
    ),
    "complex-to-real": lambda case: (
        f"a cast of {case.dtype} to {case.result} would drop the imaginary parts",
        f"x = {_AS_ARRAY}.real",
    ),
    "dtype-disabled": lambda case: (
        f"{case.target} has no {case.result} while its 64-bit mode is off",
        f'{case.limits.widen}  # or dtype="{case.limits.narrowed[case.result]}"',
    ),
    "dtype": _dtype,
    "sub-byte": _sub_byte,
    "scalar": lambda case: (
        f"{case.target} has no tensors of rank 0",
        f"x = {_AS_ARRAY}.reshape(1)",
    ),
    "rank": _rank,
    "vector-shape": _vector_shape,
    "destination-immutable": lambda case: (
        "the destination is immutable: its framework assumes that it never changes",
        "destination = sw.restore(destination, source)  # which makes new tensors",
    ),
    "destination-read-only": lambda case: (
        "the destination is read-only",
        'destination = sw.convert(destination, "numpy", writable=True)  # a writable copy',
    ),
    "destination-copy": lambda case: (
        "the destination is a scalar, or gives only a copy of its values, so a write would be lost",
        "pass an array in memory, or assign to it with its own library",
    ),
    "destination-pieces": lambda case: (
        "the destination is in several chunks or on several devices",
        "write into each part, as with destination.to_local()",
    ),
    "destination-overlap": lambda case: (
        f"the destination has {case.layout}, so its elements may share addresses",
        "pass the tensor that it was broadcast from, or one with an address for each element",
    ),
    "destination-lazy": lambda case: (
        "the destination is lazily negated or conjugated, so its memory does not hold its values",
        "write into the tensor that it is a view of",
    ),
    "destination-autograd": lambda case: (
        "the destination is part of an autograd graph, which would not record the write",
        "destination = destination.detach()  # or call it under torch.no_grad()",
    ),
    "index-width": lambda case: (
        f"shape {case.shape} has an extent or a byte stride too large for the 32 bits that "
        f"{case.target} stores it in",
        "reshape or split it, so that each is below 2**31",
    ),
}

_HAZARDS: dict[str, Callable[[_Case], _Text]] = {
    "source-may-change": lambda case: (
        f"{case.target} assumes that memory never changes, and the source can still write to it",
        "copy=True  # if the source will be written again",
    ),
    "donation-writes-source": lambda case: (
        f"on a GPU, {case.target} writes into the source if the result is donated",
        "writable=None  # which keeps it from being donated",
    ),
    "waits-for-device": lambda case: (
        "the source does not say which stream writes to it, so the host waits until the whole "
        "device is idle",
        "pass the tensor itself",
    ),
    "immutable-source": lambda case: (
        f"the source is meant to be immutable, but a write to the {case.target} result would "
        f"change it",
        "writable=True  # if you will write to the result",
    ),
    "unstated-access": lambda case: (
        "you asked for writable=True, but the source uses the older DLPack format, which cannot "
        "say whether its memory is read-only; Strideway assumes that it is writable",
        "copy=True  # unless you know that the memory is writable",
    ),
    "elements-overlap": lambda case: (
        "elements share addresses, so a write to one changes others",
        "writable=True  # if you will write to the result",
    ),
    "loose-booleans": lambda case: (
        f"{case.target} gives wrong results for a true that is not stored as 1, so the booleans "
        "are scanned, and copied if one is found; a later write to the source is not checked",
        "copy=True  # if the source will be written as bytes",
    ),
    "no-arithmetic": lambda case: (
        f"{case.target} can hold {case.result}, but cannot even add it",
        f'dtype="{"float32" if case.decision.dtype.kind == "f" else "int64"}"  # to compute on it',
    ),
    "no-gradient": lambda case: (
        f"{case.layout} is reversed, and {case.target} cannot give such an array a gradient",
        "copy=True  # if it will need a gradient",
    ),
    "may-overflow": lambda case: (
        f"the conversion raises if any {case.dtype} value does not fit {case.result}",
        _wider(case.decision),
    ),
    "precision-loss": lambda case: (
        f"{case.dtype} loses precision as {case.result}, since {case.target}'s 64-bit mode is off",
        f'{case.limits.widen}  # or accept it with dtype="{case.result}"',
    ),
    "tied": lambda case: (
        f"it is the same array as an earlier leaf, and {case.target} cannot donate an array twice",
        "copy=True  # if the tree will be donated",
    ),
}


def _wider(decision: Decision) -> str:
    if "narrowing" in decision.reasons:
        return f"{decision.capabilities.widen}  # or choose another type with dtype="
    for code, filled in (("copy-into", "destination"), ("stack", "batch")):
        if code in decision.reasons:
            return f"give the {filled} a wider dtype, or clip the values first"
    return "dtype=None  # or a wider one"


def result_bytes(planned: PlannedTensor) -> int:
    return prod(planned.shape) * planned.decision.dtype.size


def reasons_of(planned: PlannedTensor) -> tuple[Reason, ...]:
    case = _Case(planned)
    return tuple(Reason(code, *_REASONS[code](case)) for code in case.decision.reasons)


def hazard_of(code: str, planned: PlannedTensor) -> Reason:
    return Reason(code, *_HAZARDS[code](_Case(planned)))


def refused(planned: PlannedTensor) -> ConversionError:
    decision, reasons = planned.decision, reasons_of(planned)
    if not decision.forbidden_copy:
        return error_from(ConversionError, reasons)
    if decision.capabilities.only_describes:
        return error_from(CopyRequiredError, reasons, "view() never copies, but ")
    lead = f"copy=False, but {decision.facts.target.title} can only be given a copy: "
    return error_from(CopyRequiredError, reasons, lead)


def overflowed(decision: Decision, dtype: int, value: complex) -> ConversionError:
    source, result = dtypes.ALL[dtype], decision.dtype
    low, high = dtypes.range_of(result)
    is_exact = decision.facts.wanted is not None and decision.facts.wanted.is_exact
    loses_part = (value.imag and result.kind != "c") or result.kind == "b"
    if is_exact and (loses_part or (result.family == "i" and low <= value.real <= high)):
        message = f"the {source.name} value {value:.8g} would change as {result.name}"
        fix = f'source = sw.convert(source, "numpy", dtype="{result.name}")  # if that is meant'
        code = "complex-to-real" if value.imag else "inexact"
        fix = "source = source.real  # if that is meant" if source.kind == "c" else fix
        return error_from(ConversionError, [Reason(code, message, fix)])
    message = (
        f"the {source.name} value {value} overflows {result.name}, whose range is {low} to {high}"
    )
    if value != value and result.family == "i":
        message = f"{result.name} has no NaN, which this {source.name} tensor holds"
        return error_from(ConversionError, [Reason("overflow", message, "replace the NaNs first")])
    if "narrowing" in decision.reasons:
        message += f"; {decision.facts.target.title} has no {source.name} with its 64-bit mode off"
    return error_from(ConversionError, [Reason("overflow", message, _wider(decision))])
