"""Warp's tape, with guards against the ways in which it goes wrong without a word."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import warp as wp

from ..._core import convert
from ..specs import spec_of
from ..views import reshaped
from .warp_accesses import Access, accesses
from .warp_adjoints import Adjoints, Memory, size_of, span_of

# Whether the adjoint of wp.copy may replace the source's gradient, and not add to it.
_COPY_OVERWRITES = tuple(map(int, wp.__version__.split(".")[:2])) < (1, 20)

Span = tuple[int, int]  # of addresses

# How values have left the tape's sight.
TO_HOST, TO_LAUNCH = 1, 2


@wp.kernel(enable_backward=False)  # type: ignore[untyped-decorator]
def _add(total: wp.array(dtype=Any), addend: wp.array(dtype=Any)):  # type: ignore[no-untyped-def,valid-type]
    total[wp.tid()] += addend[wp.tid()]


def add(total: Any, addend: Any) -> None:
    """They may be of any framework, and differ in width or by axes of size 1."""
    shape, dtype = spec_of(total)
    addend = convert(reshaped(addend, shape), "strideway", dtype=dtype)
    if addend.device == "cpu":  # where no kernel need be compiled
        convert(total, "numpy")[...] += convert(addend, "numpy")
    elif addend.nbytes:
        add_by_kernel(convert(total, "warp"), addend)


def add_by_kernel(total: Any, addend: Any) -> None:
    dense, addend = total.contiguous(), convert(addend, "warp", dtype=total.dtype, contiguous=True)
    wp.launch(_add, total.size, [dense.flatten(), addend.flatten()], device=total.device)
    if dense is not total:
        wp.copy(total, dense)


def _accumulating(backward: Callable[[], None], gradient: Any) -> None:
    so_far = wp.clone(gradient)
    gradient.zero_()
    backward()
    add(gradient, so_far)


class Tape(wp.Tape):  # type: ignore[misc]
    """It keeps no values, so the backward pass reads whatever was written last."""

    def __init__(self) -> None:
        super().__init__()
        self.adjoints = Adjoints()
        self.overwrite: str | None = None
        self.holders: list[Any] = [self.gradients]  # its containers that refer to arrays
        self.rebuilds: dict[int, Callable[[], None]] = {}
        self.constants: WeakSet[Any] = WeakSet()  # made from data that cannot depend on an input
        self._objects: list[Any] = []
        self._thread = threading.get_ident()

    def get_adjoint(self, x: Any) -> Any:
        """Warp's own also lists the gradient for `zero`, which takes a tenth of a launch."""
        return x._grad if type(x) is wp.array else super().get_adjoint(x)

    def on_new_grad(self, allocate: Callable[[Any], None], array: Any) -> None:
        """Ours take less time to make, which pays for the rest of the watching."""
        if not (array.deleter and self.adjoints.allocate(array)):
            allocate(array)

    def on_fill(self, fill: Callable[..., None], array: Any, *args: Any, **kwargs: Any) -> None:
        fill(array, *args, **kwargs)
        is_old = array._ref is not None or id(array) in self.adjoints.by_array
        if (args or kwargs or is_old) and (memory := self.adjoints.memory_of(array)):
            setattr(memory, "is_filled" if args or kwargs else "is_zeroed", True)
            self._note_write(memory, span_of(array), f"{fill.__name__} writes to an array")

    def on_import(self, construct: Callable[..., None], array: Any, *args: Any, **kw: Any) -> None:
        construct(array, *args, **kw)
        if not self.adjoints.escapes:
            self.constants.add(array)

    def on_export(self, export: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
        known = self.adjoints.by_array
        memory = known.get(id(array)) or known.get(id(array._ref))
        if memory and (memory.is_input or memory.is_written):
            self.adjoints.escapes = max(self.adjoints.escapes, TO_HOST)
        return export(array, *args, **kwargs)

    def on_replay(self, launch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.adjoints.escapes = TO_LAUNCH
        for memory in self.adjoints.memories:
            if not memory.is_read:
                memory.escapes = TO_LAUNCH
        return launch(*args, **kwargs)

    def on_new_tree(
        self, construct: Callable[..., None], x: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._objects.append(x)  # a kernel has only its address
        construct(x, *args, **kwargs)

    def on_rebuild(self, build: Callable[..., None], x: Any, *args: Any, **kwargs: Any) -> None:
        """A later call may build it anew, from other points."""
        self._note_reads([*args, *kwargs.values(), *vars(x).values()])
        self.rebuilds[id(x)] = partial(build, x, *args, **kwargs)
        build(x, *args, **kwargs)

    def record_launch(
        self, kernel: Any, dim: Any, blocks: Any, inputs: Any, outputs: Any, *rest: Any, **more: Any
    ) -> None:
        if threading.get_ident() != self._thread:
            return
        inputs, outputs = list(inputs), list(outputs)  # the function may reuse its lists
        super().record_launch(kernel, dim, blocks, inputs, outputs, *rest, **more)
        self.holders += inputs, outputs, (values := inputs + outputs)
        self._note_reads(values)
        known = self.adjoints.by_array
        for access in accesses(kernel).found:
            x = values[access.place] if len(access.name) == 1 else access.array_among(values)
            if not (memory := known.get(id(x))):
                continue
            if not access.writes:
                memory.may_be_written |= access.is_opaque
                memory.reads.append((kernel, access, values, dim))
                continue
            memory.is_written = True
            if memory.reads or memory.read_span:
                how = f"the kernel {kernel.key} writes to '{'.'.join(access.name)}'"
                self._note_write(memory, _span_of_access(kernel, access, values, dim), how)

    def record_func(self, backward: Callable[[], None], arrays: list[Any]) -> None:
        if threading.get_ident() != self._thread:
            return
        written = arrays
        if getattr(backward, "__qualname__", "").startswith("copy."):
            destination, source = arrays
            self.holders += backward.__closure__ or ()
            if memory := self.adjoints.memory_of(destination):
                span = _span_of_copy(destination, inspect.getclosurevars(backward).nonlocals)
                self._note_write(memory, span, "wp.copy writes to an array")
            if _COPY_OVERWRITES:
                backward = partial(_accumulating, backward, source.grad)
            written = [destination]
        for memory in filter(None, map(self.adjoints.memory_of, written)):
            memory.is_written = True
        super().record_func(backward, arrays)

    def _note_reads(self, values: Sequence[Any]) -> None:
        known = self.adjoints.by_array
        for x in values:
            if memory := known.get(id(x)):
                memory.is_read = True
            elif isinstance(x, wp.array):
                if memory := self.adjoints.memory_of(x):
                    memory.is_read = True
            elif isinstance(x, wp.indexedarray):
                self._note_reads([x.data, *x.indices])
            elif fields := getattr(getattr(x, "_cls", None), "vars", None):  # a struct
                self._note_reads([getattr(x, name) for name in fields])

    def _note_write(self, memory: Memory, span: Span, how: str) -> None:
        """Spans are worked out only for memory that is both read and written."""
        spans = [_span_of_access(*read) for read in memory.reads]
        if spans := [*spans, memory.read_span] if memory.read_span else spans:
            starts, ends = zip(*spans, strict=True)
            memory.reads, memory.read_span = [], (min(starts), max(ends))
            if span[0] < max(ends) and min(starts) < span[1]:
                self.overwrite = self.overwrite or how


def _span_of_access(kernel: Any, access: Access, values: Sequence[Any], dim: Any) -> Span:
    array, rows = access.array_among(values), accesses(kernel).rows(access, values, dim)
    (start, end), count, stride = span_of(array), array.shape[0], array.strides[0]
    if rows is None or rows.start < 0 or stride < 0:
        return start, end
    return start + rows.start * stride, end - max(count - rows.stop, 0) * stride


def _span_of_copy(destination: Any, arguments: Mapping[str, Any]) -> Span:
    (start, end), size = span_of(destination), size_of(destination.dtype)
    if not destination.is_contiguous:
        return start, end
    start += arguments.get("dest_offset", 0) * size
    return start, start + arguments.get("count", destination.size) * size
