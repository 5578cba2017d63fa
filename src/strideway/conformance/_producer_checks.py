"""The checks of a producer: a tensor with `__dlpack__`."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import operator
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ._capsules import (
    Export,
    delete,
    export_of,
    name_of,
    opened,
    pointer_in,
    take,
    unpack,
    values_of,
)
from ._catalogue import Check, Level, Probe
from ._library import Library
from ._values import DTYPES, difference, samples
from ._verdicts import Finding, Refuse, Wrong, brief


def ask(x: Any, **keywords: Any) -> Export:
    """With `keywords` exactly; without any, as a consumer would."""
    try:
        return opened(x.__dlpack__(**keywords)) if keywords else export_of(x)
    except Wrong:
        raise
    except Exception as error:
        raise Refuse(brief(error)) from error


def examine(export: Export, expected: Any) -> Finding:
    if problem := difference(values_of(export), expected):
        return "wrong", f"exports {problem}"
    return "pass", ""


def examine_twice(x: Any, expected: Any) -> Finding:
    first, second = ask(x), ask(x)
    for export in (first, second):
        if problem := difference(values_of(export), expected):
            return "wrong", f"exports {problem}"
    if expected.size and first.address != second.address:
        return "copy", "the values are right, at another address each time"
    return "pass", ""


def exports(library: Library, values: Any) -> Finding:
    return examine_twice(library.produce(values), values)


def exports_or_fails(library: Library, values: Any) -> Finding:
    try:
        return exports(library, values)
    except Refuse as error:
        return "wrong", f"refuses the plainest tensor: {error}"


def view_of(library: Library, values: Any, view: Callable[[Any], Any]) -> Any:
    """The library's own view if it can make one; otherwise its tensor of NumPy's."""
    with contextlib.suppress(Exception):
        x = view(library.produce(values))
        if hasattr(x, "__dlpack__") and not library.disagrees(x, view(values)):
            return x
    return library.produce(view(values))


def exports_view(library: Library, values: Any, view: Callable[[Any], Any]) -> Finding:
    return examine_twice(view_of(library, values, view), view(values))


def exports_empty(library: Library, values: Any) -> Finding:
    verdict, detail = examine(export := ask(library.produce(values)), values)
    return verdict, detail or ("NULL data is recommended, and not given" if export.data else "")


def fills_strides(library: Library, values: Any) -> Finding:
    export = ask(library.produce(values))
    if export.strides is None and export.version and export.version >= (1, 2):
        return "wrong", f"gives NULL strides in a tensor of DLPack {export.version}"
    return "pass", ""


def flags_read_only(library: Library, values: Any) -> Finding:
    room = np.zeros(values.nbytes + 256, "uint8")
    frozen: Any = np.ndarray(values.shape, values.dtype, room, -room.ctypes.data % 256)
    frozen[...] = values
    frozen.flags.writeable = False
    export = ask(x := library.produce(frozen))
    if export.flags & 1:
        return examine(export, values)
    if export.address != frozen.ctypes.data or library.is_writable(x):
        return "skip", "its tensor of read-only values is not read-only memory"
    if export.version is None:
        return "skip", "it gives legacy capsules, which have no flags"
    return "wrong", "exports read-only memory without the READ_ONLY flag"


def names_its_device(library: Library, values: Any) -> Finding:
    export = ask(x := library.produce(values))
    if not hasattr(x, "__dlpack_device__"):
        return "wrong", "has no __dlpack_device__"
    if not isinstance(device := x.__dlpack_device__(), tuple) or device != export.device:
        return "wrong", f"__dlpack_device__ says {device}, and the capsule {export.device}"
    return "pass", ""


def gives_legacy(library: Library, values: Any) -> Finding:
    x = library.produce(values)
    try:
        capsule = x.__dlpack__()
    except Exception as error:
        return "refuse", brief(error)
    if (export := opened(capsule)).version:
        return "wrong", "gives a versioned capsule to a consumer that passed no max_version"
    return examine(export, values)


def gives_versioned(library: Library, values: Any) -> Finding:
    export = ask(library.produce(values), max_version=(1, 0))
    return examine(export, values) if export.version else ("refuse", "it gives a legacy capsule")


def serves_old_consumer(library: Library, values: Any) -> Finding:
    export = ask(library.produce(values), max_version=(0, 8))
    return ("refuse", "it gives a versioned capsule") if export.version else examine(export, values)


def serves_future_consumer(library: Library, values: Any) -> Finding:
    return examine(ask(library.produce(values), max_version=(2, 0)), values)


def takes_no_stream(library: Library, values: Any) -> Finding:
    ask(x := library.produce(values))
    try:
        return examine(ask(x, stream=None, max_version=(1, 3)), values)
    except Refuse:
        try:
            return examine(ask(x, stream=None), values)
        except Refuse as error:
            return "wrong", f"refuses stream=None: {error}"


def takes_own_device(library: Library, values: Any) -> Finding:
    export = ask(library.produce(values), max_version=(1, 3), dl_device=(1, 0))
    if export.device != (1, 0):
        return "wrong", f"gives the device {export.device} for dl_device=(1, 0)"
    return examine(export, values)


def rejects_other_device(library: Library, values: Any) -> Finding:
    x = library.produce(values)
    try:
        capsule = x.__dlpack__(max_version=(1, 3), dl_device=(7, 0))
    except BufferError:
        return "pass", ""
    except TypeError as error:
        return "refuse", brief(error)
    except Exception as error:
        return "wrong", f"raises no BufferError, but {brief(error)}"
    if (device := opened(capsule).device) != (7, 0):
        return "wrong", f"gives the device {device} for dl_device=(7, 0)"
    return "pass", ""


def examine_copy(x: Any, expected: Any) -> Finding:
    copy, again = ask(x, max_version=(1, 3), copy=True), ask(x, max_version=(1, 3), copy=True)
    if copy.address == again.address:
        return "wrong", "shares the tensor's memory under copy=True"
    return examine(copy, expected)


def copies_when_told(library: Library, values: Any) -> Finding:
    return examine_copy(library.produce(values), values)


def copies_view(library: Library, values: Any, view: Callable[[Any], Any]) -> Finding:
    return examine_copy(view_of(library, values, view), view(values))


def flags_copies(library: Library, values: Any) -> Finding:
    first, second = ask(x := library.produce(values)), ask(x)
    if first.version is None:
        return "skip", "it gives legacy capsules, which have no flags"
    if first.flags & 2 and first.address == second.address:
        return "wrong", "flags shared memory as IS_COPIED"
    if not first.flags & 2 and first.address != second.address:
        return "wrong", "copies without the IS_COPIED flag"
    copy = ask(x, max_version=(1, 3), copy=True)
    if copy.version and not copy.flags & 2 and copy.address != first.address:
        return "wrong", "copies under copy=True without the IS_COPIED flag"
    return "pass", ""


def never_copies(library: Library, values: Any) -> Finding:
    x = library.produce(values)
    first, second = ask(x, max_version=(1, 3), copy=False), ask(x, max_version=(1, 3), copy=False)
    if first.address != second.address:
        return "wrong", "copies under copy=False"
    return examine(first, values)


def still_valid(library: Library, export: Export, values: Any, source: Any, when: str) -> Finding:
    """`source` is the address of, and a weak reference to, the array that the tensor came from."""
    gc.collect()
    freed = export.address == source[0] and source[1]() is None
    others = [library.produce(-values) for _ in range(16)]  # they take any memory that is free
    if freed or difference(values_of(export), values):
        return "wrong", f"the memory is freed {when}"
    others.clear()
    return "pass", ""


def orphan(library: Library, values: Any) -> tuple[Export, Any]:
    """An export that nothing else keeps alive."""
    source = values.copy()
    return ask(library.produce(source)), (source.ctypes.data, weakref.ref(source))


def outlives_tensor(library: Library, values: Any) -> Finding:
    export, source = orphan(library, values)
    return still_valid(library, export, values, source, "when the tensor is dropped")


def outlives_capsule(library: Library, values: Any) -> Finding:
    export, source = orphan(library, values)
    found = still_valid(library, take(export), values, source, "when a used capsule is dropped")
    if found[0] == "pass":
        delete(export)
    return found


def outlives_other_export(library: Library, values: Any) -> Finding:
    x = library.produce(source := values.copy())
    first, second, traces = ask(x), ask(x), (source.ctypes.data, weakref.ref(source))
    if first.pointer == second.pointer and first.capsule is second.capsule:
        return "wrong", "gives the same capsule twice"
    del x, source
    delete(take(first))
    return still_valid(library, second, values, traces, "when another export is deleted")


def owns_its_memory(library: Library, values: Any, view: Callable[[Any], Any]) -> Finding:
    """Of a slice, whose memory is another tensor's, and of a size that is allocated differently."""
    export = ask(x := view_of(library, source := values.copy(), view))
    if export.device[0] != 1:
        return "skip", "the tensor is not in host memory"
    is_borrowed = 0 <= export.address - source.ctypes.data < source.nbytes
    lender, before = weakref.ref(source), ctypes.string_at(export.address, 64)
    take(export)
    del x, source
    gc.collect()
    if is_borrowed and lender() is None:
        return "wrong", "the memory is freed with the tensor, and the deleter has not been called"
    others = [library.produce(-values) for _ in range(16)]  # they take any memory that is free
    if ctypes.string_at(export.address, 64) != before:
        return "wrong", "the memory goes to a new tensor, and the deleter has not been called"
    others.clear()
    delete(export)
    return "pass", ""


