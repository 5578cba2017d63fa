"""`decide` by itself: a row for each rule, and what must hold for any facts."""

from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from strideway._core import Purpose, Tie, Tracked
from strideway._model import dtypes
from strideway._model.devices import CUDA, HOST, MESH, METAL
from strideway._model.facts import (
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
from strideway._plan import wording, writes
from strideway._plan.planner import decide

SOURCE = SimpleNamespace(name="source", shards=False)
TARGET = SimpleNamespace(name="target", shards=False)
SHARDING = SimpleNamespace(name="sharding", shards=True)
VEC3, MAT33 = Element("target", None, (3,)), Element("target", None, (3, 3))
GAPPED, REVERSED, OVERLAPPING, BROADCAST, SPLIT, WIDE = (
    Trait.STRIDED | getattr(Trait, name)
    for name in ("GAPPED", "REVERSED", "OVERLAPPING", "BROADCAST", "SPLIT_STRIDE", "WIDE_STRIDE")
)
READ_ONLY, IMMUTABLE, UNSTATED = Access.READ_ONLY, Access.IMMUTABLE, Access.UNSTATED


def decision(dtype="float32", cast=None, vector=None, purpose=None, **changes):
    """A plain matrix into a target that takes anything, but for these facts and capabilities."""
    limits = {name: changes.pop(name) for name in list(changes) if name not in Facts._fields}
    limits = {name.removeprefix("needs_"): value for name, value in limits.items()}
    wanted = cast and WantedDType(dtypes.BY_NAME[cast], vector)
    facts = Facts(SOURCE, TARGET, dtypes.BY_NAME[dtype], Access.WRITABLE, ndim=2, wanted=wanted)
    decider = partial(writes.decide, purpose) if purpose else decide
    return decider(facts._replace(**changes), Capabilities(set(dtypes.BY_NAME))._replace(**limits))


def row(expected, **changes):
    """`expected` is the action, then the reasons, then each hazard behind a "!"."""
    return pytest.param(expected, changes, id=expected)


NARROWS = {"narrowed": dtypes.NARROWED}
WRITTEN = {"purpose": Purpose.DESTINATION}
TABLE = [
    row("share"),
    # The target's own tensor
    row("same", source=TARGET),
    row("same", source=TARGET, cast="float32", marks=Mark.IN_GRAPH),
    row("same", source=TARGET, writable=True),
    row("same", source=TARGET, writable=False),
    row("same", source=TARGET, writable=False, says_read_only=True, access=READ_ONLY),
    row("share", source=TARGET, writable=False, says_read_only=True),
    row("copy requested", source=TARGET, copy=True),
    row("copy cast", source=TARGET, cast="float64"),
    row("copy byte-order", source=TARGET, cast="float32", marks=Mark.BYTE_SWAPPED),
    row("copy immutable", source=TARGET, writable=True, access=IMMUTABLE),
    row("copy transfer", source=TARGET, moves=True, destination=CUDA),
    row("same", source=TARGET, says_read_only=True),
    row("same", source=TARGET, traits=GAPPED),
    row("same", source=TARGET, contiguous=True),
    row("refuse stream", source=TARGET, has_stream=True),
    # Dtypes
    row("copy cast !may-overflow", cast="int8"),
    row("share", cast="int8", in_tree=True),
    row("copy cast", dtype="uint8", cast="int16", in_tree=True),
    row("copy narrowing !may-overflow", dtype="int64", **NARROWS),
    row("copy narrowing !may-overflow !precision-loss", dtype="float64", **NARROWS),
    row("copy cast !may-overflow", dtype="float64", cast="float32", **NARROWS),
    row("copy cast", cast="int8", traits=Trait.EMPTY),
    row("copy cast", dtype="uint8", wanted=LeafDType(dtypes.BY_NAME["float32"]), in_tree=True),
    row("copy cast", dtype="complex64", cast="complex128"),
    row("share", dtype="int4"),
    row("refuse dtype-disabled", cast="float64", **NARROWS),
    row("refuse dtype", dtypes={"int8"}),
    row("refuse sub-byte", dtype="int4", dtypes={"int8"}),
    row("refuse sub-byte", dtype="int4", cast="int8"),
    row("refuse sub-byte", dtype="int8", cast="int4"),
    row("refuse complex-to-real", dtype="complex64", cast="float32"),
    row("copy target-repacks", copied_dtypes={"float32"}),
    # Vectors
    row("share", cast="float32", vector=VEC3, dense_tail=1, max_rank=1),
    row("copy vector-layout", cast="float32", vector=MAT33, dense_tail=1),
    row("share", cast="float32", vector=VEC3._replace(framework="other")),
    row("same", source=TARGET, element=VEC3, cast="float32", in_tree=True),
    row("share", source=TARGET, element=VEC3, cast="float32"),
    row("copy cast", source=TARGET, element=VEC3, cast="float64", in_tree=True),
    # Shapes and layouts
    row("refuse scalar", ndim=0, min_rank=1),
    row("refuse rank", max_rank=1),
    row("refuse index-width", traits=Trait.WIDE_EXTENT, has_32_bit_indices=True),
    row("refuse index-width", copy=True, widest_item=2, has_32_bit_indices=True),
    row("refuse index-width", traits=WIDE, widest_item=2, has_32_bit_indices=True),
    row("share", widest_item=2, has_32_bit_indices=True),
    row("copy wide-strides", traits=WIDE, has_32_bit_indices=True),
    row("share", traits=WIDE | Trait.WIDE_EXTENT | GAPPED | REVERSED),
    row("copy layout", traits=GAPPED, copied_layouts=Trait.STRIDED),
    row("copy contiguous", traits=GAPPED, contiguous=True),
    row("share", contiguous=True),
    row("copy negative-strides", traits=REVERSED, copied_layouts=Trait.REVERSED),
    row("copy split-stride", traits=SPLIT),
    row("share", traits=SPLIT, alignment=1, takes_split_items=True),
    row("copy overlap", traits=OVERLAPPING, copied_layouts=Trait.OVERLAPPING),
    row("share", traits=OVERLAPPING, copied_layouts=Trait.OVERLAPPING, writable=False),
    row("copy overlap", traits=BROADCAST, writable=True),
    row("share !elements-overlap", traits=BROADCAST),
    row("share", traits=BROADCAST, access=READ_ONLY, says_read_only=True),
    row("copy alignment", alignment=2),
    row("copy alignment", alignment=32, needs_alignment=64),
    row("share", alignment=64, needs_alignment=64),
    row("share", traits=Trait.EMPTY, alignment=1, is_immutable=True),
    row("copy byte-offset", traits=Trait.OFFSET),
    # Who may write
    row("copy read-only", access=READ_ONLY),
    row("share", access=READ_ONLY, writable=False),
    row("share", access=READ_ONLY, is_immutable=True),
    row("copy read-only", access=READ_ONLY, is_immutable=True, donates=True),
    row("copy read-only", access=READ_ONLY, says_read_only=True, writable=True),
    row("copy immutable", access=IMMUTABLE),
    row("share !immutable-source", access=IMMUTABLE, copy=False),
    row("share", access=IMMUTABLE, writable=False),
    row("copy alignment", marks=Mark.NUMPY_OWNED, needs_alignment=64, is_immutable=True),
    row(
        "share !source-may-change",
        marks=Mark.NUMPY_OWNED,
        needs_alignment=64,
        is_immutable=True,
        writable=False,
    ),
    row("share", marks=Mark.NUMPY_OWNED),
    row("share !source-may-change", marks=Mark.NUMPY_OWNED, is_immutable=True),
    row("copy load", marks=Mark.IN_FILE),
    row("copy mapped", marks=Mark.MAPPED),
    row("copy stack", marks=Mark.STACKED, copy=True),
    row("share", access=IMMUTABLE, says_read_only=True),
    row("share", access=IMMUTABLE, writable=False),
    row("share", access=UNSTATED),
    row("share", writable=True),
    row("share !unstated-access", access=UNSTATED, writable=True),
    row("share !source-may-change", is_immutable=True),
    row(
        "share !source-may-change !donation-writes-source",
        writable=True,
        is_immutable=True,
        donates=True,
    ),
    # The writes of copy_into and stack
    row("copy copy-into", purpose=Purpose.SOURCE, marks=Mark.NEGATED, alignment=1),
    row(
        "copy stack cast !may-overflow",
        purpose=Purpose.SOURCE,
        marks=Mark.STACKED,
        cast="int8",
        max_rank=1,
    ),
    row("copy copy-into", purpose=Purpose.SOURCE, target=SHARDING, marks=Mark.DISTRIBUTED),
    row("refuse autograd", purpose=Purpose.SOURCE, marks=Mark.IN_GRAPH),
    row("same", **WRITTEN, traits=REVERSED | SPLIT, marks=Mark.BYTE_SWAPPED, access=UNSTATED),
    row("refuse destination-immutable", **WRITTEN, access=IMMUTABLE),
    row("refuse destination-read-only", **WRITTEN, access=READ_ONLY),
    row("refuse destination-copy", **WRITTEN, marks=Mark.COPIED),
    row("refuse destination-pieces", **WRITTEN, marks=Mark.DISTRIBUTED),
    row("refuse destination-overlap", **WRITTEN, traits=BROADCAST),
    row("refuse destination-lazy", **WRITTEN, marks=Mark.CONJUGATED),
    row("refuse destination-autograd", **WRITTEN, marks=Mark.IN_GRAPH),
    # What the bytes do not say
    row("refuse autograd", marks=Mark.IN_GRAPH),
    row("copy lazy-negation", marks=Mark.NEGATED),
    row("copy lazy-conjugation", marks=Mark.CONJUGATED),
    row("copy source-copies", marks=Mark.COPIED),
    row("share", marks=Mark.COPIED, only_describes=True),
    row("copy chunks", marks=Mark.CHUNKED, alignment=1),
    row("copy shards", marks=Mark.SHARDED),
    row("copy bit-packed", marks=Mark.BIT_PACKED),
    row("copy loose-booleans", marks=Mark.LOOSE_BOOLEANS),
    row("share !loose-booleans", dtype="bool"),
    row("share", dtype="bool", takes_loose_booleans=True),
    row("share", dtype="bool", traits=Trait.EMPTY),
    row("share !loose-booleans", dtype="bool", device_type=CUDA),
    row("copy source-copies", dtype="bool", marks=Mark.COPIED),
    row("share", differentiates_reversed=False),
    row("share !no-arithmetic", storage_dtypes={"float32"}),
    row("share !no-gradient", traits=REVERSED, differentiates_reversed=False),
    row("copy overlap", source=TARGET, traits=OVERLAPPING, writable=True),
    row("copy target-copies", shares=False, allocates=True, alignment=1),
    row("refuse alignment", alignment=2, copy=False),
    # Devices
    row("refuse device", exists=False),
    row("refuse target-device", exists=False, moves=True, destination=CUDA),
    row("share", moves=True, destination=HOST),
    row("copy transfer", device_type=CUDA, moves=True, destination=HOST),
    row("refuse device-transfer", device_type=METAL, moves=True, destination=HOST),
    row("refuse device-capsule", device_type=METAL, marks=Mark.NO_STREAM),
    row("share", device_type=METAL),
    row("copy transfer", moves=True, destination=CUDA, alignment=1),
    row("split", target=SHARDING, moves=True, destination=MESH, has_stream=True),
    row("refuse device-change", device_type=METAL, copy=True),
    row("share !waits-for-device", device_type=CUDA, marks=Mark.NO_STREAM),
    row("share", device_type=CUDA, has_stream=True),
    row("share", has_stream=True, in_tree=True),
    row("refuse not-addressable", marks=Mark.INCOMPLETE),
    row("split", target=SHARDING, marks=Mark.INCOMPLETE | Mark.DISTRIBUTED),
    row("split", target=SHARDING, moves=True, destination=MESH),
    row("split", source=SHARDING, target=SHARDING, marks=Mark.ON_SEVERAL, copy=True),
]


@pytest.mark.parametrize(("expected", "changes"), TABLE)
def test_a_rule(expected, changes):
    made = decision(**changes)
    assert (
        " ".join([made.action, *made.reasons, *(f"!{each}" for each in made.hazards)]) == expected
    )


def test_the_table_has_every_code():
    said = {word.lstrip("!") for each in TABLE for word in each.values[0].split()}
    assert {*wording._REASONS, *wording._HAZARDS} - said == {"tied", "vector-shape"}  # need extents


@pytest.mark.parametrize(
    ("field", "expected", "changes"),
    [
        ("access", Access.WRITABLE, {"access": READ_ONLY}),
        ("access", IMMUTABLE, {"access": IMMUTABLE, "copy": False}),
        ("access", READ_ONLY, {"writable": False}),
        ("access", Access.WRITABLE, {"access": UNSTATED, "writable": True}),
        ("access", IMMUTABLE, {"access": IMMUTABLE, "writable": False}),
        ("element", VEC3, {"source": TARGET, "element": VEC3, "copy": True, "dense_tail": 1}),
        ("scans_booleans", True, {"dtype": "bool", "marks": Mark.COPIED}),
        ("scans_booleans", False, {"dtype": "bool", "moves": True, "destination": CUDA}),
        ("scans_booleans", False, {"dtype": "bool", "copy": True}),
        (
            "scans_booleans",
            False,
            {"dtype": "bool", "marks": Mark.CHUNKED, "moves": True, "destination": CUDA},
        ),
        ("tracks", Tracked.NONE, {"is_immutable": True}),
        ("tracks", Tracked.BORROWED, {"is_immutable": True, "is_asynchronous": True}),
        ("ties", Tie.SAME_OBJECT, {"access": IMMUTABLE}),
        ("ties", Tie.SAME_MEMORY, {"access": IMMUTABLE, "writable": False}),
        ("reuses_copy", False, {"copy": True}),
        ("reuses_copy", True, {"copied_dtypes": {"float32"}, "device_type": CUDA}),
        ("reuses_copy", True, {"marks": Mark.COPIED, "copy": True}),
        ("reuses_copy", False, {"marks": Mark.COPIED, "traits": GAPPED}),
        ("reuses_copy", False, {"marks": Mark.COPIED, "access": IMMUTABLE}),
        ("reuses_copy", False, {"marks": Mark.COPIED, "alignment": 1}),
        ("reuses_copy", True, {"copied_dtypes": {"float32"}, "copy": True}),
        ("reuses_copy", False, {"copied_dtypes": {"float32"}, "copy": True, "device_type": CUDA}),
        ("ties", Tie.SAME_MEMORY, {"cast": "int8"}),
        ("ties", Tie.NEVER, {"copy": True}),
        ("ties", Tie.NEVER, {"access": IMMUTABLE, "writable": True}),
        ("ties", Tie.NEVER, {"access": READ_ONLY, "marks": Mark.ALSO_IMMUTABLE, "writable": True}),
        ("ties", Tie.SAME_MEMORY, {"access": READ_ONLY, "writable": True}),
        ("ties", Tie.NEVER, {"traits": Trait.EMPTY}),
        ("ties", Tie.NEVER, {"marks": Mark.COPIED}),
        ("ties", Tie.NEVER, {"marks": Mark.CHUNKED}),
        ("ties", Tie.NEVER, {"marks": Mark.ON_SEVERAL}),
        ("tracks", Tracked.READ_ONLY, {"access": READ_ONLY, "is_immutable": True}),
        ("tracks", Tracked.NONE, {"access": READ_ONLY, "is_immutable": True, "copy": True}),
        ("tracks", Tracked.NONE, {"access": READ_ONLY, "says_read_only": True}),
        ("forbidden_copy", True, {"alignment": 1, "copy": False}),
        ("forbidden_copy", False, {"max_rank": 1, "copy": False}),
    ],
)
def test_how_it_is_carried_out(field, expected, changes):
    assert getattr(decision(**changes), field) == expected


def any_of(flags):
    return st.sets(st.sampled_from(list(flags)), max_size=2).map(
        lambda some: type(flags[0])(sum(some))
    )


CHOICE = st.sampled_from([None, False, True])
NAMES = st.sampled_from(["bool", "uint8", "int64", "float32", "float64", "complex64", "int4"])
CASES = st.fixed_dictionaries(
    {"dtype": NAMES, "access": st.sampled_from(Access), "copy": CHOICE, "writable": CHOICE},
    optional={
        "cast": NAMES,
        "traits": st.sampled_from([Trait.STRIDED, GAPPED, REVERSED, OVERLAPPING, BROADCAST, SPLIT]),
        "marks": any_of(
            [Mark.NEGATED, Mark.BYTE_SWAPPED, Mark.COPIED, Mark.CHUNKED, Mark.IN_GRAPH]
        ),
        "alignment": st.sampled_from([1, 4, 16]),
        "needs_alignment": st.just(64),
        "copied_layouts": any_of([Trait.STRIDED, Trait.REVERSED, Trait.OVERLAPPING]),
        "narrowed": st.just(dtypes.NARROWED),
        "says_read_only": st.just(True),
        "is_immutable": st.just(True),
    },
)


@settings(max_examples=settings().max_examples * 10)
@given(CASES)
def test_what_is_shared_is_fit_to_share(case):
    made = decision(**case)
    facts, limits = made.facts, made.capabilities
    assert (made.action == "share") == (not made.reasons)
    assert made.action != ("share" if facts.copy else "copy" if facts.copy is False else "same")
    if made.action != "share":
        return
    assert made.dtype == facts.dtype and not facts.marks
    assert facts.alignment >= max(limits.alignment, facts.dtype.size)
    assert not facts.traits & (limits.copied_layouts & ~Trait.OVERLAPPING | Trait.SPLIT_STRIDE)
    assert allows_writes(facts.access) or not allows_writes(made.access)
    if facts.writable:
        assert allows_writes(facts.access)
        assert not facts.traits & (Trait.OVERLAPPING | Trait.BROADCAST)


@settings(max_examples=settings().max_examples * 10)
@given(CASES)
def test_copy_false_refuses_exactly_what_would_be_copied(case):
    free, strict = decision(**case | {"copy": None}), decision(**case | {"copy": False})
    assume(
        "immutable" not in free.reasons and Mark.NUMPY_OWNED not in free.facts.marks
    )  # asked for
    assert strict.reasons == free.reasons and strict.forbidden_copy == (free.action == "copy")
