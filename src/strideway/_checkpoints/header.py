"""The header of a safetensors file, and the one validator of it.

A file is the header's length in 8 bytes, the header as JSON, and then the tensors' bytes:
little-endian, row-major, and with no gap between one tensor and the next.
"""

from __future__ import annotations

import re
import sys
from importlib import import_module
from math import prod
from typing import Any, BinaryIO, NamedTuple

from .._errors import ConversionError, refusal
from .._model.dtypes import BY_NAME, DType
from . import json_text
from .errors import damaged, quoted

if sys.byteorder != "little":
    raise ImportError("sw.load and sw.save need a little-endian machine")

LENGTH_BYTES = 8
MAX_HEADER_BYTES = json_text.MAX_BYTES
MANY_TENSORS = 100_000  # Python takes about a second to check a header of this many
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
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}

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
    dtype: DType | str  # or why Strideway has none for it
    shape: tuple[int, ...]
    begin: int  # these two count from the end of the header
    end: int


class Header(NamedTuple):
    start: int  # of the tensors' bytes
    entries: list[Entry]  # they cover all those bytes exactly once
    metadata: dict[str, str]


def read_header(file: BinaryIO, size: int) -> Header:
    opening = file.read(32)
    length = int.from_bytes(opening[:LENGTH_BYTES], "little")
    start = LENGTH_BYTES + length
    if length > MAX_HEADER_BYTES or start > size or not length:
        raise _bad_opening(opening, length, size)
    fields = json_text.parse(_bounded_text(file, length), "its header", "bad-header")
    if not is_metadata(metadata := fields.pop(METADATA_KEY, None)):
        raise damaged("bad-header", f"its {METADATA_KEY} does not map strings to strings")
    entries = [_entry(name, described) for name, described in fields.items()]
    _check_coverage(entries, size - start)
    return Header(start, entries, metadata or {})


def _bounded_text(file: BinaryIO, length: int) -> bytes:
    """The header, unless finding a fault in it could take much time or memory."""
    file.seek(LENGTH_BYTES)
    text = file.read(length)
    if not re.match(rb"\s*\{", text):
        raise damaged("bad-header", "its header is not a JSON object")
    if text.count(b'"data_offsets"') > MANY_TENSORS:
        del text
        _check_by_the_library(file.name)
        file.seek(LENGTH_BYTES)
        return file.read(length)
    if excess := json_text.excess(text):
        raise damaged("header-too-large", f"its header is too large: it has {excess}")
    return text


def _check_by_the_library(path: str) -> None:
    """It finds a fault several times as fast as Python does."""
    try:
        safetensors = import_module("safetensors")
    except ImportError:
        return  # a file that was saved must open, even if checking it is slow
    try:
        safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise damaged("bad-header", f"safetensors refuses it: {quoted(str(error))}") from None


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
    if not isinstance(tag, str):
        raise fault("bad-header", f"has the dtype {quoted(tag)}, which is not a name")
    dtype = DTYPES.get(tag)
    item_size = dtype.size if dtype else 1
    if not _are_counts(shape):
        raise fault("bad-shape", f"has the shape {quoted(shape)}, which is not a list of sizes")
    if len(shape) > _MAX_RANK:
        raise fault("bad-shape", f"has a shape of rank {len(shape):,}, past the limit of 64")
    # Even an empty tensor needs strides, which are products of its other extents.
    if max(shape, default=0) > _MAX_BYTES or prod(filter(None, shape)) * item_size > _MAX_BYTES:
        raise fault("bad-shape", f"has the shape {quoted(shape)}, whose size overflows 64 bits")
    if not _are_counts(offsets) or len(offsets) != 2 or not offsets[0] <= offsets[1] <= _MAX_BYTES:
        raise fault("bad-offsets", f"has the offsets {quoted(offsets)}, which are not a range")

    begin, end = offsets
    bits = prod(shape) * _PACKED_BITS.get(tag, 8 * item_size)
    if bits != 8 * (end - begin) and (dtype or tag in _PACKED_BITS):
        raise fault(
            "bad-offsets",
            f"needs {bits / 8 if bits % 8 else bits // 8:,} bytes for the shape {quoted(shape)} of "
            f"{tag}, and its offsets {offsets} give it {end - begin:,}",
        )
    if dtype is None:
        return Entry(name, f"it has the dtype {quoted(tag)}, which Strideway lacks", (), begin, end)
    if dtype is not PAIRED:
        return Entry(name, dtype, tuple(shape), begin, end)
    if shape[-1] % 2:
        problem = f"it is F4 of the shape {quoted(shape)}, whose rows are not whole bytes"
        return Entry(name, problem, (), begin, end)
    return Entry(name, dtype, (*shape[:-1], shape[-1] // 2), begin, end)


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
