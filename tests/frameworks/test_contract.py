"""What every adapter owes, whichever are installed. A new one gets all of this unasked."""

import copy
import gc
import pickle
import time
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw
from strideway._model import dtypes

from support import assert_refused, codes, dtype_of, frozen, needs, ramp, torch
from support.adapters import (
    ADAPTERS,
    TARGETS,
    address,
    doubled,
    limits,
    made_by,
    package_of,
    target,
    values,
)
from support.dlpack import Producer
from support.layouts import arrays

every_target = pytest.mark.parametrize("name", TARGETS)
every_source = pytest.mark.parametrize("name", ADAPTERS)
flags = st.sampled_from([None, None, True, False])


def assert_holds(result, expected):
    got = values(result)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes(), f"{got} != {expected}"
    if expected.dtype.name in ("float32", "complex64", "int32") and expected.size:
        twice = doubled(result)
        assert twice is None or np.array_equal(twice, expected + expected)


def check(x, reference, name, options):
    has, to = limits(name), target(name)
    plan = sw.explain(x, to, **options)
    dtype = has.narrowed.get(reference.dtype.name, reference.dtype.name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sw.PrecisionWarning)
            result = sw.convert(x, to, **options)
    except sw.CopyRequiredError:
        assert plan.action == "refuse" and options["copy"] is False
        assert sw.explain(x, to, **{**options, "copy": None}).action == "copy"
        return
    except sw.ConversionError:
        assert plan.action == "refuse" and (
            dtype not in has.dtypes or reference.ndim < has.min_rank
        )
        return

    assert package_of(result) == name and (result is x) == (plan.action == "same")
    expected = reference.astype(dtype_of(dtype))
    assert_holds(result, np.atleast_1d(expected) if name == "warp" else expected)
    assert plan.nbytes == expected.nbytes
    is_packed = reference.dtype == bool and {name, package_of(x)} & {"pyarrow", "polars"}
    if reference.size and not is_packed:
        start = address(reference if isinstance(x, Producer) else x)
        assert (address(result) == start) == (plan.action in ("same", "share"))


@every_target
@pytest.mark.parametrize("source", ADAPTERS)
@given(reference=arrays("numpy"), copy=flags, writable=flags)
def test_every_ordered_pair(source, name, reference, copy, writable):
    x = made_by(source, reference)
    if x is None:  # not an assumption, since some frameworks hold few of the cases
        reference = ramp(reference.size, dtype="int32" if reference.itemsize > 2 else "bool")
        x = made_by(source, reference)
    check(x, reference, name, {"copy": copy, "writable": writable})


@every_target
@given(
    reference=arrays("numpy", standard=True),
    copy=flags,
    versioned=st.booleans(),
    offset=st.integers(0, 99),
)
def test_a_foreign_producer(name, reference, copy, versioned, offset):
    check(Producer(reference, versioned=versioned, offset=offset), reference, name, {"copy": copy})


@every_target
def test_every_dtype_that_it_lists(name):
    has = limits(name)
    for dtype in sorted((has.dtypes & limits("numpy").dtypes) - set(has.narrowed)):
        if not dtypes.BY_NAME[dtype].casts or dtype.endswith("complex32"):
            continue  # NumPy cannot spell its values
        x = ramp(2, 2, dtype=dtype)
        x[...] = np.float32([[1, 2], [4, 1]]).astype(x.dtype)
        result = sw.convert(x, target(name))
        assert_holds(sw.convert(result, "numpy"), x)


@every_target
def test_plain_memory_is_shared_or_explain_says_why(name):
    x = ramp(4, 16)
    plan, result = sw.explain(x, target(name)), sw.convert(x, target(name))
    assert_holds(result, x)
    if limits(name).shares:
        assert address(result) == address(x) and sw.may_share_memory(result, x)
    else:
        assert codes(plan) == ["target-copies"] and not sw.may_share_memory(result, x)
        assert_refused(x, target(name), "target-copies", copy=False)


@every_target
def test_every_misalignment_can_be_computed_on(name):
    for dtype, offset in [
        ("float32", 1),
        ("float32", 4),
        ("float32", 16),
        ("complex64", 4),
        ("int32", 32),
    ]:
        if dtype in limits(name).dtypes:
            assert_holds(sw.convert(x := ramp(8, 8, dtype=dtype, offset=offset), target(name)), x)


@every_target
def test_its_highest_rank_works_and_the_next_is_refused(name):
    rank = min(limits(name).max_rank, 31)
    assert sw.view(sw.convert(ramp(*[1] * rank), target(name))).shape == (1,) * rank
    if rank < 31:
        assert_refused(ramp(*[1] * (rank + 1)), target(name), "rank", "reshape")


@every_target
def test_a_copy_is_independent_and_read_only_memory_stays_safe(name):
    x = ramp(16)
    copied = sw.convert(x, target(name), copy=True)
    x[:] = 0
    assert_holds(copied, ramp(16))
    has, shared = limits(name), sw.convert(x := frozen(ramp(16)), target(name))
    assert sw.may_share_memory(shared, x) == (
        has.shares and (has.says_read_only or has.is_immutable)
    )
    back = sw.convert(shared, "numpy")
    assert not (back.flags.writeable and np.shares_memory(back, x))
    assert_holds(sw.convert(x, target(name), writable=False), x)


@every_target
def test_the_source_lives_as_long_as_the_result_and_no_longer(name):
    producer = Producer(ramp(16), versioned=False)
    result = sw.convert(producer, target(name))
    gc.collect(1)
    assert producer.deleted == (not limits(name).shares)
    del result
    deadline = time.monotonic() + 20
    while not producer.deleted and time.monotonic() < deadline:
        gc.collect()
    assert producer.deleted == 1


@every_source
def test_a_result_outlives_its_source(name):
    x = made_by(name, kept := ramp(1000))
    result = sw.convert(x, "numpy")
    del x
    gc.collect(1)
    noise = [made_by(name, np.zeros(1000, "float32")) for _ in range(8)]
    assert np.array_equal(result, kept) and noise


@every_target
def test_its_own_tensor_is_returned_and_serves_as_an_example(name):
    own = made_by(name, kept := ramp(2, 16))
    assert sw.convert(own, target(name)) is own and sw.convert(own, own, device="cpu") is own
    assert type(sw.convert(kept, own)) is type(own)
    cast = sw.convert(own, target(name), dtype="int32")
    assert_holds(cast, kept.astype("int32"))
    assert sw.convert(kept, "numpy", dtype=getattr(cast, "dtype", "int32")).dtype == "int32"


@every_target
def test_trees_ties_and_new_tensors(name):
    x = ramp(16)
    tree = sw.convert({"a": x, "b": [x, "text"]}, target(name))
    assert tree["a"] is tree["b"][0] and tree["b"][1] == "text"
    assert_holds(sw.zeros((2, 3), "int32", to=target(name)), np.zeros((2, 3), "int32"))


@every_target
def test_a_result_copies_and_pickles_as_the_frameworks_own_do(name):
    own, result = made_by(name, kept := ramp(16)), sw.convert(ramp(16), target(name))
    for duplicate in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        try:
            duplicate(own)
        except Exception:
            continue
        assert_holds(duplicate(result), kept)


@needs("torch")
@every_target
def test_lazy_signs_are_applied(name):
    assert_holds(
        sw.convert(torch.tensor([1 + 2j, 3j]).conj().imag, target(name)), np.float32([-2, -3])
    )
