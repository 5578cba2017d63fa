"""Saving: names, layouts, alignment, refusals, and what a failure leaves behind."""

import dataclasses
import json
import os
import signal

import numpy as np
import pytest
from handmade import assert_raises
from hypothesis import example, given
from hypothesis import strategies as st

import strideway as sw
from strideway._checkpoints import leaves

from support import (
    FRAMEWORKS,
    assert_same,
    each,
    in_child,
    jax,
    measures_memory,
    needs,
    own,
    ramp,
    torch,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def header_of(path):
    content = path.read_bytes()
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def assert_holds(path, expected):
    loaded = sw.load(path, copy=False)
    assert list(loaded) == list(expected)
    for name, array in expected.items():
        assert_same(loaded[name], array)


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object = None
    activation: object = abs


def test_leaves_of_every_framework_are_named_by_path_and_keep_their_order(path):
    layers = [Layer(own(name, ramp(2, 3) + number)) for number, name in enumerate(FRAMEWORKS)]
    sw.save({"step": np.int64(7), "model": {"layers": layers}}, path)
    expected = {f"model.layers[{n}].weight": ramp(2, 3) + n for n in range(len(layers))}
    assert_holds(path, {"step": np.int64(7)} | expected)
    assert header_of(path)["__metadata__"] == {"format": "pt"}


def test_an_empty_tree_and_metadata(path):
    sw.save({}, str(path), metadata={"née": "😀"})
    assert header_of(path) == {"__metadata__": {"née": "😀"}} and sw.load(path) == {}


def test_tied_leaves_are_each_written(path):
    x = ramp(4, 4)
    sw.save({"embedding": x, "head": x}, path)
    assert_holds(path, {"embedding": x, "head": x})


@pytest.mark.parametrize("block_bytes", [8, 24, 100, 1 << 20])
def test_any_layout_in_blocks_of_any_size(path, monkeypatch, block_bytes):
    monkeypatch.setattr(leaves, "BLOCK_BYTES", block_bytes)
    x, records = ramp(3, 4, 5), np.zeros(9, "u1,f4")
    records["f1"] = ramp(9)
    tree = {
        "plain": x,
        "permuted": x.transpose(2, 0, 1),
        "reversed with gaps": x[::-1, ::2, ::-2],
        "broadcast": np.broadcast_to(x[0, :, :1], (2, 4, 7)),
        "big-endian": x.astype(">f8").T,
        "field": records["f1"],
        "bfloat16": ramp(5, 7, dtype="bfloat16").T,
    }
    sw.save(tree, path)
    assert_holds(path, tree | {"big-endian": x.astype("float64").T})


@needs("torch")
def test_parameters_and_lazy_changes(path, monkeypatch):
    monkeypatch.setattr(leaves, "BLOCK_BYTES", 16)
    values = (ramp(3, 4) * (1 + 2j)).astype("complex64")
    z = torch.from_numpy(values)
    sw.save({"p": torch.nn.Parameter(z.real), "conj": z.conj().T, "neg": z.conj().imag}, path)
    assert_holds(path, {"p": values.real, "conj": values.conj().T, "neg": -values.imag})


def test_an_array_that_is_read_from_a_file(path, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["group/x"] = ramp(3, 4)
        file["y"] = ramp(5).astype(">i2")
        sw.save(file, path)
    assert_holds(path, {"group.x": ramp(3, 4), "y": ramp(5, dtype="int16")})


def test_an_array_that_states_no_shape_or_a_wrong_one(path):
    class Computed:
        def __array__(self, dtype=None, copy=None):
            if copy is False:
                raise ValueError("it has no memory of its own")
            return ramp(2, 3).T.copy("F")

    sw.save({"x": (x := Computed())}, path)
    x.shape, x.dtype = (4,), np.dtype("float32")
    assert_raises("unreadable", r"'x'.*\(4,\).*\(3, 2\)", sw.save, {"x": x}, path)
    assert_holds(path, {"x": ramp(2, 3).T})


@needs("jax")
def test_a_sharded_array_is_gathered(path):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["x"])
    columns = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "x"))
    sw.save({"x": jax.device_put(ramp(3, 8), columns)}, path)
    assert_holds(path, {"x": ramp(3, 8)})


def misaligned_in(path):
    tensors, header = sw.load(path, "strideway"), header_of(path)
    assert int.from_bytes(path.read_bytes()[:8], "little") % 8 == 0
    for name, x in tensors.items():
        size = np.dtype(x.dtype).itemsize
        assert x.ptr % size == header[name]["data_offsets"][0] % size == 0
    return {name: x.nbytes for name, x in tensors.items() if x.ptr % 64}


SIZES = st.integers(0, 70) | st.integers(20_000, 20_070)


@given(st.lists(st.tuples(st.sampled_from(["u1", "f2", "f4", "i8"]), SIZES)))
@example([("f4", 1), ("u1", 1001)])
def test_every_tensor_is_aligned_to_its_items_and_whole_blocks_to_64(tmp_path_factory, kinds):
    path = tmp_path_factory.getbasetemp() / "aligned.safetensors"
    tree = {f"t{n}": np.full(size, n, dtype) for n, (dtype, size) in enumerate(kinds)}
    sw.save(tree, path)
    assert_holds(path, tree)
    misaligned = misaligned_in(path)
    ragged = [x.nbytes for x in tree.values() if x.nbytes % 64]
    assert all(size % 64 for size in misaligned.values())
    if ragged and max(ragged) % 4 == 0:
        assert list(misaligned.values()).count(max(ragged)) < ragged.count(max(ragged))


