"""The one place that decides between returning, sharing, copying and refusing.

`decide` is pure, so the C core caches its answers by their `Facts`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._core import Tie, Tracked
from .._model import dtypes
from .._model.devices import CUDA, HOST
from .._model.dtypes import DType
from .._model.facts import (
    Access,
    Capabilities,
    Element,
    Facts,
    LeafDType,
    Mark,
    Trait,
    WantedDType,
    allows_writes,
)

Action = Literal["same", "share", "copy", "refuse"]

_ALIASED = Trait.OVERLAPPING | Trait.BROADCAST
_PIECES = {
    Mark.CHUNKED: "chunks",
    Mark.SHARDED: "shards",
    Mark.BIT_PACKED: "bit-packed",
    Mark.LOOSE_BOOLEANS: "loose-booleans",
    Mark.MAPPED: "mapped",
    Mark.STACKED: "stack",
}
CHANGES_OF_DTYPE = ("cast", "narrowing")
_DRIVEN = (HOST, CUDA)  # on any other device memory can only be passed on as it is


class Decision(NamedTuple):
    action: Action | Literal["split"]  # which plans each shard afresh
    facts: Facts
    capabilities: Capabilities
    dtype: DType
    element: Element | None = None  # the last axes must have its shape, checked on every call
    reasons: tuple[str, ...] = ()  # codes; wording.py has their text
    hazards: tuple[str, ...] = ()
    access: Access = Access.WRITABLE  # of the result
    forbidden_copy: bool = False  # refused only because of copy=False
    blocked_by: tuple[str, ...] = ()  # what would need a copy on a device where none can be made
    reuses_copy: bool = False  # the producer's or the target's copy serves, so there is no second
    ties: Tie = Tie.NEVER  # which leaves get one result
    tracks: Tracked = Tracked.NONE  # what must be remembered of memory that is shared
    scans_booleans: bool = False  # if any is stored as neither 0 nor 1, it is planned afresh


def decide(facts: Facts, target: Capabilities) -> Decision:
    if is_already_there(facts, target):
        return Decision("same", facts, target, facts.dtype, ties=_ties(facts))

    dtype, element = _result_type(facts, target)
    decision = Decision("refuse", facts, target, dtype, element)
    refusal = next(_refusals(facts, target, dtype, element), None)
    if refusal:
        return decision._replace(reasons=(refusal,))

    if facts.splits:
        return decision._replace(action="split", ties=_ties(facts))

    obstacles = tuple(_obstacles(facts, target, dtype, element))
    arrives_copied = Mark.COPIED in facts.marks and not target.only_describes
    reasons = (
        *(("requested",) if facts.copy else ()),
        *(("source-copies",) if arrives_copied else ()),
        *obstacles,
    )
    if Mark.STACKED in facts.marks:  # it is copied in any case, so no other reason is of interest
        reasons = ("stack", *(code for code in reasons if code in CHANGES_OF_DTYPE))
    if reasons and facts.copy is False:
        return decision._replace(reasons=reasons, forbidden_copy=True)

    if reasons and facts.device_type not in _DRIVEN:
        return decision._replace(reasons=("device-change",), blocked_by=reasons)

    shares = not reasons
    is_fit = not obstacles and Trait.STRIDED not in facts.traits and allows_writes(facts.access)
    # On a GPU the target's copy is queued, and a later write could overtake it.
    is_repacked = obstacles == ("target-repacks",) and (facts.device_type == HOST or not facts.copy)
    is_imported = obstacles == ("target-copies",) and _can_import(facts, target)
    reuses_copy = (arrives_copied and is_fit) or is_repacked or is_imported
    keeps_bytes = (shares or reuses_copy) and not target.takes_loose_booleans
    may_be_loose = (
        facts.dtype.kind == "b"
        and Trait.EMPTY not in facts.traits
        and not facts.marks & (Mark.LOOSE_BOOLEANS | Mark.IN_PIECES)
    )
    scans = may_be_loose and keeps_bytes and facts.device_type in _DRIVEN
    return decision._replace(
        action="share" if shares else "copy",
        reasons=reasons,
        hazards=(
            *(_sharing_hazards(facts, target) if shares else _cast_hazards(facts, dtype)),
            *(("loose-booleans",) if scans and shares else ()),
            *(("no-arithmetic",) if dtype.name in target.storage_dtypes else ()),
            *(("waits-for-device",) if Mark.NO_STREAM in facts.marks else ()),
        ),
        access=_result_access(facts, shares),
        reuses_copy=reuses_copy,
        scans_booleans=scans,
        ties=_ties(facts, becomes_writable="immutable" in reasons),
        tracks=_tracked(facts, target) if shares else Tracked.NONE,
    )


def is_already_there(facts: Facts, target: Capabilities) -> bool:
    """Whether the source is the target's own tensor, and meets the options as it is."""
    if facts.source is not facts.target or facts.copy or facts.moves or _lacks_streams(facts):
        return False
    if facts.target.name == "strideway" and facts.marks & (Mark.UNAPPLIED | Mark.IN_PIECES):
        return False  # it only stands for a tensor of another framework
    if facts.contiguous and Trait.STRIDED in facts.traits:
        return False
    wanted = wanted_dtype(facts)
    if wanted and (wanted != (facts.dtype, facts.element) or Mark.BYTE_SWAPPED in facts.marks):
        return False
    if facts.writable is None:
        return True
    if facts.writable:
        return allows_writes(facts.access) and not facts.traits & _ALIASED
    return not (target.says_read_only and allows_writes(facts.access))


