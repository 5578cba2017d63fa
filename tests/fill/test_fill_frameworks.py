"""copy_into and stack on the real frameworks."""

from functools import partial

import numpy as np
import pytest

import strideway as sw

from support import (
    address,
    assert_same,
    each,
    framework_of,
    in_child,
    jax,
    jnp,
    needs,
    own,
    ramp,
    torch,
    values,
    wp,
    x64,
)


@each("source")
@each("destination", "numpy", "torch", "warp")
def test_any_framework_fills_any_that_can_be_written(source, destination):
    filled = own(destination, np.zeros((3, 4), "float32"))
    before = address(filled)
    assert sw.copy_into(filled, own(source, ramp(3, 4, dtype="int16"))) is filled
    assert address(filled) == before
    assert_same(filled, ramp(3, 4))


@each("source")
@each("to")
def test_items_of_any_framework_stack_into_any(source, to):
    batch = sw.stack([own(source, ramp(2, 3)), ramp(3, 2).T], to)
    assert framework_of(batch) == to
    assert_same(batch, np.stack([ramp(2, 3), ramp(3, 2).T]))


@each("framework")
def test_without_a_target_the_batch_is_of_the_items_framework(framework):
    batch = sw.stack([(ramp(2), own(framework, ramp(2)), 1)] * 2)
    assert list(map(framework_of, batch)) == [framework] * 3


@needs("torch", "jax")
def test_items_of_two_frameworks_need_a_target(refused):
    with refused("target", "jax and torch"):
        sw.stack([own("torch", ramp(2)), own("jax", ramp(2))])


@pytest.mark.parametrize("parameters", ["state_dict", "named_parameters"])
def test_live_parameters_are_filled_and_the_model_computes_on_them(parameters):
    model = torch.nn.Linear(3, 2)
    kernel = own("jax", ramp(3, 2))
    weights = {"weight": sw.convert(kernel, "numpy").T, "bias": own("jax", ramp(2))}
    sw.copy_into(dict(getattr(model, parameters)()), weights)
    assert model(torch.ones(3)).tolist() == [10, 14]
    assert model.weight.requires_grad and model.weight.is_leaf