def resident_bytes() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * mmap.PAGESIZE
    return 0


def leaks(library: Library, values: Any, use: Callable[[Any], object]) -> bool:
    """Whether most of 24 tensors outlive `use`: seen by their sources, or in resident memory."""
    sources, before = [], 0
    for turn in range(-8, 24):  # allocators fill their pools in the first turns
        before = resident_bytes() if turn == 0 else before
        use(library.produce(source := values.copy()))
        sources.append(weakref.ref(source))
        if turn % 8 == 7:
            gc.collect()
    alive = sum(each() is not None for each in sources[8:])
    return bool(alive > 16 or resident_bytes() - before > 16 * values.nbytes)


def releases(library: Library, values: Any, use: Callable[[Any], object], how: str) -> Finding:
    if not leaks(library, values, use):
        return "pass", ""
    if leaks(library, values, id):
        return "skip", "the library keeps the memory of tensors that were never exported"
    return "wrong", f"the memory is not released {how}"


def releases_unused(library: Library, values: Any) -> Finding:
    return releases(library, values, ask, "when an unused capsule is dropped")


def releases_by_deleter(library: Library, values: Any) -> Finding:
    return releases(library, values, lambda x: delete(take(ask(x))), "by the deleter")


def deletes_on_any_thread(library: Library, values: Any) -> Finding:
    if os.name != "posix":
        return "skip", "it needs POSIX threads"
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p()  # CDLL lets go of the GIL
    for _ in range(3):
        export = take(ask(library.produce(values.copy())))
        gc.collect()
        if not export.deleter:
            return "skip", "the deleter is NULL"
        deleter, managed = ctypes.c_void_p(export.deleter), ctypes.c_void_p(export.pointer)
        if libc.pthread_create(ctypes.byref(thread), None, deleter, managed):
            return "skip", "no thread could be started"
        libc.pthread_join(thread, None)
    return "pass", ""


