"""The checks of a consumer: a function like `from_dlpack`."""

from __future__ import annotations

import contextlib
import gc
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ._builder import Producer
from ._capsules import export_of, name_of
from ._catalogue import Check, Level, Probe
from ._library import Library
from ._values import DTYPES, difference, samples
from ._verdicts import Finding

PATIENCE = 2  # seconds; a library may release on a thread of its own


def examine(library: Library, y: Any, source: Producer) -> Finding:
    if problem := difference(library.read(y), source.values):
        return "wrong", f"reads {problem}"
    if (doubled := library.compute(y)) is not None:
        found = np.asarray(library.read(doubled)).astype(source.values.dtype)
        if problem := difference(found, np.asarray(source.values + source.values)):
            return "wrong", f"reads back right, but y + y gives {problem}"
    if source.values.size and not library.shares(y, source):
        return "copy", "the values are right, at another address"
    return "pass", ""


def imports(library: Library, source: Producer) -> Finding:
    return examine(library, library.consume(source), source)


def imports_or_fails(library: Library, source: Producer) -> Finding:
    try:
        y = library.consume(source)
    except Exception as error:
        return "wrong", f"refuses the plainest tensor: {error}"
    return examine(library, y, source)


def imports_versioned(library: Library, source: Producer) -> Finding:
    if not asks_for_version(library, source):
        return "skip", "it never asks for a versioned capsule"
    return imports(library, source)


def imports_known_dtype(library: Library, source: Producer) -> Finding:
    if not library.takes(source.values):
        return "skip", f"it does not import {source.values.dtype} at any alignment"
    y = library.consume(source)
    with contextlib.suppress(Exception):  # these load whole elements, and so may crash
        library.read(y[[1, 0]])
    return examine(library, y, source)


def imports_capsule(library: Library, source: Producer) -> Finding:
    return examine(library, library.consume(source.__dlpack__()), source)


def logic_on(library: Library, source: Producer) -> dict[str, Any]:
    """The results of those operations on booleans that the library has."""
    y, results = library.consume(source), {}
    operations: dict[str, Callable[[], Any]] = {
        "y.sum()": lambda: y.sum(),
        "y * 1": lambda: y * 1,
        "~y": lambda: ~y,
        "y[0] == y[1]": lambda: y[0] == y[1],
        "y[0] & y[1]": lambda: y[0] & y[1],
        "y[0] ^ y[1]": lambda: y[0] ^ y[1],
    }
    for name, operation in operations.items():
        with contextlib.suppress(Exception):
            results[name] = np.array(library.read(operation()), "int64").ravel()
    return results


def takes_any_byte_for_true(library: Library, source: Producer) -> Finding:
    stored = source.memory[source.address - source.memory.ctypes.data :][: source.values.size]
    loose = stored.copy()
    stored[:] = loose != 0
    if not (expected := logic_on(library, source)):
        return "skip", "it has no operators for booleans"
    stored[:] = loose
    for name, found in logic_on(library, source).items():
        if name in expected and (wrong := np.flatnonzero(found != expected[name])).size:
            return "wrong", f"{name} gives {found[wrong[0]]} for {expected[name][wrong[0]]}"
    return "pass", ""


def asks_for_version(library: Library, source: Producer) -> bool:
    with contextlib.suppress(Exception):
        library.consume(source)
    return any(asked["max_version"] and asked["max_version"][0] >= 1 for asked in source.requests)


def prefers_versioned(library: Library, source: Producer) -> Finding:
    if not asks_for_version(library, source):
        return "refuse", "it asks for legacy capsules only"
    return imports(library, source)


def falls_back(library: Library, source: Producer) -> Finding:
    class Old:
        def __dlpack__(self, stream: Any = None) -> Any:
            return source.__dlpack__(stream=stream)

        def __dlpack_device__(self) -> tuple[int, int]:
            return 1, 0

    return examine(library, library.consume(Old()), source)


