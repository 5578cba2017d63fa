"""A fill or a batch has the values that it was given, or raises."""

import collections
import dataclasses
import tracemalloc
from collections.abc import Mapping

import numpy as np
import pytest

import strideway as sw

from support import dtype_of, each, jax, needs, own, ramp, torch, values


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("dtype", "value"), [("int8", 0.5), ("uint64", 2.5), ("bool", 2)])
@pytest.mark.parametrize("at", [0, 999])
def test_a_cast_that_would_change_a_value_writes_nothing(refused, source, dtype, value, at):
    live = {"a": np.zeros(2), "w": np.zeros(1000, dtype)}
    given = np.ones(1000, dtype_of(source))
    given[at] = value
    with refused("inexact", "at 'w'"):
        sw.copy_into(live, {"a": np.ones(2), "w": given})
    with refused("inexact"):
        sw.stack([given], out=live["w"][None])
    with refused("inexact"):
        sw.restore(live["w"], given)
    assert not live["a"].any() and not live["w"].any()
    given[at] = 1
    assert sw.copy_into(live["w"], given).all()


def test_a_complex_value_fills_a_real_one_if_nothing_is_lost(refused):
    assert sw.copy_into(np.zeros(2), np.array([1 + 0j, 2.5])).tolist() == [1, 2.5]
    with refused("complex-to-real"):
        sw.copy_into(np.zeros(2), np.array([1, 1j]))


@pytest.mark.parametrize(
    ("held", "given"), [(0, 70), ("adam", "sgd"), (0, np.ones(())), (1.5, None)]
)
def test_a_plain_value_that_differs_points_to_restore(refused, held, given):
    live = {"w": np.zeros(2), "step": held}
    with refused("plain-value", "sw.restore"):
        sw.copy_into(live, {"w": np.ones(2), "step": given})
    assert not live["w"].any()
    assert sw.copy_into(live, {"w": np.ones(2), "step": held})["w"].all()


def test_a_partial_fill_keeps_what_the_source_lacks(refused):
    live = {"body": np.zeros(2), "head": np.zeros(2)}
    with refused("paths", "partial=True"):
        sw.copy_into(live, {"body": np.ones(2)})
    with refused("paths", "'tail'"):
        sw.copy_into(live, {"body": np.ones(2), "tail": np.ones(2)}, partial=True)
    sw.copy_into(live, {"body": np.ones(2)}, partial=True)
    assert live["body"].all() and not live["head"].any()


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_tied_weight_needs_one_of_its_names(name):
    tied = np.zeros(2)
    assert sw.copy_into({"a": tied, "b": tied[:]}, {name: np.ones(2)})["a"].all()


def test_a_mismatch_is_short_and_names_the_likely_cause(refused):
    live = {f"layer{i}": np.zeros(1) for i in range(5000)}
    with pytest.raises(
        sw.ConversionError, match=r"4,992 more(.|\n)*start with 'module\.'"
    ) as caught:
        sw.copy_into(live, {"module": live})
    assert len(str(caught.value)) < 1000
    with refused("paths", "did you mean 'weight'"):
        sw.copy_into({"weight": np.zeros(1)}, {"wieght": np.zeros(1)})


def test_many_tied_names_take_memory_in_proportion():
    tied, source = np.zeros(4), np.ones(4)
    live, given = ({f"n{i}": x for i in range(10_000)} for x in (tied, source))
    tracemalloc.start()
    try:
        sw.copy_into(live, given)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20 and tied.all()
    finally:
        tracemalloc.stop()


class HandsOut(Mapping):
    def __init__(self, give):
        self.give, self.stored = give, np.zeros(2)

    def __getitem__(self, key):
        return self.give(self.stored)

    def __iter__(self):
        return iter("w")

    def __len__(self):
        return 1


def test_a_container_that_hands_out_copies_is_no_destination(refused):
    with refused("destination-copy", "at 'w'"):
        sw.copy_into(HandsOut(np.copy), {"w": np.ones(2)})
    assert sw.copy_into(HandsOut(lambda x: x[:]), {"w": np.ones(2)}).stored.all()


@needs("torch")
def test_a_fill_inside_autocast_takes_effect():
    layer = torch.nn.Linear(2, 1, bias=False)
    with torch.autocast("cpu"):
        layer(torch.ones(2))
        sw.copy_into(layer.state_dict(), {"weight": torch.full((1, 2), 3.0)})
        assert layer(torch.ones(2)).item() == 6


@each("framework", "numpy", "torch")
@pytest.mark.parametrize("size", [2, 100_000])
def test_a_generator_may_reuse_its_buffer(framework, size):
    def items():
        buffer = own(framework, np.zeros((size, 2), "float32"))
        record = {"x": buffer, "column": buffer[:, 0]}
        for step in range(3):
            buffer[:] = record["step"] = step
            yield record

    batch = sw.stack(items(), "numpy")
    assert [batch[key].reshape(3, -1)[:, -1].tolist() for key in batch] == [[0, 1, 2]] * 3


