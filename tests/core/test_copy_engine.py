"""Every kernel set that this processor has, bit for bit against NumPy."""

import itertools
import os
import warnings

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strideway as sw
from strideway import _core
from strideway._model import dtypes

from support import assert_same, dtype_of, in_child, placed

CASTABLE = [
    each.name
    for each in dtypes.ALL
    if each.casts and (each.is_standard or hasattr(ml_dtypes, each.name))
]
REAL = [name for name in CASTABLE if "complex" not in name]


@pytest.fixture(params=_core.kernels(), autouse=True, scope="module")
def kernel(request):
    before = _core.use_kernel(request.param)
    yield
    _core.use_kernel(before)


def noise(shape, dtype, offset=0):
    """Any bits, signalling NaNs among them."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return placed(
        np.frombuffer(np.random.default_rng(0).bytes(count), dtype).reshape(shape), offset
    )


def copied(x, dtype=None):
    result = sw.convert(x, "numpy", copy=True, dtype=dtype)
    assert result.flags.c_contiguous
    return result


@st.composite
def views(draw, dtypes):
    extents = st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 64, 131, 600])
    shape = draw(st.lists(extents, min_size=1, max_size=5).filter(lambda s: np.prod(s) < 200_000))
    x = noise(shape, draw(st.sampled_from(dtypes)), draw(st.sampled_from([0, 0, 1, 8])))
    x = x[tuple(slice(None, None, draw(st.sampled_from([1, 1, 1, -1, 2, 3, -2]))) for _ in shape)]
    if draw(st.integers(0, 4)) == 4:
        x = np.broadcast_to(x[..., None], (*x.shape, draw(st.sampled_from([2, 4, 19]))))
    return x.transpose(draw(st.permutations(range(x.ndim))))


@settings(max_examples=10 * settings().max_examples)
@given(views(["u1", "f2", "f4", "f8", "c16"]))
def test_any_layout_keeps_every_bit(x):
    assert_same(copied(x), x)


@settings(max_examples=4 * settings().max_examples)
@given(views([">i2", ">i4", "u1", "i2"]), st.sampled_from(["float32", "int64", "complex128"]))
def test_a_cast_or_swap_in_the_same_pass(x, dtype):
    assert_same(copied(x, dtype), x.astype(dtype))


@pytest.mark.parametrize("dtype", [">u2", ">f4", ">f8", ">c8", ">c16"])
def test_byte_swap(dtype):
    x = noise((37, 41), dtype).T
    assert_same(copied(x), x.byteswap().view(x.dtype.newbyteorder()))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [(5, 1031, 257), (701, 601, 3)])
def test_sizes_that_use_threads(dtype, order, shape):
    x = noise(shape, dtype).transpose(order)
    assert copied(x).tobytes() == x.tobytes()


def interesting(name):
    """Every value of a small type; for the others, each neighbourhood where a cast could err."""
    dtype = dtype_of(name)
    if name == "bool":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        near = {
            sign * 2**power + step for sign in (1, -1) for power in range(65) for step in (-1, 0, 1)
        }
        # Just past a tie of float32, and of bfloat16: two roundings would go the other way.
        near |= {2**60 + 2**36 + 1, 2**60 + 2**52 + 1, -(2**60) - 2**52 - 1, 2**30 + 2**22 + 1}
        return np.array([n for n in sorted(near) if limits.min <= n <= limits.max], dtype)
    grids = [np.unique(interesting(small).astype("float64")) for small in ("float16", "bfloat16")]
    points = np.concatenate([*grids, *((grid[1:] + grid[:-1]) / 2 for grid in grids)])
    edges = [
        65520,
        float.fromhex("0x1.ffffffp127"),
        float.fromhex("0x1.ffp127"),
        -(2.0**31) - 1,
        1e300,
    ]
    points = np.concatenate([points, edges]).astype(dtype)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def rounded_to_odd(x):
    """A float32 from which any version of ml_dtypes reaches the nearest value. Some round twice."""
    near = x.astype("float32")
    if x.dtype.kind == "f":
        error = np.nan_to_num(x - near)
    else:
        error = np.array([int(a) - int(b) for a, b in zip(x, near, strict=True)], "float64")
    other = np.nextafter(near, np.where(error > 0, np.inf, -np.inf).astype("float32"))
    return np.where((error != 0) & (near.view("uint32") % 2 == 0), other, near)


def reference_cast(x, dtype):
    """NumPy's result, and which elements fit."""
    small = x.dtype.isbuiltin != 1 or x.dtype == "float16"
    source = x.astype("float32") if small else x
    if dtype.kind in "iu":
        limits, exact = np.iinfo(dtype), source.dtype.kind != "f"
        whole = source.astype(object) if exact else np.trunc(source.astype("float64"))
        bounds = (
            (limits.min, limits.max + 1) if exact else (float(limits.min), float(limits.max + 1))
        )
        return source.astype(dtype), ((whole >= bounds[0]) & (whole < bounds[1])).astype(bool)
    result = (source if dtype.isbuiltin == 1 else rounded_to_odd(source)).astype(dtype)
    before, after = source.astype("float64"), result.astype("float64")
    if dtype.kind == "b":
        return result, np.ones(x.shape, bool)
    return result, (np.isnan(before) == np.isnan(after)) & (np.isinf(before) == np.isinf(after))