def accepts(library: Library, x: object) -> bool:
    try:
        library.consume(x)
    except Exception:
        return False
    return True


def rejects_major_version(library: Library, source: Producer) -> Finding:
    if not asks_for_version(library, source):
        return "skip", "it never asks for a versioned capsule"
    if accepts(library, source) and source.requests[-1]["max_version"]:  # or it fell back to legacy
        return "wrong", "reads a tensor of DLPack 2.0 as if it knew the layout"
    return released_once(source)


def keeps_read_only(library: Library, source: Producer) -> Finding:
    verdict, detail = imports_versioned(library, source)
    if verdict != "pass":
        return verdict, detail
    y, before = library.consume(source), source.memory.copy()
    with contextlib.suppress(Exception):
        y[0, 0] = 0
    if (source.memory == before).all():
        return "pass", ""
    if isinstance(y, np.ndarray):
        return "wrong", "gives a writable NumPy array, which could have been read-only"
    return "pass", "the flag is ignored, as the standard allows: a write reaches the source"


def keeps_or_rejects_labels(library: Library, source: Producer) -> Finding:
    try:
        y = library.consume(source)
    except Exception:
        return "pass", ""
    try:
        export = export_of(y)
    except Exception:
        with contextlib.suppress(Exception):
            library.read(y)
            return "wrong", f"reads values of the dtype {source.dtype} on device {source.device}"
        return "pass", "it is accepted, but cannot be read"
    if export.dtype != source.dtype:
        return "wrong", f"takes the dtype {source.dtype} for {export.dtype}"
    if export.device != source.device:
        return "wrong", f"takes the device {source.device} for {export.device}"
    return "pass", ""


def passes_no_stream(library: Library, source: Producer) -> Finding:
    library.consume(source)
    if streams := [asked["stream"] for asked in source.requests if asked["stream"] is not None]:
        return "wrong", f"passes stream={streams[0]!r} for host memory"
    return "pass", ""


def copies_when_told(library: Library, source: Producer) -> Finding:
    y = library.consume(source, copy=True)
    if library.shares(y, source):
        return "wrong", "shares the source's memory under copy=True"
    verdict, detail = examine(library, y, source)
    return ("pass", "") if verdict == "copy" else (verdict, detail)


def never_copies(library: Library, source: Producer) -> Finding:
    y = library.consume(source, copy=False)
    if difference(library.read(y), source.values) or not library.shares(y, source):
        return "wrong", "the result is not the source's memory, under copy=False"
    return "pass", ""


class OneCapsule:
    """Makes a capsule at the first request, keeps it, and answers every request with it."""

    def __init__(self, source: Producer) -> None:
        self.source, self.capsule = source, None

    def __dlpack__(self, **keywords: Any) -> Any:
        self.capsule = self.capsule or self.source.__dlpack__(**keywords)
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def renames_capsule(library: Library, source: Producer) -> Finding:
    y = library.consume(holder := OneCapsule(source))
    name, asked = name_of(holder.capsule), source.requests[0]["max_version"]
    if name == ("used_dltensor_versioned" if asked and asked[0] else "used_dltensor"):
        return "pass", ""
    if name.startswith("dltensor") and not library.shares(y, source) and not source.deleted:
        return "pass", "it copies, and leaves the capsule to release the tensor"
    return "wrong", f"leaves the capsule named {name!r}"


def rejects_used_capsule(library: Library, source: Producer) -> Finding:
    library.consume(holder := OneCapsule(source))
    if not name_of(holder.capsule).startswith("used_"):
        return "skip", "it does not mark a capsule as used"
    if accepts(library, holder):
        return "wrong", "takes the tensor from a capsule that was already used"
    return "pass", ""


def released_once(source: Producer) -> Finding:
    deadline = time.monotonic() + PATIENCE
    while True:
        gc.collect()
        time.sleep(0.01)
        if source.deleted >= source.exported or time.monotonic() > deadline:
            break
    if source.deleted != source.exported:
        return "wrong", f"deleter calls: {source.deleted}, for {source.exported} exported"
    return "pass", ""


