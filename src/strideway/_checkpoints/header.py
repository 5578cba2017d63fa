"""The header of a safetensors file, and the one validator of it.

A file is the header's length in 8 bytes, the header as JSON, and then the tensors' bytes:
little-endian, row-major, and with no gap between one tensor and the next.
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from math import prod
from typing import Any, BinaryIO, NamedTuple

from .._errors import ConversionError, refusal
from .._model.dtypes import BY_NAME, DType
from .._process.signals import reraise_interrupt
from .errors import damaged, quoted

if sys.byteorder != "little":
    raise ImportError("sw.load and sw.save need a little-endian machine")

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000  # the safetensors library's limit too
METADATA_KEY = "__metadata__"
_MAX_RANK = 64
_MAX_BYTES = 2**63 - 1

DTYPES = {
    tag: BY_NAME[name]
    for tag, name in {
        "BOOL": "bool",
        "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
        "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
        "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
        "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E8M0": "float8_e8m0fnu",
        "F4": "float4_e2m1fn_x2",
        "C64": "complex64",
    }.items()
}  # fmt: skip
# The header's shape counts 4-bit values, and a tensor's shape counts pairs of them.
PAIRED = DTYPES["F4"]

_PICKLE = "pickled, as a PyTorch .pt or .bin file is, and Strideway never runs code from a file"
_FROM_PICKLE = 'sw.save(torch.load(path, weights_only=True), "model.safetensors")'
_OTHER_FORMATS = {
    b"version https://git-lfs": ("a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    b"PK\x03\x04": (
        "a zip archive, as a PyTorch .pt or .bin file or a NumPy .npz file is",
        f"{_FROM_PICKLE}  # or with dict(np.load(path))",
    ),
    **{bytes([0x80, protocol]): (_PICKLE, _FROM_PICKLE) for protocol in range(2, 6)},
    b"\x93NUMPY": ("a NumPy .npy file", 'np.load(path, mmap_mode="c")'),
    b"\x89HDF": ("an HDF5 file", "open it with h5py, and pass its datasets to sw.convert"),
    b"GGUF": ("a GGUF file", "download the model's safetensors files"),
    b"<": ("a web page", "download the file itself, and not the page that shows it"),
    b"{": ("JSON", "pass the .safetensors file, or give an index a name that ends in .json"),
}


class Entry(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    begin: int  # these two count from the end of the header
    end: int


def read_header(file: BinaryIO, size: int) -> tuple[int, list[Entry]]:
    """Where the tensors' bytes start, and entries that cover all those bytes exactly once."""
    opening = file.read(32)
    length = int.from_bytes(opening[:LENGTH_BYTES], "little")
    start = LENGTH_BYTES + length
    if length > MAX_HEADER_BYTES or start > size or not length:
        raise _bad_opening(opening, length, size)
    file.seek(LENGTH_BYTES)
    try:
        fields = json.loads(file.read(length).decode(), object_pairs_hook=without_repeats)
    except ConversionError:
        raise
    except (ValueError, RecursionError) as error:
        reraise_interrupt(error)
        raise damaged("bad-header", f"its header is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise damaged("bad-header", "its header is not a JSON object")
    if not is_metadata(fields.pop(METADATA_KEY, None)):
        raise damaged("bad-header", f"its {METADATA_KEY} does not map strings to strings")
    entries = [_entry(name, described) for name, described in fields.items()]
    _check_coverage(entries, size - start)
    return start, entries


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Left alone, the parser would keep the last of two equal keys."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise damaged("duplicate-name", f"the name {quoted(name)} is given twice")
    return fields


def is_metadata(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(text, str) for pair in value.items() for text in pair)
    return value is None


def _bad_opening(opening: bytes, length: int, size: int) -> ConversionError:
    """Comes only after the length has failed, since a valid length can spell any signature."""
    if not opening:
        return damaged("empty-file", "the file is empty")
    is_ours = opening[LENGTH_BYTES:].startswith((b'{"', b"{}"))
    for signature, (kind, fix) in _OTHER_FORMATS.items():
        if opening.startswith(signature) and not is_ours:
            return refusal("not-safetensors", f"it is not a safetensors file: it is {kind}", fix)
    if size < LENGTH_BYTES or 0 < length <= MAX_HEADER_BYTES:
        return damaged("truncated", f"it is truncated: it ends inside its header, at byte {size:,}")
    if is_ours and length:
        message = f"its header is too large: {length:,} bytes, past the limit of "
        return damaged("header-too-large", f"{message}{MAX_HEADER_BYTES:,}")
    return refusal(
        "not-safetensors",
        f"it is not a safetensors file: its first bytes, {opening[:LENGTH_BYTES]!r}, would give a "
        f"header of {length:,} bytes, and the limit is 2 to {MAX_HEADER_BYTES:,}",
        "pass a .safetensors file, a sharded model's .index.json, or a folder that holds one",
    )


def _are_counts(value: object) -> bool:
    # Not isinstance: JSON's true would pass for 1.
    return isinstance(value, list) and all(type(each) is int and each >= 0 for each in value)


def _entry(name: str, described: Any) -> Entry:
    def fault(code: str, problem: str) -> ConversionError:
        return damaged(code, f"the tensor {quoted(name)} {problem}")

    try:
        tag, shape, offsets = described["dtype"], described["shape"], described["data_offsets"]
    except (KeyError, TypeError):
        raise fault("bad-header", "needs a dtype, a shape and data_offsets") from None
    dtype = DTYPES.get(tag) if isinstance(tag, str) else None
    if dtype is None:
        message = f"the tensor {quoted(name)} has the dtype {quoted(tag)}, which Strideway lacks"
        raise refusal("dtype", message, f"store it as one of {', '.join(DTYPES)}")
    if not _are_counts(shape):
        raise fault("bad-shape", f"has the shape {quoted(shape)}, which is not a list of sizes")
    if len(shape) > _MAX_RANK:
        raise fault("bad-shape", f"has a shape of rank {len(shape):,}, past the limit of 64")
    # Even an empty tensor needs strides, which are products of its other extents.
    if max(shape, default=0) > _MAX_BYTES or prod(filter(None, shape)) * dtype.size > _MAX_BYTES:
        raise fault("bad-shape", f"has the shape {quoted(shape)}, whose size overflows 64 bits")
    if not _are_counts(offsets) or len(offsets) != 2 or not offsets[0] <= offsets[1] <= _MAX_BYTES:
        raise fault("bad-offsets", f"has the offsets {quoted(offsets)}, which are not a range")

    extents = tuple(shape)
    if dtype is PAIRED:
        if not shape or shape[-1] % 2:
            message = f"the F4 tensor {quoted(name)} has the shape {quoted(shape)}, whose rows "
            raise refusal("sub-byte", f"{message}are not whole bytes", "make its last extent even")
        extents = (*shape[:-1], shape[-1] // 2)
    begin, end = offsets
    if (needed := prod(extents) * dtype.size) != end - begin:
        raise fault(
            "bad-offsets",
            f"needs {needed:,} bytes for the shape {quoted(shape)} of {tag}, and its offsets "
            f"{offsets} give it {end - begin:,}",
        )
    return Entry(name, dtype, extents, begin, end)


def _check_coverage(entries: list[Entry], available: int) -> None:
    reached, previous = 0, ""
    for name, _, _, begin, end in sorted(entries, key=lambda entry: (entry.begin, entry.end)):
        if begin < reached:
            message = f"the offsets of the tensors {quoted(previous)} and {quoted(name)} overlap"
            raise damaged("bad-offsets", message)
        if begin > reached:
            message = f"the offsets leave a hole of {begin - reached:,} bytes before the tensor "
            raise damaged("bad-offsets", message + quoted(name))
        reached, previous = end, name
    if reached > available:
        raise damaged(
            "truncated",
            f"it is truncated: the offsets of the tensor {quoted(previous)} pass the end of the "
            f"file by {reached - available:,} bytes",
        )
    if reached < available:
        message = (
            f"the offsets leave a hole of {available - reached:,} bytes at the end of the file"
        )
        raise damaged("bad-offsets", message)
