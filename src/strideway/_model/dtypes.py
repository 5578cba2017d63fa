"""Element types, and which casts between them can fail."""

from __future__ import annotations

from typing import NamedTuple

from .. import _core


class DType(NamedTuple):
    number: int  # its place in the C core's table
    name: str
    kind: str  # as NumPy spells it: b, i, u, f or c
    size: int
    casts: bool  # False for 4-bit types
    is_standard: bool  # the buffer protocol and the array interface can name it

    @property
    def family(self) -> str:
        """The kind, with signed and unsigned integers as one."""
        return "i" if self.kind == "u" else self.kind


ALL = tuple(DType(number, *row) for number, row in enumerate(_core.DTYPES))
BY_NAME = {dtype.name: dtype for dtype in ALL}
STANDARD = frozenset(dtype.name for dtype in ALL if dtype.is_standard)
NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


def foreign(name: str) -> DType:
    """Stands for a type that Strideway does not carry."""
    return BY_NAME.get(name) or DType(-1, name, "?", 0, casts=False, is_standard=False)


_LARGEST_FLOAT = {
    "float64": 1.7976931348623157e308,
    "float32": 3.4028234663852886e38,
    "bfloat16": 3.3895313892515355e38,
    "float16": 65504.0,
    "float8_e3m4": 15.5,
    "float8_e4m3": 240.0,
    "float8_e4m3b11fnuz": 30.0,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float8_e8m0fnu": 2.0**127,
}


def part_of(dtype: DType) -> DType:
    """The type of a complex number's parts. Any other type is its own."""
    if dtype.name == "bcomplex32":
        return BY_NAME["bfloat16"]
    return BY_NAME[f"float{dtype.size * 4}"] if dtype.kind == "c" else dtype


def range_of(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    bits = dtype.size * 8
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "u":
        return 0, 2**bits - 1
    if dtype.kind == "i":
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    largest = _LARGEST_FLOAT[part_of(dtype).name]
    return (1 / largest if dtype.name == "float8_e8m0fnu" else -largest), largest


def _has_infinity(dtype: DType) -> bool:
    return dtype.kind in "fc" and "fn" not in dtype.name


def may_overflow(source: DType, result: DType) -> bool:
    """Whether `source` has a value that `result` cannot hold, even rounded."""
    if source == result or result.kind == "b":
        return False
    if source.kind in "fc" and result.family == "i":
        return True
    (source_low, source_high), (low, high) = range_of(source), range_of(result)
    loses_infinity = _has_infinity(source) and not _has_infinity(result)
    return loses_infinity or source_low < low or source_high > high
