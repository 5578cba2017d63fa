"""The values that the planner works on."""

from __future__ import annotations

from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from .._core import Access as Access
from .._core import Mark as Mark
from .._core import Trait as Trait
from .devices import HOST, MESH
from .dtypes import DType


def allows_writes(access: Access) -> bool:
    return access in (Access.WRITABLE, Access.UNSTATED)


class Named(Protocol):
    """All that the planner and its messages know of a framework."""

    name: str
    follows_aligned: bool
    is_array_library: bool
    shards: bool

    @property
    def title(self) -> str: ...


class Element(NamedTuple):
    """A framework's vector or matrix dtype, which stands for a tensor's last axes."""

    framework: str
    native: Any
    shape: tuple[int, ...]


class WantedDType(NamedTuple):
    scalar: DType
    element: Element | None = None

    @property
    def is_exact(self) -> bool:
        return isinstance(self, ExactDType)


class LeafDType(WantedDType):
    """One that was asked for by a leaf's path, and so is for that leaf whatever its kind."""

    __slots__ = ()


class ExactDType(LeafDType):
    """That of a destination. A cast to it may not drop a fraction or an imaginary part."""

    __slots__ = ()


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
    contiguous: bool = False
    destination: int = 0  # the type of the device asked for, if any
    setting: int = 0  # the target's mutable setting
    in_tree: bool = False
    moves: bool = False  # the tensor is not on the device asked for
    has_stream: bool = False

    @property
    def splits(self) -> bool:
        """Whether the result lies on several devices."""
        if self.destination or not self.target.shards:
            return self.target.shards and self.destination == MESH
        is_at_home = Mark.ON_SEVERAL in self.marks and self.source is self.target
        return is_at_home or Mark.DISTRIBUTED in self.marks

    @property
    def result_device(self) -> int:
        if self.splits:
            return HOST  # each shard is planned for its own
        return self.destination if self.moves else self.device_type

    @property
    def needs_transfer(self) -> bool:
        """A framework's several CPU devices are all one memory."""
        return self.moves and not self.splits and not self.device_type == self.destination == HOST


class Capabilities(NamedTuple):
    """What a framework can take on one kind of device, without copying or misreading it."""

    dtypes: Set[str]
    exists: bool = True  # False if the framework cannot live on the device
    min_rank: int = 0
    max_rank: int = 64
    alignment: int = 1
    takes_split_items: bool = False  # addresses and strides need not be multiples of the item size
    copied_layouts: Trait = Trait.NONE
    copied_dtypes: frozenset[str] = frozenset()  # which its exporter copies, and safely
    takes_loose_booleans: bool = False  # it computes rightly on a true that is not stored as 1
    storage_dtypes: frozenset[str] = frozenset()  # which it holds, but has no arithmetic for
    has_32_bit_indices: bool = False
    differentiates_reversed: bool = True  # a tensor with a negative stride can have a gradient
    says_read_only: bool = False  # its tensors can refuse writes
    is_immutable: bool = False  # it never writes, and assumes that nobody does
    donates: bool = False  # except that it writes into an array which is donated to it
    is_asynchronous: bool = False  # it may read a tensor after the call that took it has returned
    shares: bool = True
    allocates: bool = False  # it does not share, and gives memory of its own to be filled
    copies_row_major: bool = False  # though if nothing need change, its exporter can copy
    only_describes: bool = False  # the target of view()
    narrowed: Mapping[str, str] = MappingProxyType({})  # dtypes that a setting takes away
    widen: str = ""  # the statement that gives them back