WRITES = {
    "a tensor": lambda w: sw.copy_into(w, ramp(2)),
    "a tree": lambda w: sw.copy_into({"a.b": w}, {"a": {"b": ramp(2)}}),
    "a state dict": lambda w: sw.copy_into({"w": w.detach()}, {"w": ramp(2)}),
    "a second tied tensor": lambda w: sw.copy_into([w.data, w], [ramp(2), ramp(2)]),
    "a batch": lambda w: sw.stack([1.0, 2.0], out=w),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_sees_the_write(write):
    weight = torch.nn.Parameter(torch.zeros(2))
    loss = (weight * weight).sum()
    WRITES[write](weight)
    assert weight.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_sees_no_write_after_a_refusal(refused):
    weight = torch.nn.Parameter(torch.ones(2))
    loss = (weight * weight).sum()
    with refused("overflow"):
        sw.copy_into(weight, np.array([0, 1e300]))
    loss.backward()
    assert weight.grad.tolist() == [2, 2]


def test_tensors_in_a_graph(refused):
    weight = torch.nn.Parameter(torch.zeros(2, 3))
    with refused("destination-autograd"):
        sw.copy_into(weight.T, ramp(3, 2))
    with refused("autograd", "in item 1"):
        sw.stack([weight, weight * 2])
    with torch.no_grad():
        sw.copy_into(weight.T, ramp(3, 2))
    assert_same(weight, ramp(3, 2).T)


def test_an_inference_tensor_can_be_filled():
    with torch.inference_mode():
        tensor = torch.zeros(2)
    assert_same(sw.copy_into(tensor, ramp(2)), ramp(2))


def test_a_lazy_clone_is_written_without_its_original():
    original = torch.zeros(4)
    assert_same(sw.copy_into(original._lazy_clone(), ramp(4)), ramp(4))
    assert not original.any()


def test_tied_weights(refused):
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    sw.copy_into(model.state_dict(), [{"weight": ramp(3, 2)}, {"weight": ramp(3, 2)}])
    with refused("destination-tied", "at '1.weight'"):
        sw.copy_into(model.state_dict(), {"0.weight": -ramp(3, 2), "1.weight": ramp(3, 2)})
    assert_same(model[1].weight, ramp(3, 2))


def test_lazy_flags_are_applied_in_a_source_and_refused_in_a_destination(refused):
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert sw.copy_into(np.zeros(2), z.conj().imag).tolist() == [-2, -4]
    assert sw.stack([z, z.conj()]).tolist() == [[1 + 2j, 3 + 4j], [1 - 2j, 3 - 4j]]
    for lazy in (z.conj(), z.conj().imag):
        with refused("destination-lazy"):
            sw.copy_into(lazy, ramp(2))
    with refused("destination-overlap"):
        sw.copy_into(torch.zeros(1).expand(2), ramp(2))
    assert sw.copy_into(z, z.conj()).tolist() == [1 - 2j, 3 - 4j]


def test_a_jax_array_is_never_written(refused):
    array = jnp.zeros(16)
    with refused("destination-immutable", "at 'w'"):
        sw.copy_into({"w": array}, {"w": ramp(16)})
    with refused("destination-immutable"):
        sw.stack([1.0] * 16, out=array)
    with pytest.raises(sw.ConversionError, match="destination"):
        sw.copy_into(sw.convert(array, "numpy"), ramp(16))
    assert not array.any()


def test_a_sharded_array_is_gathered_in_place(refused):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("x",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "x"))
    array = jax.device_put(ramp(3, 4), sharding)
    assert_same(sw.copy_into(np.zeros((4, 3), "float16").T, array), ramp(3, 4, dtype="float16"))
    for items in ([array, array], [ramp(3, 4), array]):
        assert_same(sw.stack(items, "numpy"), np.stack([ramp(3, 4)] * 2))
    batch = sw.stack([ramp(4)] * 3, "jax", device=sharding)
    assert batch.sharding == sharding and batch.sum() == 30
    tied = np.zeros((3, 4))
    with refused("destination-tied"):
        sw.copy_into([tied, tied], [array, array + 1])


def test_numbers_are_narrowed_for_jax_with_a_check_and_a_warning(refused):
    with x64(False):
        with pytest.warns(sw.PrecisionWarning):
            batch = sw.stack([(1, 0.1, True), (2, 0.2, False)], "jax")
        assert [each.dtype.name for each in batch] == ["int32", "float32", "bool"]
        with refused("overflow", "in item 1: the int64 value 4294967296 overflows int32"):
            sw.stack([1, 2**32], "jax")
        with refused("dtype-disabled"):
            sw.stack([1], "jax", dtype="int64")
    with x64():
        assert_same(sw.stack([1, 2**32], "jax"), np.array([1, 2**32]))


def test_arrays_are_narrowed_for_jax_with_the_usual_warning():
    with x64(False), pytest.warns(sw.PrecisionWarning) as caught:
        assert_same(sw.stack([np.ones(2)] * 3, "jax"), np.ones((3, 2), "float32"))
    assert [each.filename for each in caught] == [__file__]


def test_registered_nodes_are_rebuilt_and_must_agree_in_their_static_fields(refused):
    class Scaled:
        def __init__(self, unit, *values):
            self.unit, self.values = unit, values

    jax.tree_util.register_pytree_node(
        Scaled, lambda x: (x.values, x.unit), lambda unit, values: Scaled(unit, *values)
    )
    batch = sw.stack([Scaled("m", ramp(2), 1), Scaled("m", ramp(2), 2)], "jax")
    assert batch.unit == "m" and batch.values[1].tolist() == [1, 2]
    wrapped = sw.stack([{"w": Scaled("m", ramp(2))}] * 3, dtype={"w": "int8"})
    assert_same(wrapped["w"].values[0], np.stack([ramp(2, dtype="int8")] * 3))
    with refused("structure", "in item 1"):
        sw.stack([Scaled("m", ramp(2), 1), Scaled("km", ramp(2), 2)])