def _can_import(facts: Facts, target: Capabilities) -> bool:
    """Whether the copy that the target makes is all that is needed."""
    is_plain = not (facts.traits or facts.marks & Mark.UNAPPLIED) and facts.device_type == HOST
    return target.copies_row_major and is_plain and facts.alignment >= facts.dtype.size


def _lacks_streams(facts: Facts) -> bool:
    """A tree's stream is for those of its leaves that have streams."""
    return facts.has_stream and facts.result_device != CUDA and not (facts.in_tree or facts.splits)


def wanted_dtype(facts: Facts) -> WantedDType | None:
    """The part of `dtype=` that concerns this tensor and this target."""
    wanted = facts.wanted
    is_for_all = facts.in_tree and not isinstance(wanted, LeafDType)
    if wanted is None or (is_for_all and wanted.scalar.family != facts.dtype.family):
        return None
    if is_for_all and facts.element and wanted == (facts.dtype, None):
        return None  # a tree's dtype casts, and does not unfold vectors
    if wanted.element and wanted.element.framework != facts.target.name:
        return WantedDType(wanted.scalar)
    return wanted


def _result_type(facts: Facts, target: Capabilities) -> WantedDType:
    narrowed = target.narrowed.get(facts.dtype.name, facts.dtype.name)
    is_at_home = facts.source is facts.target or (
        Mark.STACKED in facts.marks
        and facts.element
        and facts.element.framework == facts.target.name
    )
    element = facts.element if is_at_home else None
    return wanted_dtype(facts) or WantedDType(dtypes.BY_NAME[narrowed], element)


def _refusals(
    facts: Facts, target: Capabilities, dtype: DType, element: Element | None
) -> Iterator[str]:
    if not target.exists:
        yield "target-device" if facts.moves else "device"
    if facts.needs_transfer and not {facts.device_type, facts.destination} <= set(_DRIVEN):
        yield "device-transfer"
    if Mark.NO_STREAM in facts.marks and facts.device_type != CUDA:
        yield "device-capsule"
    if _lacks_streams(facts):
        yield "stream"
    if Mark.INCOMPLETE in facts.marks and not facts.splits:
        yield "not-addressable"
    if Mark.IN_GRAPH in facts.marks:
        yield "autograd"
    if dtype != facts.dtype and not (dtype.casts and facts.dtype.casts):
        yield "sub-byte"
    if (
        facts.dtype.kind == "c"
        and dtype.kind != "c"
        and not (facts.wanted and facts.wanted.is_exact)
    ):
        yield "complex-to-real"
    if dtype.name in target.narrowed:
        yield "dtype-disabled"
    if dtype.name not in target.dtypes:
        yield "dtype" if dtype.casts else "sub-byte"
    if facts.ndim < target.min_rank:
        yield "scalar"
    if facts.ndim - (len(element.shape) if element else 0) > target.max_rank:
        yield "rank"
    if target.has_32_bit_indices:
        copies = facts.copy or any(_obstacles(facts, target, dtype, element))
        if Trait.WIDE_EXTENT in facts.traits or (copies and dtype.size > facts.widest_item):
            yield "index-width"


def _obstacles(
    facts: Facts, target: Capabilities, dtype: DType, element: Element | None
) -> Iterator[str]:
    """Each thing that stops the target from using the source's memory."""
    if dtype != facts.dtype:
        yield "cast" if wanted_dtype(facts) else "narrowing"
    if facts.needs_transfer:
        yield "transfer"
    if Trait.EMPTY in facts.traits:
        return
    yield from (code for mark, code in _PIECES.items() if mark in facts.marks)
    if not target.shares:
        yield "target-copies"
    if facts.needs_transfer or any(mark in facts.marks for mark in _PIECES) or target.allocates:
        return  # the copy is made whatever else is true, so no other fix would help
    if Mark.IN_FILE in facts.marks:
        yield "load"
        return
    if dtype.name in target.copied_dtypes:
        yield "target-repacks"
    if Trait.OFFSET in facts.traits:
        yield "byte-offset"
    if Mark.NEGATED in facts.marks:
        yield "lazy-negation"
    if Mark.CONJUGATED in facts.marks:
        yield "lazy-conjugation"
    if Mark.BYTE_SWAPPED in facts.marks:
        yield "byte-order"
    yield from _access_obstacles(facts, target)
    yield from _layout_obstacles(facts, target, element)
    if facts.alignment < alignment_needed(facts.dtype, target) or is_left_to_chance(facts, target):
        yield "alignment"