def keeps_pending_exception(library: Library, values: Any) -> Finding:
    held = [ask(library.produce(values)).capsule]
    try:
        operator.index(held.pop())  # type: ignore[arg-type]  # raises, and then drops the capsule
    except TypeError:
        return "pass", ""
    except Exception as error:
        return "wrong", f"a TypeError in flight becomes {brief(error)}"
    return "wrong", "a TypeError in flight is lost"


def has_exchange_api(library: Library, values: Any) -> Finding:
    x = library.produce(values)
    if (capsule := getattr(type(x), "__dlpack_c_exchange_api__", None)) is None:
        return "skip", "it has no C exchange API"
    if (name := name_of(capsule)) != "dlpack_exchange_api":
        return "wrong", f"the API's capsule is named {name!r}"
    table = pointer_in(capsule)
    while table and unpack("IIP", table)[0] != 1:
        table = unpack("IIP", table)[2]
    if not table:
        return "skip", "it has no C exchange API of major version 1"
    allocate, to_managed, from_managed, _, stream = unpack("IIPPPPPP", table)[3:]
    if not (allocate and to_managed and from_managed and stream):
        return "wrong", "a function that must be there is NULL"
    call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(to_managed)
    if call(x, ctypes.byref(managed := ctypes.c_void_p())) or not managed.value:
        return "wrong", "the export fails without an exception"
    found = examine(export := Export(managed.value, versioned=True), values)
    delete(export)
    return found


def _probe(
    id: str,
    level: Level,
    rule: str,
    judge: Callable[..., Finding] = exports,
    values: str = "ramp(4, 8)",
    view: str = "",
) -> Probe:
    judge = exports_view if view and judge is exports else judge
    return Probe(Check(f"export-{id}", "producer", level, rule), judge, values, view=view)