def test_a_tuple_that_holds_only_numbers_becomes_a_plain_one():
    assert [each.tolist() for each in sw.stack([torch.Size([1, 2])] * 2)] == [[1, 1], [2, 2]]


def test_warps_vectors(refused):
    points = wp.zeros(2, dtype=wp.vec3, device="cpu")
    assert_same(sw.copy_into(points, ramp(2, 3)), ramp(2, 3))
    for batch in (sw.stack([points, points]), sw.stack([ramp(2, 3)] * 2, "warp", dtype=wp.vec3)):
        assert (batch.dtype, batch.shape) == (wp.vec3, (2, 2))
        assert_same(values(batch)[1], ramp(2, 3))
    with refused("rank", "at 'x'"):
        sw.stack([{"x": ramp(1, 1, 1, 1)}], "warp")


def test_arrows_chunks_and_bits():
    pa = pytest.importorskip("pyarrow")
    chunks, bits = pa.chunked_array([[1, 2], [3]]), pa.array([True, False, True])
    assert sw.copy_into(np.zeros(3)[::-1], chunks).tolist() == [1, 2, 3]
    assert sw.copy_into(np.zeros(6, ">i4")[::2], bits).tolist() == [1, 0, 1]
    assert sw.stack([bits, bits], "numpy").tolist() == [[True, False, True]] * 2
    with pytest.raises(sw.ConversionError, match="several chunks"):
        sw.copy_into(chunks, np.zeros(3))


def test_mlx_gives_the_memory_that_is_filled():
    mx = pytest.importorskip("mlx.core")
    with sw.watch() as copies:
        batch = sw.stack([mx.array([1, 2]), np.array([3, 4], "int32")])
    assert (batch + 1).tolist() == [[2, 3], [4, 5]] and copies.copied_bytes == 16


def samples():
    return [{"image": ramp(4, 5, 3) + i, "label": i, "name": str(i)} for i in range(6)]


def test_a_data_loader_gives_what_its_default_gives():
    load = partial(torch.utils.data.DataLoader, samples(), batch_size=4)
    for ours, default in zip(load(collate_fn=partial(sw.stack, to="torch")), load(), strict=True):
        assert ours["name"] == default["name"]
        assert_same(ours["image"], values(default["image"]))
        assert_same(ours["label"], values(default["label"]))


@needs("torch")
@pytest.mark.slow
def test_a_worker_stacks_into_memory_that_is_sent_without_a_copy():
    in_child("""
        import torch
        from torch.utils.data import DataLoader

        def collate(samples):
            batch = sw.stack(samples, "torch")
            return batch, batch["image"].is_shared()

        def check(is_shared):
            batches = list(DataLoader(samples, 4, **options))
            assert [shared for _, shared in batches] == [is_shared] * 2
            assert torch.cat([batch["image"] for batch, _ in batches]).mean((1, 2)).tolist() == [
                *range(6)
            ]
            assert batches[1][0]["name"] == ["4", "5"] and batches[1][0]["none"].shape == (2, 0)

        sw.stack([np.ones((999, 999))] * 2)  # so that the parent's threads exist at the fork
        samples = [
            {"image": np.full((300, 700), i, "f").T, "name": str(i), "none": np.ones(0)}
            for i in range(6)
        ]
        options = {"collate_fn": collate, "num_workers": 2, "multiprocessing_context": "fork"}
        check(True)

        # If the private entry point fails at its first use, the batch is an ordinary one.
        from strideway._frameworks.torch import workers
        workers.shared_tensor = None
        check(False)

        samples[5]["image"] = np.ones(1, "f")
        try:
            check(False)
        except sw.ConversionError as error:
            assert "in item 1, at 'image'" in str(error)
        else:
            raise AssertionError("the worker's error was lost")
    """)