def test_small_tensors_are_placed_to_align_several_large_ragged_ones(path):
    tree = {f"large{n}": ramp(101, 101 + 2 * n) for n in range(3)}
    tree |= {f"small{n}": ramp(n) for n in range(1, 12)} | {"step": np.int64(1)}
    sw.save(tree, path)
    assert_holds(path, tree)
    assert not [name for name in misaligned_in(path) if "large" in name]


@each("to")
def test_every_framework_shares_what_was_saved(path, to):
    sw.save({"odd": ramp(1001), "weight": ramp(16, 4, offset=4), "mask": ramp(64) > 9}, path)
    assert_same(sw.load(path, to, copy=False)["odd"], ramp(1001))


REFUSED = {
    "two paths, one name": ({"a.b": ramp(1), "a": {"b": ramp(1)}}, "duplicate-name", "'a.b'"),
    "the format's own name": ({"__metadata__": ramp(1)}, "bad-name", "__metadata__"),
    "a lone surrogate": ({"\ud800": ramp(1)}, "bad-name", "Unicode"),
    "complex128": ({"z": np.ones(2, complex)}, "dtype", "'z'.*complex128"),
    "bytes": ({"opt": [{"id": b"1"}]}, "not-a-tensor", r"'opt\[0\].id'.*bytes"),
    "an enum": ({"signal": signal.SIGINT}, "not-a-tensor", "x.value"),
    "a value and a tensor": ({"a.b": 1, "a": {"b": ramp(1)}}, "duplicate-name", "'a.b'"),
    "text that is not Unicode": ({"path": "\udc80"}, "bad-name", "Unicode"),
    "an array of text": ({"names": np.array(["a"])}, "dtype", "'names'"),
    "masked values": ({"m": np.ma.array([1, 2], mask=[0, 1])}, "masked", "'m'"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_leaf_that_cannot_be_saved_raises_before_anything_is_written(path, kind):
    tree, code, says = REFUSED[kind]
    os.utime(path.parent, (0, 0))
    assert_raises(code, says, sw.save, {"first": ramp(4)} | tree, path)
    assert path.parent.stat().st_mtime == 0


def test_bad_arguments(path):
    tree = {"x": ramp(4)}
    assert_raises("tree", "takes a tree", sw.save, ramp(4), path)
    assert_raises("option", "strings to strings", sw.save, tree, path, metadata={"step": 3})
    assert_raises("not-a-file", "a folder", sw.save, tree, path.parent)
    with pytest.raises(FileNotFoundError, match=r"absent/model.safetensors'$"):
        sw.save(tree, path.parent / "absent" / path.name)
    for folder in "run/", "run/.", "run/..":
        assert_raises("not-a-file", "a folder", sw.save, tree, f"{path.parent}/{folder}")
    for name in "weights.json", "weights.JSON":
        assert_raises("bad-path", name, sw.save, tree, path.with_name(name))
    for size in 0, -1, True, "5GB", float("nan"):
        assert_raises("option", "number of bytes", sw.save, tree, path.parent, shard_size=size)
    assert_raises("bad-path", "writes a folder", sw.save, tree, path, shard_size=100)
    assert not os.listdir(path.parent)
    with open(path.with_name("log"), "w") as log:
        (stream := path.with_name("stdout")).symlink_to(f"/dev/fd/{log.fileno()}")
        assert_raises("not-a-file", "not a regular file", sw.save, tree, stream)
    os.mkfifo(path)
    assert_raises("not-a-file", "not a regular file", sw.save, tree, path)


@needs("torch")
def test_a_module_is_refused_with_the_way_out(path):
    layer = torch.nn.Linear(2, 2)
    assert_raises("tree", "state_dict", sw.save, layer, path)
    with pytest.raises(sw.ConversionError, match=r"'layer'(.|\n)*state_dict"):
        sw.save({"layer": layer}, path)


def test_saving_over_the_file_that_the_tree_is_mapped_from(path):
    sw.save({"x": ramp(64, 64)}, path)
    path.chmod(0o640)
    old = sw.load(path, copy=False)
    sw.save({"x": old["x"].T}, path)
    assert_same(old["x"], ramp(64, 64))
    assert_holds(path, {"x": ramp(64, 64).T})
    assert path.stat().st_mode & 0o777 == 0o640 and os.listdir(path.parent) == [path.name]


@measures_memory
def test_a_large_strided_leaf_is_streamed(path):
    in_child(f"""
        def peak_mib():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10

        row = np.arange(4096, dtype=">f4")
        sw.save({{"x": row}}, {str(path)!r})
        before = peak_mib()
        sw.save({{"x": np.broadcast_to(row, (8192, 4096))}}, {str(path)!r})
        assert peak_mib() - before < 48
        assert (sw.load({str(path)!r})["x"][::1000] == row).all()
        os.unlink({str(path)!r})
    """)


def test_swapped_arguments_are_pointed_out(path):
    with pytest.raises(sw.ConversionError, match=r"sw\.save\(tree, path\)"):
        sw.save(path, {"a": np.ones(1)})