_COMPLEX = samples("complex64")
_LARGE = "ramp(512, 1024)"

# fmt: off
PROBES = (
    _probe("contiguous", "required", "A row-major float32 tensor is exported.", exports_or_fails),
    _probe("offset", "required",
           "A slice starts at its own first element.", values="ramp(9)", view="x[3:]"),
    _probe("unit-strides", "required", "An axis of size 1 is described.", view="x[:, None]"),
    _probe("permuted-strides", "required", "A transposed tensor is described.", view="x.T"),
    _probe("gapped-strides", "required", "A stepped slice is described.", view="x[:, ::2]"),
    _probe("negative-strides", "required", "A reversed tensor is described.", view="x[::-1]"),
    _probe("zero-strides", "required",
           "A broadcast tensor is described.", values="np.broadcast_to(ramp(4), (3, 4))"),
    _probe("split-strides", "required",
           "A byte stride that is no multiple of the item size is not rounded.",
           values="np.array([[(1, 0), (2, 0)], [(3, 0), (4, 0)]], 'float32, int16')['f0']"),
    _probe("null-strides", "required", "From DLPack 1.2, strides are not NULL.", fills_strides),
    _probe("zero-d", "required", "A tensor of rank 0 keeps its rank.", values="ramp()"),
    _probe("empty", "required",
           "A tensor without elements keeps its shape.", exports_empty, "ramp(0, 3)"),
    *(_probe(name.replace("_", "-"), "optional",
             f"{name} is exported under its own code.", values=samples(name))
      for name in DTYPES),
    _probe("byte-order", "required",
           "Values in the other byte order are not exported as they lie.",
           values="ramp(4, 8).astype(np.dtype('float32').newbyteorder())"),
    _probe("lazy-conjugation", "required",
           "A conjugation that has yet to be applied is not lost.",
           values=_COMPLEX, view="x.conj()"),
    _probe("lazy-negation", "required",
           "A negation that has yet to be applied is not lost.",
           values=_COMPLEX, view="x.conj().imag"),
    _probe("read-only", "required", "Read-only memory is flagged.", flags_read_only),
    _probe("device", "required", "__dlpack_device__ agrees with the capsule.", names_its_device),
    _probe("legacy-capsule", "required",
           "Without max_version it gives a legacy capsule, or raises.", gives_legacy),
    _probe("versioned-capsule", "recommended",
           "With max_version=(1, 0) it gives a versioned capsule.", gives_versioned),
    _probe("older-version", "recommended",
           "With max_version=(0, 8) it gives a legacy capsule.", serves_old_consumer),
    _probe("newer-version", "recommended",
           "With max_version=(2, 0) it gives its own version.", serves_future_consumer),
    _probe("stream", "required", "stream=None is accepted.", takes_no_stream),
    _probe("dl-device", "required", "dl_device=(1, 0) gives host memory.", takes_own_device),
    _probe("unknown-device", "required",
           "A dl_device that it cannot serve (Vulkan) raises BufferError.", rejects_other_device),
    _probe("copy-true", "required", "copy=True gives memory of its own.", copies_when_told),
    _probe("copy-gapped", "required",
           "copy=True gives the values of a stepped slice.", copies_view, view="x[:, ::2]"),
    _probe("copy-false", "required", "copy=False shares or raises.", never_copies),
    _probe("copied-flag", "required", "A copy is flagged, and nothing else is.", flags_copies),
    _probe("lifetime", "required", "An export outlives its tensor.", outlives_tensor),
    _probe("capsule-renamed", "required",
           "A used capsule does not call the deleter.", outlives_capsule),
    _probe("twice", "required", "Each export holds the memory by itself.", outlives_other_export),
    _probe("capsule-unused", "required",
           "An unused capsule calls the deleter.", releases_unused, _LARGE),
    _probe("deleter", "required", "The deleter releases the memory.", releases_by_deleter, _LARGE),
    _probe("deleter-thread", "required",
           "The deleter can be called from any thread, without the GIL.", deletes_on_any_thread),
    _probe("pending-exception", "required",
           "Dropping a capsule keeps an exception that is in flight.", keeps_pending_exception),
    _probe("exchange-api", "optional",
           "__dlpack_c_exchange_api__ is complete, and exports the values.", has_exchange_api),
    _probe("ownership", "required",
           "The capsule of a slice owns the memory, until its deleter is called.",
           owns_its_memory, "ramp(40, 1024)", view="x[1:]"),
)
# fmt: on
