"""Loading one file: what is shared, what is copied, and how long the mapping lives."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from handmade import assert_raises, entry, file_bytes, write

import strideway as sw

from support import (
    address,
    assert_same,
    codes,
    each,
    framework_of,
    in_child,
    needs,
    placed,
    ramp,
    values,
)

ARRAYS = {"weight": ramp(4, 8), "ids": ramp(16, dtype="int32")}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def mappings_of(path):
    rows = [row for row in Path("/proc/self/maps").read_text().splitlines() if str(path) in row]
    return [range(*(int(bound, 16) for bound in row.split()[0].split("-"))) for row in rows]


@each("to")
@pytest.mark.parametrize("offset", [0, 1, 8])
def test_what_is_aligned_is_shared_and_the_rest_is_copied_once(path, to, offset):
    write(path, ARRAYS, offset)
    with sw.watch() as copies:
        loaded = sw.convert(sw.load(path, "strideway"), to)
    assert list(loaded) == list(ARRAYS)
    for name, array in ARRAYS.items():
        assert framework_of(loaded[name]) == to
        assert_same(loaded[name], array)
    shares = offset == 0 or to == "numpy" or (offset == 8 and to != "jax")
    assert copies.copied_bytes == (0 if shares else 192)
    if sys.platform == "linux":
        inside = [any(address(x) in each for each in mappings_of(path)) for x in loaded.values()]
        assert inside == [shares] * 2


@each("to")
def test_by_default_the_results_own_their_memory(path, to):
    write(path, ARRAYS)
    with sw.watch() as copies:
        loaded = sw.load(path, to)
    assert copies.copied_bytes == 192
    assert sys.platform != "linux" or not mappings_of(path)
    path.write_bytes(bytes(path.stat().st_size))  # in place, as cp does
    for name, array in ARRAYS.items():
        assert_same(loaded[name], array)


@pytest.mark.parametrize(
    ("odd", "says"),
    [
        (entry(0, 3, [4], "F6_E2M3"), "'F6_E2M3'"),
        (entry(0, 3, [2, 3], "F4"), "not whole bytes"),
        (entry(0, 3, [12], "I2"), "'I2'"),
    ],
)
def test_a_dtype_that_strideway_lacks_keeps_back_no_other_tensor(path, odd, says):
    path.write_bytes(file_bytes({"odd": odd, "plain": entry(3, 5)}, bytes([0, 0, 0, 1, 2])))
    for options in {}, {"copy": True}:
        loaded = sw.load(path, "strideway", **options)
        assert_same(np.asarray(loaded["plain"]), np.uint8([1, 2]))
    assert says in repr(loaded["odd"])
    for call, *arguments in (
        (sw.load, path),
        (sw.convert, loaded, "numpy"),
        (sw.save, loaded, path),
        (sw.copy_into, {"odd": np.zeros(3), "plain": np.zeros(2)}, loaded),
    ):
        assert_raises("dtype", f"'odd'.*{says}", call, *arguments)


def test_strideways_own_tensors_are_never_copied(path):
    loaded = sw.load(write(path, ARRAYS, offset=1), "strideway", copy=False)
    assert loaded["weight"].ptr % 64 == 1
    assert_same(sw.convert(loaded["weight"], "numpy"), ARRAYS["weight"])
    assert sw.load(path, "strideway", copy=True)["weight"].ptr % 64 == 0
    assert sw.load(path, "strideway", dtype="float16")["weight"].dtype == "float16"


def test_the_options_are_those_of_convert(path):
    write(path, ARRAYS, offset=1)
    cast = sw.load(str(path), np, dtype="float16", device="cpu", contiguous=True)
    assert_same(cast["weight"], ARRAYS["weight"].astype("float16"))
    assert_same(cast["ids"], ARRAYS["ids"])
    with pytest.raises(sw.CopyRequiredError, match="at 'weight'"):
        sw.load(path, dtype="float16", copy=False)
    assert_raises("target", "did you mean", sw.load, path, "numpi")


@each("to", "numpy", "torch")
def test_a_write_reaches_neither_the_file_nor_another_load(path, to):
    before = write(path, ARRAYS).read_bytes()
    path.chmod(0o444)
    first, second = sw.load(path, to, copy=False), sw.load(path, to, copy=False)
    first["weight"][...] = 0
    assert not values(first["weight"]).any() and path.read_bytes() == before
    assert_same(second["weight"], ARRAYS["weight"])


@on_linux
def test_the_mapping_lives_as_long_as_any_result_and_holds_no_descriptor(path):
    write(path, ARRAYS)
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    row = sw.load(path, copy=False)["weight"][1]
    path.unlink()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    assert len(mappings_of(path)) == 1
    assert_same(row, ARRAYS["weight"][1])
    del row
    assert not mappings_of(path)


@on_linux
def test_a_file_larger_than_the_memory_is_mapped(path):
    if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2":
        pytest.skip("this system reserves memory for every private mapping")
    size = 1 << 38
    opening = file_bytes({"table": entry(0, size)})
    path.write_bytes(opening)
    os.truncate(path, len(opening) + size)  # sparse
    table = sw.load(path, copy=False)["table"]
    path.unlink()
    assert table.shape == (size,) and table[-1] == 0


def test_copies_outlive_a_truncation_of_the_file(path):
    write(path, {"x": ramp(1 << 16)})
    in_child(f"""
        x = sw.load({str(path)!r})["x"]
        os.truncate({str(path)!r}, 0)
        assert x[-1] == 1 << 16
    """)


def test_a_missing_file_and_a_pipe(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        sw.load(path)
    os.mkfifo(path)
    assert_raises("not-a-file", "not a regular file", sw.load, path)


def test_nothing_is_imported_before_the_first_call():
    in_child("assert not any('_checkpoints.' in name for name in sys.modules)")


@on_linux
@needs("jax")
def test_explain_advises_save_for_a_misaligned_tensor_in_a_mapped_file(path):
    ours = sw.load(write(path, ARRAYS, offset=8), copy=False)["weight"]
    for x, is_mapped in (ours, True), (placed(ours, 8), False):
        plan = sw.explain(x, "jax")
        assert codes(plan) == ["alignment"]
        assert ("sw.save" in plan.reasons[0].fix) == is_mapped

    del ours, x
    report = sw.explain(sw.load(path, copy=False), "jax")
    assert not mappings_of(path) and "sw.save" in str(report)


@on_linux
def test_a_file_that_is_cut_short_while_mapped_raises(path):
    sw.save({"a": np.ones(100_000)}, path)
    mapped = sw.load(path, "strideway")
    os.truncate(path, 1000)
    with pytest.raises(sw.ConversionError, match="at 'a': the file has been cut short"):
        sw.copy_into({"a": np.zeros(100_000)}, mapped)