@pytest.mark.parametrize("source", REAL)
def test_every_real_cast_rounds_as_numpy_does_and_refuses_what_does_not_fit(source):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        x = interesting(source)
        for target in REAL:
            expected, fits = reference_cast(x, dtype_of(target))
            if target == "float8_e8m0fnu":  # versions of ml_dtypes disagree at its two ends
                inside = ~(
                    (x.astype("float64") > 2.0**127)
                    | (np.abs(x.astype("float64") - 2.0**-127) < 2.0**-127)
                )
                x_here, expected, fits = x[inside], expected[inside], fits[inside]
            else:
                x_here = x
            got, expected = copied(x_here[fits], target), expected[fits]
            nan = expected != expected
            assert np.array_equal(got != got, nan), target
            assert got[~nan].tobytes() == expected[~nan].tobytes(), target

            bad = x_here[~fits]
            nearest = np.argsort(np.abs(bad.astype("float64")), kind="stable")
            for place, index in enumerate(
                [*nearest[:8], *nearest[:: len(bad) // 8 + 1], *nearest[-2:]]
            ):
                among_ones = np.ones(41, "float32").astype(x.dtype)
                among_ones[place * 8 % 41] = bad[index]
                with pytest.raises(sw.ConversionError, match=r"overflows|has no NaN"):
                    copied(among_ones, target)
            assert fits.all() or "may-overflow" in sw.explain(x, "numpy", dtype=target).hazards


@pytest.mark.parametrize("source", ["int8", "float16", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("target", ["complex64", "complex128"])
def test_casts_to_complex(source, target):
    x = (np.arange(700) % 100 - 50) / 3
    x = (x * (1 - 2j) if "complex" in source else x).astype(source)
    assert_same(copied(x, target), x.astype(target))


@pytest.mark.parametrize(("name", "part"), [("complex32", "float16"), ("bcomplex32", "bfloat16")])
def test_a_small_complex_type_is_a_pair_of_its_parts(name, part):
    if name not in CASTABLE:
        pytest.skip(f"this ml_dtypes has no {name}")
    x = (np.arange(700) / 3 * (1 - 2j)).astype("complex64")
    parts = x.view("float32").astype(dtype_of(part))
    small = copied(x, name)
    assert small.dtype.name == name
    assert small.tobytes() == parts.tobytes()
    assert_same(copied(small[::-1], "complex64"), parts.astype("float32").view("complex64")[::-1])
    with pytest.raises(sw.ConversionError, match="overflows"):
        copied(np.array([3.4e38j], "complex64"), name)


def test_any_nonzero_byte_is_true():
    assert copied(np.array([0, 1, 2, 255], "uint8").view(bool), "int32").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("transposed", [False, True])
def test_an_overflow_on_any_thread_names_the_value(transposed):
    x = np.zeros((1000, 1000), "int64")
    x[-2, -3] = 2**40 + 7
    with pytest.raises(sw.ConversionError, match=str(2**40 + 7)):
        copied(x.T if transposed else x, "int32")


COUNT_WORKERS = """
def workers():
    sw.convert(np.ones(1 << 22), "numpy", copy=True)
    tasks = [f"/proc/self/task/{task}" for task in os.listdir("/proc/self/task")]
    return [task for task in tasks if open(f"{task}/comm").read().strip() == "strideway-copy"]
"""


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or sw.config.threads < 2, reason="needs cores"
)
def test_threads_follow_the_setting_and_the_affinity_and_sleep():
    in_child(
        COUNT_WORKERS
        + """
sw.config.threads = 1
assert not workers()
sw.config.threads = None
cores = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(cores)})
assert sw.config.threads == 1 and not workers()
os.sched_setaffinity(0, cores)
sw.config.threads = 2
(worker,) = workers()
while open(f"{worker}/stat").read().split()[2] != "S":
    time.sleep(0.01)
""",
        timeout=60,
    )