def is_left_to_chance(facts: Facts, target: Capabilities) -> bool:
    """Whether only its address would decide if later writes show in an immutable result."""
    is_reusable = Mark.NUMPY_OWNED in facts.marks and Mark.COPIED not in facts.marks
    is_asked_for = facts.writable is False or facts.copy is False
    may_change = facts.access is not Access.IMMUTABLE and Mark.ALSO_IMMUTABLE not in facts.marks
    is_choosy = target.is_immutable and target.alignment > 1
    return is_reusable and may_change and is_choosy and not is_asked_for


def alignment_needed(dtype: DType, target: Capabilities) -> int:
    return max(target.alignment, 1 if target.takes_split_items else dtype.size)


def _access_obstacles(facts: Facts, target: Capabilities) -> Iterator[str]:
    keeps_it_safe = target.says_read_only or target.is_immutable
    may_be_written = facts.writable or (facts.writable is None and not keeps_it_safe)
    if facts.access is Access.READ_ONLY and (
        may_be_written or (facts.writable is None and target.donates)
    ):
        yield "read-only"
    if (
        facts.access is Access.IMMUTABLE
        and may_be_written
        and (facts.writable or facts.copy is not False)
    ):
        yield "immutable"


def _layout_obstacles(facts: Facts, target: Capabilities, element: Element | None) -> Iterator[str]:
    unusable = facts.traits & target.copied_layouts
    if facts.writable is None:
        writes_would_collide = Trait.OVERLAPPING in unusable
    else:
        writes_would_collide = facts.writable and bool(facts.traits & _ALIASED)
    if Trait.SPLIT_STRIDE in facts.traits and not target.takes_split_items:
        yield "split-stride"
    elif Trait.STRIDED in unusable:
        yield "layout"
    elif Trait.STRIDED in facts.traits and facts.contiguous:
        yield "contiguous"
    elif Trait.REVERSED in unusable:
        yield "negative-strides"
    elif Trait.WIDE_STRIDE in facts.traits and target.has_32_bit_indices:
        yield "wide-strides"
    elif element and facts.dense_tail < len(element.shape):
        yield "vector-layout"
    elif writes_would_collide:
        yield "overlap"


def _sharing_hazards(facts: Facts, target: Capabilities) -> Iterator[str]:
    if Trait.EMPTY in facts.traits:
        return
    if Trait.REVERSED in facts.traits and not target.differentiates_reversed:
        yield "no-gradient"
    if target.is_immutable:
        if allows_writes(facts.access):
            yield "source-may-change"
        if target.donates and facts.writable:
            yield "donation-writes-source"
        return
    if facts.writable is False:
        return
    if facts.access is Access.IMMUTABLE and not target.says_read_only:
        yield "immutable-source"
    if facts.access is Access.UNSTATED and facts.writable:
        yield "unstated-access"
    if facts.traits & _ALIASED and allows_writes(facts.access):
        yield "elements-overlap"


def _cast_hazards(facts: Facts, dtype: DType) -> Iterator[str]:
    if dtype == facts.dtype or Trait.EMPTY in facts.traits:
        return
    if dtypes.may_overflow(facts.dtype, dtype):
        yield "may-overflow"
    if dtype.kind in "fc" and not wanted_dtype(facts):
        yield "precision-loss"


def _result_access(facts: Facts, shares: bool) -> Access:
    access = facts.access if shares and not facts.writable else Access.WRITABLE
    return Access.READ_ONLY if facts.writable is False and allows_writes(access) else access


def _tracked(facts: Facts, target: Capabilities) -> Tracked:
    if facts.access is Access.READ_ONLY and target.is_immutable:
        return Tracked.READ_ONLY
    return (
        Tracked.BORROWED if allows_writes(facts.access) and target.is_asynchronous else Tracked.NONE
    )


def _ties(facts: Facts, becomes_writable: bool = False) -> Tie:
    # An immutable framework may keep equal values in one buffer, which must not become one
    # writable tensor.
    immutable = facts.access is Access.IMMUTABLE or Mark.ALSO_IMMUTABLE in facts.marks
    separate = facts.copy or (facts.writable and immutable) or Trait.EMPTY in facts.traits
    if separate or facts.marks & (Mark.COPIED | Mark.IN_PIECES | Mark.ON_SEVERAL):
        return Tie.NEVER
    return Tie.SAME_OBJECT if becomes_writable else Tie.SAME_MEMORY