def deletes_once(library: Library, source: Producer) -> Finding:
    library.read(library.consume(source))
    return released_once(source)


def deletes_when_refusing(library: Library, source: Producer) -> Finding:
    if accepts(library, source):
        return "skip", "it does not refuse the tensor"
    return released_once(source)


def deletes_from_thread(library: Library, source: Producer) -> Finding:
    held = [library.consume(source)]
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    return released_once(source)


def holds(library: Library, y: Any, source: Producer, expected: Any) -> Finding:
    gc.collect()
    if source.deleted >= source.exported:
        source.memory[:] = 0  # as the next user of freed memory might
        if difference(library.read(y), expected):
            return "wrong", "calls the deleter while the memory is still in use"
    return "pass", ""


def holds_while_used(library: Library, source: Producer) -> Finding:
    return holds(library, library.consume(source), source, source.values)


def holds_for_views(library: Library, source: Producer) -> Finding:
    y = library.consume(source)
    try:
        y = y[1:]
    except Exception:
        return "skip", "its tensors cannot be sliced"
    if difference(library.read(y), source.values[1:]):
        return "skip", "slicing does not work as in NumPy"
    return holds(library, y, source, source.values[1:])


def survives_null_deleter(library: Library, source: Producer) -> Finding:
    library.read(library.consume(source))
    gc.collect()
    time.sleep(0.05)  # a library may release on a thread of its own
    return "pass", ""


def _probe(
    id: str,
    level: Level,
    rule: str,
    judge: Callable[..., Finding] = imports,
    values: str = "ramp(4, 8)",
    **options: Any,
) -> Probe:
    return Probe(Check(id, "consumer", level, rule), judge, values, options)


_UNKNOWN_DTYPE = 99, 32, 1
# Long enough for vector instructions, which may differ from the scalar ones.
_LOOSE_BOOLEANS = "np.tile(np.uint8([[0, 1, 2, 255, 128, 4], [0, 255, 1, 1, 2, 0]]), 24).view(bool)"

