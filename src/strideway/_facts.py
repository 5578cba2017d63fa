"""The values that the planner works on. The three enums mirror the C core's."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum, IntFlag
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from ._dtypes import DType

HOST = 1  # DLPack's device type for the CPU
SEVERAL = "several"  # the kind of a Device that is a sharding


class Trait(IntFlag):
    """What a layout has that a row-major one lacks."""

    NONE = 0
    EMPTY = 1
    STRIDED = 2  # anything but row-major
    REVERSED = 4
    GAPPED = 8
    BROADCAST = 16
    OVERLAPPING = 32
    SPLIT_STRIDE = 64  # a stride that is no multiple of the item size
    WIDE_EXTENT = 128  # passes 32 bits
    WIDE_STRIDE = 256


class Access(IntEnum):
    WRITABLE = 0
    UNSTATED = 1  # a legacy capsule cannot say; it is taken to be writable
    READ_ONLY = 2  # declared so: a write may crash
    IMMUTABLE = 3  # by its framework's convention

    @property
    def allows_writes(self) -> bool:
        return self <= Access.UNSTATED


class Mark(IntFlag):
    """What a reader knows that the bytes do not say."""

    NONE = 0
    NEGATED = 1
    CONJUGATED = 2
    BYTE_SWAPPED = 4
    IN_GRAPH = 8
    COPIED = 16  # the producer gave a copy
    ALSO_IMMUTABLE = 32  # it is READ_ONLY only because that was remembered


class Named(Protocol):
    """All that the planner and its messages know of a framework."""

    name: str
    title: str
    follows_aligned: bool


class Element(NamedTuple):
    """A framework's vector or matrix dtype, which stands for a tensor's last axes."""

    framework: str
    native: Any
    shape: tuple[int, ...]


class WantedDType(NamedTuple):
    scalar: DType
    element: Element | None = None


class Device(NamedTuple):
    kind: str
    number: int | None = None  # None for any
    native: Any = None
    committed: bool = True  # False where the framework may still move the tensor


class Facts(NamedTuple):
    """The key of the plan cache: everything that a decision may depend on."""

    source: Named | None  # None unless the tensor is a known framework's own
    target: Named
    dtype: DType
    access: Access
    element: Element | None = None
    marks: Mark = Mark.NONE
    device_type: int = HOST
    ndim: int = 0
    traits: Trait = Trait.NONE
    alignment: int = 256  # of the address, up to this
    dense_tail: int = 0  # how many of the last axes, up to 2, are row-major
    widest_item: int = 16  # the largest item size at which row-major strides fit 32 bits

    wanted: WantedDType | None = None
    copy: bool | None = None
    writable: bool | None = None
    in_tree: bool = False
    off_host: bool = False  # the device asked for is no CPU
    moves: bool = False  # the target's own tensor is not on the device asked for
    setting: int = 0  # the target's mutable setting


class Capabilities(NamedTuple):
    """What a framework can take without copying, crashing or misreading it."""

    dtypes: frozenset[str]
    max_rank: int = 64
    alignment: int = 1
    takes_split_items: bool = False  # addresses and strides need not be multiples of the item size
    copied_layouts: Trait = Trait.NONE
    has_32_bit_indices: bool = False
    says_read_only: bool = False  # its tensors can refuse writes
    is_immutable: bool = False  # it never writes, and assumes that nobody does
    shares: bool = True
    only_describes: bool = False  # the target of view()
    narrowed: Mapping[str, str] = MappingProxyType({})  # dtypes that a setting takes away
    widen: str = ""  # the statement that gives them back


class Sight(NamedTuple):
    """The exact numbers that messages quote, and that the planner never sees."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def nbytes(self, dtype: DType) -> int:
        return prod(self.shape) * dtype.size
