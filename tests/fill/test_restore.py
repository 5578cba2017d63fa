from pathlib import Path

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
    measures_memory,
    needs,
    own,
    ramp,
    torch,
    wp,
)


@each("target")
@each("source")
def test_each_leaf_takes_its_framework_and_dtype_from_like(source, target):
    like = {"layers": [own(target, np.zeros((2, 3), "float16"))], "name": "kept", "step": 0}
    given = own(source, ramp(2, 3))
    result = sw.restore(like, {"layers.0": given, "step": 7})
    assert framework_of(result["layers"][0]) == target
    assert_same(result["layers"][0], ramp(2, 3, dtype="float16"))
    assert (result["name"], result["step"], like["step"]) == ("kept", 7, 0)
    assert_same(like["layers"][0], np.zeros((2, 3), "float16"))


@each("target")
def test_it_copies_unless_it_may_share(target):
    like, source = own(target, ramp(16)), ramp(16)
    assert address(sw.restore(like, source)) != address(source)
    assert address(sw.restore(like, source, copy=None)) == address(source)


@needs("torch")
def test_meta_tensors_give_host_tensors_that_stay_tied():
    like = torch.nn.Sequential(*(torch.nn.Linear(2, 2, device="meta") for _ in range(2)))
    like[1].weight = like[0].weight
    source = {"0.weight": ramp(2, 2), "0.bias": ramp(2), "1.bias": ramp(2)}
    for state in like.state_dict(), like.state_dict(keep_vars=True):
        result = sw.restore(state, source)
        assert result["0.weight"] is result["1.weight"] and result["0.bias"] is not result["1.bias"]
        assert type(result["0.bias"]) is type(state["0.bias"]) and result["0.bias"].tolist() == [
            1,
            2,
        ]


@needs("warp")
def test_vectors_stay_vectors():
    assert sw.restore(wp.zeros(2, wp.vec3, device="cpu"), ramp(2, 3)).dtype is wp.vec3


@needs("jax")
def test_weak_types_and_random_keys_are_like_likes():
    like = {
        "weak": jnp.asarray(0.0),
        "strong": jnp.float32(0),
        "key": jax.random.key(0, impl="rbg"),
    }
    source = {
        "weak": np.float32(1),
        "strong": jnp.asarray(2.0),
        "key": jax.random.key(3, impl="rbg"),
    }
    result = sw.restore(like, source)
    assert (result["weak"].weak_type, result["strong"].weak_type) == (True, False)
    assert jax.random.bits(result["key"]) == jax.random.bits(source["key"])


def test_numbers_and_tensors_of_rank_0_stand_for_each_other(refused):
    like = {"a": 0, "b": np.float32(0), "c": np.zeros((), "int8")}
    result = sw.restore(like, {"a": np.array(3.0), "b": 2, "c": 5})
    assert result == {"a": 3, "b": 2, "c": 5}
    assert list(map(type, result.values())) == list(map(type, like.values()))
    with refused("inexact", "at 'a'"):
        sw.restore({"a": 0}, {"a": np.array(0.5)})


def test_one_error_has_every_mismatch():
    like = {"a": ramp(2), "b": ramp(2, 3), "c": ramp(1)}
    with pytest.raises(sw.ConversionError) as caught:
        sw.restore(like, {"b": ramp(3, 2), "c": ramp(1), "d": ramp(1)})
    message = str(caught.value)
    assert "source has no tensor at 'a'" in message and "`like` has no tensor at 'd'" in message
    assert "'b' is (2, 3) in `like` and (3, 2) in the source" in message
    assert sw.restore(like, {"c": ramp(1)}, partial=True)["a"] is like["a"]


def test_a_new_optimizer_is_told_to_take_a_step(refused):
    with refused("paths", "take one step"):
        sw.restore({"state": {}}, {"state[0].exp_avg": ramp(2)})


def test_a_value_with_no_place_is_not_dropped_in_silence():
    with pytest.warns(sw.UnconvertedWarning, match="'step'"):
        sw.restore({"a": ramp(2)}, {"a": ramp(2), "step": 3})


@needs("torch")
def test_a_module_points_to_copy_into(refused):
    with refused("not-a-tensor", "sw.copy_into(module"):
        sw.restore(torch.nn.Linear(1, 1), {})


@needs("jax")
@measures_memory
@pytest.mark.in_child
def test_each_device_reads_only_its_shard(tmp_path):
    whole = np.arange(1 << 24, dtype="float32").reshape(4096, 4096)
    sw.save({"w": whole}, tmp_path / "model.safetensors")
    in_child(
        f"""
        import re, jax
        from pathlib import Path
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        def counted(name, file):
            return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self", file).read_text())[1])
        mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
        for spec in P("a", "b"), P(None, ("a", "b")), P("a"), P():
            sharding = NamedSharding(mesh, spec)
            sw.restore(jax.ShapeDtypeStruct((4, 4), "float32", sharding=sharding), np.ones((4, 4)))
            like = {{"w": jax.ShapeDtypeStruct((4096, 4096), "float32", sharding=sharding)}}
            source = sw.load({str(tmp_path)!r}, "strideway")
            Path("/proc/self/clear_refs").write_text("5")
            held, read = counted("VmRSS", "status"), counted("rchar", "io")
            w = sw.restore(like, source)["w"]
            grown, read = counted("VmHWM", "status") - held, counted("rchar", "io") - read
            assert grown < 80 << 10 and read < 66 << 20, (spec, grown, read)
            assert w.sharding == sharding
            assert (np.asarray(w).ravel() == np.arange(1 << 24)).all()
            del w
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )


def test_any_plain_value_comes_from_the_source():
    source = {"path": Path("b"), "tags": {2}, "best": None}
    assert sw.restore({"path": Path("a"), "tags": {1}, "best": 0.5}, source) == source


@pytest.mark.parametrize("function", [sw.restore, sw.copy_into])
@pytest.mark.parametrize("other", [[1.0, 2.0], "text"])
def test_partial_does_not_pass_over_what_is_no_tensor(refused, function, other):
    with refused("paths", "an array"):
        function({"a": ramp(2)}, {"a": other}, partial=True)


@needs("torch")
def test_a_shared_source_keeps_its_own_requires_grad():
    source = torch.ones(2)
    assert sw.restore(torch.zeros(2, requires_grad=True), source, copy=None).requires_grad
    assert not source.requires_grad


@needs("torch")
def test_a_tensordicts_strings_are_data(refused, tmp_path):
    library = pytest.importorskip("tensordict")

    def make(value, text):
        each = library.NonTensorStack(*(text + number for number in "01"))
        return library.TensorDict({"x": torch.full((2,), value), "one": text, "each": each}, [2])

    sw.save(make(1, "new"), tmp_path / "model.safetensors")
    for source in make(1, "new"), sw.load(tmp_path):
        result = sw.restore(make(0, "old"), source)
        assert type(result) is library.TensorDict and result["x"].all()
        assert (result["one"], list(result["each"])) == ("new", ["new0", "new1"])
    with refused("plain-value"):
        sw.copy_into(make(0, "old"), make(1, "new"))

    @library.tensorclass
    class Step:
        x: object
        name: str

    result = sw.restore(Step(torch.zeros(2), "old", batch_size=[2]), {"x": ramp(2), "name": "new"})
    assert result.name == "new"


@needs("jax")
def test_a_shared_layer_stays_shared():
    nnx = pytest.importorskip("flax.nnx")
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    result = sw.restore(nnx.Sequential(layer, layer), nnx.state(nnx.Sequential(layer, layer)))
    assert result.layers[0] is result.layers[1] is not layer
