"""What a map makes of a tree, and what it says of weights that do not fit."""

import copy
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import strideway as sw
from strideway._weight_map import mapper, outlines

from support import assert_same, each, in_child, jax, jnp, measures_memory, needs, own, ramp, torch

FUSE = {"layer.{i}.{p=q|k|v}.weight: out in": "blocks.qkv: i in (p out)"}


def layers(count=2, rows=(4, 4, 4)):
    rng = np.random.default_rng(0)
    return {
        f"layer.{i}.{part}.weight": rng.random((n, 3), "f")
        for i in range(count)
        for part, n in zip("qkv", rows, strict=True)
    }


def fused(weights):
    parts = [[weights[f"layer.{i}.{p}.weight"] for p in "qkv"] for i in range(len(weights) // 3)]
    return np.stack([np.concatenate(each).T for each in parts])


def refusal_of(call, *arguments):
    with pytest.raises(sw.ConversionError) as caught:
        call(*arguments)
    return f"{caught.value.code}: {caught.value}"


def test_the_first_rule_counts_and_other_paths_keep_their_names():
    forth = sw.WeightMap({"a.mask": None, "a.b": "first", "a.{x}": "second.{x}"})
    x = ramp(2)
    tree = {"a": {"b": x, "c": 3, "mask": x}, "list": [x], "none": None}
    mapped = forth(tree)
    assert list(mapped) == ["first", "second.c", "list.0", "none"]
    assert mapped["first"] is mapped["list.0"] is x and mapped["second.c"] == 3
    assert list(forth.inverse(mapped | {"odd[0]": x})) == ["a.b", "a.c", "list.0", "none", "odd[0]"]


def test_a_missing_bias_passes_a_rule_with_axes_by():
    mapped = sw.WeightMap({"{m}.b: n": "{m}.b: 1 n"})({"x": {"b": ramp(2)}, "y": {"b": None}})
    assert mapped["x.b"].shape == (1, 2) and mapped["y.b"] is None


def test_a_mapped_tensor_describes_itself_and_sees_later_writes():
    weights = layers(12)
    qkv = sw.WeightMap(FUSE)(weights)["blocks.qkv"]
    assert (qkv.shape, qkv.ndim, qkv.dtype, qkv.paths) == ((12, 3, 12), 3, "float32", (*weights,))
    assert repr(qkv) == "<float32 (12, 3, 12) from layer.{0..11}.{q|k|v}.weight>"
    weights["layer.10.k.weight"][...] = 7
    assert_same(np.asarray(qkv), fused(weights))
    assert_same(np.asarray(pickle.loads(pickle.dumps(qkv))), fused(weights))


def test_what_strides_can_describe_is_shared():
    stacked = fused(layers())
    part = sw.convert(sw.WeightMap(FUSE).inverse({"blocks.qkv": stacked}), "numpy", copy=False)
    assert np.shares_memory(part["layer.1.k.weight"], stacked[1, :, 4:8])
    with pytest.raises(sw.CopyRequiredError):
        sw.convert(sw.WeightMap(FUSE)(layers()), "numpy", copy=False)


def test_a_map_and_its_inverse_lead_to_the_sources_themselves():
    forth, weights = sw.WeightMap(FUSE), layers()
    back = forth.inverse(forth(weights))
    for name, x in sw.convert(back, "numpy", copy=False).items():
        assert x.ctypes.data == weights[name].ctypes.data and back[name].paths == (name,)


def test_explain_shows_the_sources():
    weights = layers() | {"norm": ramp(2)}
    report = sw.explain(sw.WeightMap(FUSE)(weights), "numpy")
    for each_report in report, pickle.loads(pickle.dumps(report)):
        assert "layer.{0..1}.{q|k|v}.weight" in repr(each_report)
    assert report.copied_bytes == 2 * 12 * 3 * 4
    many = sw.WeightMap(FUSE).inverse({"blocks.qkv": fused(layers(12))})
    rows = [line.split() for line in repr(sw.explain(many, "numpy")).splitlines()]
    assert ["layer.{0..11}.k.weight", "share", "576", "B", "blocks.qkv"] in rows
    assert "from blocks.qkv" in repr(sw.explain(many["layer.0.q.weight"], "numpy"))


def test_a_map_is_pickled_as_its_rules():
    forth = sw.WeightMap(FUSE, out=[8, 2, 2])
    for again in pickle.loads(pickle.dumps(forth)), copy.deepcopy(forth), eval(f"sw.{forth!r}"):
        assert again.inverse({"blocks.qkv": ramp(1, 3, 12)})["layer.0.q.weight"].shape == (8, 3)


def test_a_tuple_serves_only_the_rules_that_have_as_many_parts():
    rules = {"{p=q|k|v}: out": "qkv: (p out)", "{p=a|b}: out": "ab: (p out)", "o: out": "O: 1 out"}
    back = sw.WeightMap(rules, out=(4, 1, 1)).inverse(
        {"qkv": ramp(6), "ab": ramp(6), "O": ramp(1, 5)}
    )
    assert [x.shape[0] for x in back.values()] == [4, 1, 1, 3, 3, 5]


def test_unequal_parts_never_come_back_equal():
    forth, stacked = sw.WeightMap(FUSE), {"blocks.qkv": ramp(2, 3, 12)}
    assert forth.inverse(stacked)["layer.0.q.weight"].shape == (4, 3)
    forth(layers(2, (8, 2, 2)))
    assert "out=(8, 2, 2)" in refusal_of(forth.inverse, stacked)


def test_an_ellipsis_in_parentheses_goes_one_way():
    forth = sw.WeightMap({"w: o ...": "k: (...) o"})
    assert_same(np.asarray(forth({"w": ramp(2, 3, 4)})["k"]), ramp(2, 12).T)
    assert "name those axes" in refusal_of(forth.inverse, {"k": ramp(12, 2)})


def test_empty_tensors_and_scalars():
    forth = sw.WeightMap({"e.{i}: a b": "e: b i a", "s.{i}:": "s: i"})
    weights = {"e.0": ramp(0, 3), "e.1": ramp(0, 3), "s.0": np.int8(4), "s.1": np.int8(5)}
    mapped = sw.convert(forth(weights), "numpy")
    assert_same(mapped["e"], ramp(3, 2, 0))
    assert_same(mapped["s"], np.int8([4, 5]))
    for tree in mapped, forth(weights):
        for name, x in sw.convert(forth.inverse(tree), "numpy").items():
            assert_same(x, weights[name])


def test_a_capsule_and_an_array_that_must_be_loaded():
    class Lazy:
        shape, dtype, chunks, loads = (2, 3), np.dtype("f"), (1, 3), 0

        def __array__(self, dtype=None, copy=None):
            self.loads += 1
            return ramp(2, 3)

    lazy = Lazy()
    mapped = sw.WeightMap({"{i}: a b": "w: i b a"})([ramp(2, 3).__dlpack__(), lazy])
    assert_same(sw.convert(mapped, "numpy")["w"], np.stack([ramp(2, 3).T] * 2))
    assert lazy.loads == 1
    assert "immutable" in refusal_of(sw.copy_into, mapped, {"w": ramp(2, 3, 2)})


def without(name):
    return {key: x for key, x in layers(3).items() if not key.startswith(name)}


@pytest.mark.parametrize(
    ("rules", "sizes", "tree", "says"),
    [
        ({"lyer.{i}.v.weight": "v.{i}"}, {}, layers(), ["unused-rule", "mean 'layer.0.v.weight'"]),
        ({"mask": None}, {}, layers(), ["unused-rule", "'mask': None"]),
        ({"{*r}": "{*r}", "w": "k"}, {}, {"w": 1}, ["unused-rule", "'{*r}': '{*r}' takes it"]),
        ({"b: n": "b: 1 n"}, {}, {"b": None}, ["unused-rule", "are None"]),
        (FUSE, {}, without("layer.1.k"), ["missing-part", "'layer.1.k.weight'"]),
        (FUSE, {}, without("layer.0"), ["missing-part", "'layer.0.q.weight', nor 2 more"]),
        (FUSE, {}, without("layer.2.v") | {"layer.2.V.weight": 1}, ["mean 'layer.2.V.weight'"]),
        (FUSE, {"i": 3}, layers(), ["missing-part", "'layer.2.q.weight'"]),
        (FUSE, {"i": 1}, layers(), ["shape", "'layer.1.q.weight'"]),
        ({"{i}": "w: i ..."}, {}, {"0": ramp(1), "9" * 18: ramp(1)}, ["missing-part", "'1'"]),
        ({"{i}": "w: i ..."}, {}, {"0": ramp(1), "last": ramp(1)}, ["'last'", "{i=a|b}"]),
        ({"{i}": "w: i ..."}, {}, {"00": ramp(1), "01": ramp(1)}, ["'00'"]),
        ({"{i}": "w: i ..."}, {}, {"9" * 5000: ramp(1)}, ["missing-part"]),
        ({"{i}": "w: i ..."}, {}, {"\u0660": ramp(1)}, ["missing-part"]),
        ({"{i}": "w: i ..."}, {}, [ramp(2), ramp(2, 1)], ["shape", "ranks differ"]),
        ({"{i}": "w: i ..."}, {}, [ramp(2), ramp(3)], ["'0' of shape (2,) and '1' of shape (3,)"]),
        ({"{i}: n": "w: (n i)"}, {}, [ramp(2), ramp(3)], ["differ in 'n'"]),
        ({"{i}": "w: i ..."}, {}, [ramp(2), ramp(2, dtype="int8")], ["dtype", "'1' of int8"]),
        ({"{i}": "w: i ..."}, {}, [ramp(2), "text"], ["not-a-tensor", "'1' fits, and is a str"]),
        (FUSE, {"out": (8, 2, 2)}, layers(), ["'layer.0.q.weight' of shape (4, 3)", "must be 8"]),
        ({"w: a b": "k: b a"}, {}, {"w": ramp(2)}, ["rank 2", "'w' of shape (2,)"]),
        ({"w: 1 a": "k: a"}, {}, {"w": ramp(2, 2)}, ["must be 1"]),
        ({"w: (a b)": "k: a b"}, {}, {"w": ramp(6)}, ["axis 0 of 'w'", "a=..."]),
        ({"w: (a b)": "k: a b"}, {"a": 4}, {"w": ramp(6)}, ["a multiple of 4"]),
        ({"w: (p n)": "{p=q|k|v}: n"}, {}, {"w": ramp(7)}, ["n=(..., ...)"]),
        ({"w: i ...": "{i}"}, {}, {"w": ramp(0, 2)}, ["into 0 tensors"]),
        ({"w: i ...": "{i}"}, {}, {"w": ramp(10**12, 0)}, ["at most 2,097,152"]),
        ({"w: (a b)": "k: a b"}, {"a": 0}, {"w": ramp(0)}, ["nothing says"]),
        ({"w": "k: ..." + " 1" * 64}, {}, {"w": ramp(2)}, ["too large"]),
        ({"a": "b"}, {}, {"a": 1, "b": 2}, ["duplicate-name", "'a', by the rule", "'b', which"]),
        ({"a": "b.0"}, {}, {"a": 1, "b[0]": 2}, ["duplicate-name"]),
        ({"a.b": "c"}, {}, {"a.b": 1, "a": {"b": 2}}, ["duplicate-name", "'a.b'"]),
        ({"a.{*r}": "{*r}"}, {}, {"a": 1}, ["nothing is left"]),
        ({}, {}, ramp(2), ["tree", "numpy.ndarray"]),
    ],
)
def test_a_mistake_that_depends_on_the_weights(rules, sizes, tree, says):
    said = refusal_of(lambda: sw.convert(sw.WeightMap(rules, **sizes)(tree), "numpy"))
    assert all(each in said for each in says), said


def test_a_source_that_has_changed_its_shape_is_refused():
    weights = {name: torch.from_numpy(x).clone() for name, x in layers().items()}
    mapped = sw.WeightMap(FUSE)(weights)
    weights["layer.1.v.weight"].data = torch.ones(1, 3)
    assert "apply the map again" in refusal_of(sw.convert, mapped, "numpy")


def test_a_map_matches_once_and_holds_no_tensor(monkeypatch):
    calls = []
    for module, name in (mapper, "match"), (outlines, "arrange"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, f=real: calls.append(f.__name__) or f(*x))
    forth = sw.WeightMap(FUSE)
    for rows in (4, 4, 4), (4, 4, 4), (1, 2, 3), (4, 4, 4):
        weights = layers(2, rows)
        assert_same(np.asarray(forth(weights)["blocks.qkv"]), fused(weights))
    assert calls == ["match", "arrange", "arrange"]
    halves = {name: x.astype("float16") for name, x in weights.items()}
    assert forth(halves)["blocks.qkv"].dtype == "float16"
    held = weakref.ref(halves.pop("layer.0.q.weight"))
    assert held() is None


@pytest.mark.slow
def test_many_tensors():
    in_child(
        """
        parts = np.arange(15_000).reshape(-1, 3, 1)
        weights = {f"e.{i}.{p}": x for i, each in enumerate(parts) for p, x in zip("qkv", each)}
        forth = sw.WeightMap({"e.{i}.{p=q|k|v}: n": "w: i p n"})
        assert np.array_equal(forth(weights)["w"], parts)
        assert forth.inverse(forth(weights))["e.4999.k"].paths == ("e.4999.k",)
        live = {name: np.zeros(1, int) for name in weights}
        assert np.array_equal(sw.copy_into(forth(live), forth(weights))["w"], parts)
        """,
        timeout=120,  # one step that is quadratic would take an hour
    )


# With the frameworks


@each("to")
@each("source")
def test_each_result_is_made_in_one_copy(source, to):
    weights = layers(3)
    with sw.watch() as copies:
        mapped = sw.WeightMap(FUSE)({name: own(source, x) for name, x in weights.items()})
        assert copies.copied_bytes == 0
        result = sw.convert(mapped, to, dtype="float16")["blocks.qkv"]
    assert_same(result, expected := fused(weights).astype("float16"))
    assert copies.copied_bytes == expected.nbytes


def test_a_write_through_the_map_reaches_the_parameters_and_autograd_notices():
    weights = layers()
    live = {name: torch.nn.Parameter(torch.zeros(4, 3)) for name in weights}
    loss = live["layer.1.k.weight"].square().sum()
    twice = sw.WeightMap({"blocks.qkv: i in out": "w: out i in"})(sw.WeightMap(FUSE)(live))
    sw.copy_into(twice, {"w": jnp.array(fused(weights).transpose(2, 0, 1))})
    for name, x in weights.items():
        assert_same(live[name], x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_nothing_is_written_if_one_part_cannot_be():
    live = {name: np.zeros((4, 3), "f") for name in layers()}
    live["layer.1.v.weight"] = jnp.zeros((4, 3))
    assert refusal_of(sw.copy_into, sw.WeightMap(FUSE)(live), {"blocks.qkv": fused(layers())})
    assert not any(x.any() for x in live.values())


def test_a_tree_is_rearranged_onto_itself():
    weights = {"a": ramp(3, 3), "b": ramp(3, 3) * 2}
    sw.copy_into(weights, sw.WeightMap({"{p=a|b}: x y": "{p=b|a}: y x"})(weights))
    assert_same(weights["a"], ramp(3, 3).T * 2)
    assert_same(weights["b"], ramp(3, 3).T)


def test_a_module_is_refused_with_the_way_out():
    assert "x.state_dict()" in refusal_of(sw.WeightMap({}), torch.nn.Linear(2, 2))


@pytest.mark.parametrize("axes", [("x",), (None, None, "x"), ()])
def test_a_sharded_model_from_a_file_and_back(tmp_path, axes):
    weights, forth = layers(4, (8, 2, 2)), sw.WeightMap(FUSE, out=(8, 2, 2))
    sw.save(weights, tmp_path / "w.safetensors")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["x"])
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    like = {"blocks": {"qkv": jax.ShapeDtypeStruct((4, 3, 12), "float32", sharding=sharding)}}
    with sw.watch() as copies:
        model = sw.restore(like, forth(sw.load(tmp_path / "w.safetensors", "strideway")))
    qkv = model["blocks"]["qkv"]
    assert_same(qkv, fused(weights))
    assert qkv.sharding == sharding and (copies.copied_bytes == qkv.nbytes or not axes)

    live = sw.copy_into(
        {name: np.zeros_like(x) for name, x in weights.items()}, forth.inverse(model)
    )
    assert forth.inverse(model)["layer.0.q.weight"].paths == ("blocks.qkv",)
    assert sw.WeightMap({"w: i a b": "k: i a b"})({"w": qkv})["k"] is qkv
    sw.save(forth.inverse(model), tmp_path / "back.safetensors")
    for tree in live, sw.load(tmp_path / "back.safetensors"):
        for name, x in weights.items():
            assert_same(tree[name], x)


def test_a_mapped_checkpoint_keeps_its_metadata_and_may_replace_its_own_file(tmp_path):
    sw.save(layers(), path := tmp_path / "lora.safetensors", metadata={"lora_alpha": "32"})
    sw.save(sw.WeightMap(FUSE)(sw.load(path, "strideway")), path)
    assert_same(sw.load(path)["blocks.qkv"], fused(layers()))
    assert sw.load_metadata(path) == {"lora_alpha": "32"}


@measures_memory
@needs("jax")
def test_from_a_file_the_peak_is_the_result_and_each_shard_reads_its_part(tmp_path):
    part = ramp(1024, 1024)
    sw.save(dict.fromkeys(layers(4), part), path := tmp_path / "model.safetensors")
    in_child(
        f"""
        import jax

        def stated(file, field):
            return int(open(f"/proc/self/{{file}}").read().split(field + ":")[1].split()[0])

        mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["x"])
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, None, "x"))
        like = jax.ShapeDtypeStruct((4, 1024, 3072), "bfloat16", sharding=sharding)
        sw.convert(np.ones((2, 2), "f"), "jax", dtype="bfloat16")
        mapped = sw.WeightMap({FUSE})(sw.load({str(path)!r}, "strideway"))
        memory, read = stated("status", "VmRSS"), stated("io", "rchar")
        result = sw.restore(like, mapped["blocks.qkv"])
        assert (stated("status", "VmHWM") - memory) * 1024 < 1.5 * result.nbytes
        assert 1 <= (stated("io", "rchar") - read) / (2 * result.nbytes) < 1.1
        """
    )


@measures_memory
def test_small_parts_are_read_with_the_large_and_leave_no_pages_of_the_file_mapped(tmp_path):
    weights = {"big": ramp(8192)} | {f"bias.{i}": ramp(1024) for i in range(256)}
    sw.save(weights, path := tmp_path / "model.safetensors")
    checkpoint = sw.load(path, "strideway")
    mapped = sw.WeightMap({"bias.{i}": "bias: i ..."})({name: checkpoint[name] for name in weights})
    assert_same(sw.convert(mapped, "numpy", copy=True)["bias"], np.stack([ramp(1024)] * 256))
    mapping = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    assert int(mapping.split("Rss:")[1].split()[0]) < 512