# Each layout has a shape of its own. A compiler that has seen a shape may reuse its code for
# another layout, and so hide the fault or change it.
# fmt: off
PROBES = (
    _probe("contiguous", "required",
           "An aligned, row-major float32 tensor is imported.", imports_or_fails),
    _probe("alignment", "recommended",
           "Memory that is aligned to 16 bytes, as malloc gives it, is shared.", alignment=16),
    _probe("item-alignment", "recommended",
           "Memory that is aligned to its item size only is shared.", alignment=4),
    _probe("complex-alignment", "recommended",
           "complex128 that is aligned to 8 bytes, as C allows, is shared.",
           imports_known_dtype, samples("complex128"), alignment=8),
    _probe("byte-offset", "required",
           "Element zero is at data + byte_offset.", alignment=64, byte_offset=64),
    _probe("unit-strides", "required",
           "The stride of an axis of size 1 has no effect.",
           values="ramp(1, 3, 5, 8)", strides=(1, 40, 8, 1)),
    _probe("permuted-strides", "required",
           "Strides are obeyed when the axes are in another order.",
           values="ramp(3, 5)", strides=(1, 3)),
    _probe("gapped-strides", "required",
           "Strides are obeyed when they leave gaps.", values="ramp(3, 6)", strides=(16, 2)),
    _probe("negative-strides", "required",
           "Strides are obeyed when they are negative.", values="ramp(3, 7)", strides=(7, -1)),
    _probe("zero-strides", "required",
           "Strides are obeyed when they are zero.",
           values="np.tile(ramp(4), (3, 1))", strides=(0, 1)),
    _probe("overlapping-strides", "required",
           "Strides are obeyed when elements overlap.",
           values="ramp(5, 1) + ramp(3)", strides=(1, 1)),
    _probe("null-strides", "required",
           "Before DLPack 1.2, NULL strides mean row-major.", null_strides=True, version=(1, 1)),
    _probe("zero-d", "required",
           "A tensor of rank 0, with NULL shape and strides, has one element.", values="ramp()"),
    _probe("empty", "required",
           "A tensor without elements, with NULL data, keeps its shape.", values="ramp(0, 3)"),
    _probe("high-rank", "optional",
           "A tensor of rank 6 is imported.", values="ramp(2, 3, 2, 2, 2, 2)"),
    *(_probe(name.replace("_", "-"), "optional",
             f"{name} keeps its dtype and its values.", values=samples(name))
      for name in DTYPES),
    _probe("lanes", "optional",
           "A vector dtype becomes a last axis, and strides count whole vectors.",
           values="ramp(2, 3, 4)", dtype=(2, 32, 4)),
    _probe("unknown-dtype", "required",
           "An unknown dtype code is not taken for another.",
           keeps_or_rejects_labels, dtype=_UNKNOWN_DTYPE),
    _probe("unknown-device", "required",
           "Memory on another device (Vulkan) is not taken for the host's.",
           keeps_or_rejects_labels, device=(7, 0)),
    _probe("versioned-capsule", "recommended",
           "It passes max_version, and imports a versioned capsule.", prefers_versioned),
    _probe("legacy-capsule", "recommended",
           "It imports a legacy capsule, whatever max_version it passed.", version=None),
    _probe("legacy-producer", "recommended",
           "It asks again without the newer keywords if __dlpack__ raises TypeError.",
           falls_back, version=None),
    _probe("bare-capsule", "optional",
           "It takes a capsule in place of an object with __dlpack__.", imports_capsule),
    _probe("minor-version", "recommended",
           "A newer minor version is imported.", imports_versioned, version=(1, 99)),
    _probe("major-version", "required",
           "A newer major version is refused, and its deleter is called.",
           rejects_major_version, version=(2, 0)),
    _probe("read-only", "required",
           "The read-only flag is kept, unless the library has no read-only tensors.",
           keeps_read_only, flags=Producer.READ_ONLY),
    _probe("copied-flag", "recommended",
           "A tensor that is flagged as a copy is not copied again.",
           imports_versioned, flags=Producer.IS_COPIED),
    _probe("stream", "required", "It passes no stream for host memory.", passes_no_stream),
    _probe("copy-true", "required", "copy=True gives memory of its own.", copies_when_told),
    _probe("copy-false", "required",
           "copy=False shares or raises, at any alignment.", never_copies, alignment=4),
    _probe("capsule-renamed", "required",
           "Taking ownership puts used_ before the capsule's name.", renames_capsule),
    _probe("capsule-reused", "required", "A capsule is consumed only once.", rejects_used_capsule),
    _probe("deleter-once", "required",
           "The deleter is called once, after the last use.", deletes_once),
    _probe("deleter-early", "required",
           "The deleter is not called while the result uses the memory.", holds_while_used),
    _probe("deleter-view", "required",
           "The deleter is not called while a view of the result uses the memory.",
           holds_for_views),
    _probe("deleter-thread", "required",
           "The deleter is called once when another thread drops the result.", deletes_from_thread),
    _probe("deleter-refused", "required",
           "The deleter of a refused tensor is called once.",
           deletes_when_refusing, dtype=_UNKNOWN_DTYPE),
    _probe("null-deleter", "required",
           "A NULL deleter is not called.", survives_null_deleter, deleter=False),
    _probe("loose-bool", "optional",
           "Every byte but 0 is True, as in NumPy.", takes_any_byte_for_true, _LOOSE_BOOLEANS),
)
# fmt: on

# Those that ask only whether one kind of tensor arrives.
TENSORS = frozenset(
    probe.check.id
    for probe in PROBES
    if probe.judge in (imports, imports_or_fails, imports_known_dtype, imports_capsule)
)
