"""What the failure of each check means for someone who uses the library, and the way around it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..conformance._values import DTYPES


class Advice(NamedTuple):
    situation: str  # follows "If you"
    effect: str  # where the verdict is "wrong"
    way_around: str

    def meaning(self, verdict: str) -> str:
        effect = "the process can crash or hang" if verdict == "crash" else self.effect
        return f"If you {self.situation}, {effect}."


_WRONG = "you can get wrong values"
_MISREAD = "the other library can get wrong values"
_FREED = "it can read memory that has been freed"
_COPY_IN = "Import a new, contiguous copy, such as x.copy() or x.clone()."
_COPY_OUT = "Export a new, contiguous copy."
_COPY_YOURSELF = "Leave the keyword out, and make the copy yourself."
_VIA_NUMPY = "Pass the values as a NumPy array, without DLPack."
_WIDE = ("int64", "uint64", "float64", "complex128")
_DTYPES = [name.replace("_", "-") for name in DTYPES]

# fmt: off
_IMPORTS = {
    ("contiguous", "zero-d", "empty", "high-rank"): Advice(
        "import a plain tensor of this shape", "you can get an error, or other values or shapes",
        _VIA_NUMPY),
    ("alignment", "item-alignment"): Advice(
        "import memory that does not start at a multiple of 64 bytes, as is usual in NumPy", _WRONG,
        "Allocate the source with sw.empty(), or inside `with sw.aligned():`."),
    ("complex-alignment",): Advice(
        "import complex128 that does not start at a multiple of 16 bytes, such as a field of a "
        "record", _WRONG, _COPY_IN),
    ("byte-offset",): Advice(
        "import a slice from a library that describes slices by DLPack's byte_offset",
        "you can get the wrong elements", _COPY_IN),
    ("unit-strides",): Advice(
        "import a tensor that has an axis of size 1", "you can get an error or wrong values",
        "Remove that axis before the import, and add it again afterwards."),
    ("permuted-strides",): Advice("import a transposed tensor", _WRONG, _COPY_IN),
    ("gapped-strides",): Advice("import a stepped slice, such as x[:, ::2]", _WRONG, _COPY_IN),
    ("negative-strides",): Advice("import a reversed tensor, such as x[::-1]", _WRONG, _COPY_IN),
    ("zero-strides", "overlapping-strides"): Advice(
        "import a broadcast tensor or a sliding window", _WRONG, _COPY_IN),
    _WIDE: Advice(
        "import 64-bit numbers", "they can be narrowed or misread without an error",
        "Turn on the library's 64-bit mode if it has one, or cast to 32 bits first."),
    tuple(name for name in _DTYPES if name not in _WIDE): Advice(
        "import a tensor of this dtype", "you can get another dtype or wrong values",
        "Cast it to a dtype that passes, such as float32."),
    ("loose-bool",): Advice(
        "import booleans whose True is not stored as 1, as in Pillow's masks",
        "sums and comparisons can be wrong", 'Import x.view("uint8") != 0.'),
    ("lanes",): Advice(
        "import a tensor whose elements are vectors, such as float4",
        "you can get a wrong shape or wrong values", "View it as scalars, with one more axis."),
    ("unknown-dtype", "unknown-device", "major-version"): Advice(
        "import a tensor of a dtype, a device or a DLPack version that the library does not know",
        "you can get wrong values in place of an error",
        "Move it to the CPU and cast it in its own library, or upgrade this one."),
    ("null-strides", "versioned-capsule", "legacy-capsule", "legacy-producer", "minor-version",
     "copied-flag", "stream"): Advice(
        "import from a library that speaks another version of DLPack",
        "you can get an error or wrong values", _VIA_NUMPY),
    ("read-only",): Advice(
        "import a read-only tensor", "a write to the result changes it",
        "Copy the result before you write to it."),
    ("copy-true",): Advice(
        "import with copy=True", "the result can still share memory with its source",
        _COPY_YOURSELF),
    ("copy-false",): Advice(
        "import with copy=False", "you can get a copy, which does not see later writes",
        "Compare the two addresses before you rely on sharing."),
    ("bare-capsule", "capsule-renamed", "capsule-reused"): Advice(
        "pass a DLPack capsule yourself", "it can be misread, or its memory freed twice",
        "Pass the tensor itself, or use each capsule once and then drop it."),
    ("deleter-early", "deleter-view"): Advice(
        "drop the source and go on using the result", _FREED,
        "Keep the source for as long as you use the result."),
    ("deleter-once", "deleter-thread", "deleter-refused"): Advice(
        "drop a result, or an import is refused", "the source's memory can leak or be freed twice",
        _VIA_NUMPY),
    ("null-deleter",): Advice(
        "import a tensor that has no deleter, as some C libraries make them", _WRONG,
        "Copy it into a NumPy array, and import that."),
}
_EXPORTS = {
    ("contiguous", "zero-d", "empty", "null-strides"): Advice(
        "export a plain tensor of this shape", "the other library can get an error or wrong values",
        _VIA_NUMPY),
    ("offset", "unit-strides", "permuted-strides", "gapped-strides", "negative-strides",
     "zero-strides"): Advice(
        "export a view, such as a slice or a transpose", _MISREAD, _COPY_OUT),
    ("split-strides",): Advice("export one field of packed records", _MISREAD, _COPY_OUT),
    tuple(_DTYPES): Advice(
        "export a tensor of this dtype", "the other library can get another dtype or wrong values",
        "Cast it to a dtype that passes, such as float32."),
    ("byte-order",): Advice(
        "export numbers in the other byte order, as from a big-endian file", _MISREAD,
        'Swap them first, as with x.astype(x.dtype.newbyteorder("=")).'),
    ("lazy-conjugation",): Advice(
        "export x.conj()", "the other library gets x",
        "Apply the conjugation first, as with PyTorch's resolve_conj()."),
    ("lazy-negation",): Advice(
        "export a view that is negated lazily, such as x.conj().imag",
        "the other library gets the opposite signs",
        "Apply the negation first, as with PyTorch's resolve_neg()."),
    ("read-only",): Advice(
        "export a read-only tensor", "the other library can write to it", "Export a copy."),
    ("device",): Advice(
        "export to a library that asks for the tensor's device",
        "it can refuse the tensor, or put it on another device", _VIA_NUMPY),
    ("dl-device", "unknown-device"): Advice(
        "ask for a device in the other library's from_dlpack",
        "you can get another device, or an unexpected kind of error",
        "Move the tensor in its own library first."),
    ("legacy-capsule", "versioned-capsule", "older-version", "newer-version", "stream",
     "exchange-api"): Advice(
        "export to a library that speaks another version of DLPack",
        "it can get an error or wrong values", _VIA_NUMPY),
    ("copy-true", "copy-gapped"): Advice(
        "export with copy=True", "the result can share memory with its source, or be wrong",
        _COPY_YOURSELF),
    ("copy-false",): Advice(
        "export with copy=False", "the other library can get a copy",
        "Compare the two addresses before you rely on sharing."),
    ("copied-flag",): Advice(
        "rely on DLPack's flag that says whether an export is a copy",
        "you can be misled, or copy twice", "Compare the two addresses instead."),
    ("lifetime", "ownership", "capsule-renamed", "twice"): Advice(
        "drop the tensor while the other library uses its memory", _FREED,
        "Keep the tensor for as long as the other library's result."),
    ("capsule-unused", "deleter"): Advice(
        "export many tensors", "their memory can leak", _VIA_NUMPY),
    ("deleter-thread",): Advice(
        "export to a library that computes on threads of its own, such as JAX",
        "releasing the memory can fail", "Have the other library copy it, and wait for the copy."),
    ("pending-exception",): Advice(
        "export to a library that refuses the tensor", "its error can be replaced by another",
        "Keep the capsule in a variable until the error has been handled."),
}
# fmt: on

ADVICE = {
    prefix + id: advice
    for prefix, table in (("", _IMPORTS), ("export-", _EXPORTS))
    for ids, advice in table.items()
    for id in ids
}


def grouped(failures: Iterable[tuple[str, str]]) -> list[tuple[str, Advice, list[str]]]:
    """From ids with their verdicts: each verdict and advice, with its ids. Crashes come first."""
    groups: dict[tuple[str, Advice], list[str]] = {}
    for id, verdict in sorted(failures, key=lambda failure: failure[1] != "crash"):
        groups.setdefault((verdict, ADVICE[id]), []).append(id)
    return [(*key, ids) for key, ids in groups.items()]