def test_python_integers_keep_their_values(refused):
    assert sw.stack([2**60 + 1, 3.0], dtype="int64").tolist() == [2**60 + 1, 3]
    assert sw.stack([np.float16(1), 2049, 0.1]).tolist() == [1, 2049, 0.1]
    assert sw.stack([2**64 - 1, 1], dtype="uint64").tolist() == [2**64 - 1, 1]
    with refused("dtype", "in item 1: the integer would change"):
        sw.stack([0.5, 2**60 + 1])
    with refused("overflow", "64 bits"):
        sw.stack([2**64])


@needs("torch")
def test_a_batch_does_not_cut_off_a_gradient(refused):
    items = [{"code": torch.ones(2, requires_grad=True)} for _ in range(2)]
    with refused("autograd", "torch.stack"):
        sw.stack(items)
    with refused("autograd"):
        sw.stack(items, out={"code": torch.zeros(2, 2)})
    assert sw.stack(items, "numpy")["code"].all()
    with torch.no_grad():
        assert sw.stack(items)["code"].all()


@dataclasses.dataclass
class Sample:
    x: object


def test_attributes_that_differ_between_items_are_gathered(refused):
    items = [Sample(ramp(2)), Sample(ramp(2))]
    for item, name in zip(items, "ab", strict=True):
        item.file, item.split = name, "train"
    batch = sw.stack(items)
    assert (batch.file, batch.split) == (["a", "b"], "train")
    with refused("structure", "'file'"):
        sw.stack([*items, Sample(ramp(2))])


@needs("jax")
def test_modules_stack_only_if_their_static_fields_agree(refused):
    nn = pytest.importorskip("equinox").nn
    layers = [nn.Linear(2, 2, use_bias=False, key=jax.random.key(i)) for i in range(3)]
    stacked = sw.stack(layers)
    assert stacked.bias is None and (stacked.weight[2] == layers[2].weight).all()
    with refused("structure", "static field"):
        sw.stack([nn.LayerNorm(2, eps=1e-3), nn.LayerNorm(2, eps=1e-6)])


@needs("torch")
def test_a_batch_of_tensorclasses_has_its_batch_size():
    @pytest.importorskip("tensordict").tensorclass
    class Step:
        x: object

    batch = sw.stack([Step(torch.full((3, 2), i), batch_size=[3]) for i in range(4)])
    assert type(batch) is Step and batch.batch_size == (4, 3) and (batch[2].x == 2).all()


@pytest.mark.parametrize("container", [collections.deque, collections.UserList])
def test_what_counts_as_a_container_needs_no_import(container):
    tree = container([ramp(2)])
    result = sw.convert(tree, "strideway")
    assert type(result) is container and type(result[0]) is sw.Tensor and tree[0].shape == (2,)
    assert values(sw.stack([tree, tree])[0]).shape == (2, 2)


def test_an_object_with_only_arrows_interface_is_not_passed_over():
    class Column:
        def __arrow_c_array__(self, requested_schema=None):
            raise AssertionError

    with pytest.warns(sw.UnconvertedWarning, match="pyarrow.array"):
        sw.convert({"c": Column()}, "numpy")


def test_a_dtype_that_casts_no_leaf_shows_the_dict_form():
    with pytest.warns(sw.UnconvertedWarning, match='{"image": "float32"}'):
        sw.stack([{"image": np.ones((4, 4), "uint8"), "label": 1}], dtype="float32")


@needs("jax")
def test_a_registered_node_that_hands_out_copies_is_no_destination(refused):
    class Packed:
        stored = np.zeros(2, "float16")

    jax.tree_util.register_pytree_node(
        Packed, lambda x: ([x.stored.astype("f")], None), lambda *_: Packed()
    )
    with refused("destination-copy"):
        sw.copy_into({"a": Packed()}, {"a": np.ones(2)})


def test_out_keeps_nothing_of_the_batch_before():
    def tagged(tag):
        item = Sample(ramp(2))
        item.tag = tag
        return item

    out = sw.stack([tagged(1), tagged(2)])
    batch = sw.stack([tagged(3), tagged(4)], out=out)
    assert batch.tag == [3, 4] and batch.x is out.x
    out = sw.stack([{"x": 1, "name": "a"}])
    assert list(sw.stack([{"x": 2}], out=out)) == ["x"]


def test_a_generator_may_reuse_a_list_of_strings():
    def items(words=[None]):  # noqa: B006
        for words[0] in "ab":
            yield {"words": words}

    assert sw.stack(items(), pad=0) == {"words": [["a"], ["b"]]}


@needs("jax")
def test_a_batch_for_a_sharded_example_is_a_copy_too():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    example = jax.device_put(np.zeros((mesh.size, 1), "float32"), rows)
    items = [sw.zeros(4096) for _ in range(mesh.size)]
    batch = sw.stack(items, example)
    items[0][:] = 7
    assert batch.sharding == rows and not batch.any()
    assert sw.stack([ramp(1), ramp(2)] * mesh.size, example, pad=-1)[0].tolist() == [1, -1]
