"""What a checkpoint holds beside tensors: metadata, plain values and random keys."""

import json

import numpy as np
import pytest
from handmade import assert_raises, entry, file_bytes
from hypothesis import example, given
from hypothesis import strategies as st

import strideway as sw

from support import assert_same, each, jax, needs, ramp, torch

LORA = {"alpha": "32", "rank": "4"}
USUAL = {"format": "pt"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


VALUES = st.booleans() | st.integers() | st.floats() | st.complex_numbers() | st.text()


@given(st.lists(VALUES, max_size=8))
@example([float("nan"), -float("inf"), -0.0, 5e-324, complex(-0.0, float("nan")), "", "int:1", 1.0])
def test_plain_values_come_back_as_they_were(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "values.safetensors"
    sw.save({"v": values}, path)
    assert repr(sw.load(path)) == repr({f"v[{n}]": value for n, value in enumerate(values)})


@each("to")
def test_every_target_gets_python_objects_whatever_the_dtype(path, to):
    class Version(str):
        def __str__(self):
            return "something else"

    huge = -(7**20_000)
    sw.save({"x": ramp(2), "n": huge, "rate": 0.1, "v": Version("2.1"), "none": None}, path)
    loaded = sw.load(path, to, dtype="float16")
    assert_same(loaded.pop("x"), ramp(2, dtype="float16"))
    assert loaded == {"n": huge, "rate": 0.1, "v": "2.1"} and type(loaded["v"]) is str
    assert sw.load_metadata(path) == USUAL


@needs("torch")
def test_an_optimizers_state(path):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    (adam := torch.optim.Adam([weight], lr=0.25)).step()
    sw.save(adam.state_dict(), path)
    loaded = sw.load(path, "torch")
    assert loaded["state[0].exp_avg"].equal(adam.state[weight]["exp_avg"])
    assert loaded["param_groups[0].lr"] == 0.25 and loaded["param_groups[0].amsgrad"] is False


@needs("torch")
def test_a_tensordicts_strings(path):
    tensordict = pytest.importorskip("tensordict")
    rows = [tensordict.TensorDict({"x": torch.ones(2), "task": task}) for task in ("pour", "lift")]
    one = tensordict.TensorDict({"task": "stir"}, batch_size=[2])
    one.set_non_tensor("notes", {"n": 3})
    sw.save({"one": one, "batch": torch.stack(rows)}, path)
    loaded = sw.load(path)
    assert_same(loaded.pop("batch.x"), np.ones((2, 2), "float32"))
    texts = {"one.task": "stir", "batch.task[0]": "pour", "batch.task[1]": "lift"}
    assert loaded == texts | {"one.notes.n": 3}


@needs("jax")
@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_a_random_key_goes_on_drawing_the_same_numbers(tmp_path, implementation):
    key = jax.random.key(7, impl=implementation)
    tree = {"key": key, "keys": jax.random.split(key, 3)}
    sw.save(tree, tmp_path, shard_size=8)
    for name, data in sw.load(tmp_path, dtype="int8").items():
        assert_same(data, np.asarray(jax.random.key_data(tree[name])))
    sw.save(sw.load(tmp_path, "strideway"), tmp_path, shard_size=100)  # they stay keys
    loaded = sw.load(tmp_path, "jax", dtype="int8")
    assert loaded["keys"].dtype == key.dtype and (loaded["keys"] == tree["keys"]).all()
    assert jax.random.uniform(loaded["key"]) == jax.random.uniform(key)


@needs("jax")
def test_the_key_in_a_flax_variable(path):
    nnx = pytest.importorskip("flax.nnx")
    dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(3))
    sw.save(nnx.state(dropout), path)
    loaded = sw.load(path, "jax")
    assert loaded.keys() == {"rngs.count", "rngs.key"}
    assert loaded["rngs.key"] == dropout.rngs.key[...]


def with_record(path, record):
    text = record if isinstance(record, str) else json.dumps({"version": 1, "values": record})
    header = {"__metadata__": {"__strideway__": text}, "a": entry(0, 8, [2], "U32")}
    path.write_bytes(file_bytes(header, bytes(8)))
    return path


@pytest.mark.parametrize(
    ("record", "code", "says"),
    [
        ("{", "bad-values", "not valid JSON"),
        ("[]", "bad-values", "needs a version"),
        ('{"version": 1}', "bad-values", "needs a version"),
        ('{"version": 2}', "newer-format", "upgrade"),
        ({"n": 1}, "bad-values", "'n'"),
        ({"n": "int"}, "bad-values", "'n'"),
        ({"n": "int:1+1"}, "bad-values", "'n'"),
        ({"n": "eval:1"}, "bad-values", "'n'"),
        ({"a": "int:1"}, "duplicate-name", "'a'"),
    ],
)
def test_a_bad_record(path, record, code, says):
    assert_raises(code, says, sw.load, with_record(path, record))
    assert sw.load_metadata(path) == {}


@needs("jax")
def test_a_key_that_is_gone_or_of_an_unknown_kind(path):
    assert list(sw.load(with_record(path, {"gone": "key:rbg"}), "jax")) == ["a"]
    for kind in "key:unheard-of", "key:rbg":  # the second has longer data
        assert_raises("random-key", "'a'", sw.load, with_record(path, {"a": kind}), "jax")


@each("to")
def test_mapped_tensors_of_any_framework_keep_the_metadata(tmp_path, path, to):
    tree = {"up": ramp(16), "down": ramp(4, 4), "none": ramp(0), "step": 1}
    sw.save(tree, folder := tmp_path / "shards", metadata=LORA, shard_size=64)
    assert sw.load_metadata(folder) == LORA
    sw.save({"renamed": sw.load(folder, to, copy=False), "step": 2}, path)
    assert sw.load_metadata(path) == LORA and sw.load(path)["step"] == 2


def test_metadata_is_kept_only_for_one_checkpoints_own_tensors(tmp_path, path):
    def saved(tree, **options):
        sw.save(tree, path, **options)
        return sw.load_metadata(path)

    assert saved({"x": ramp(4)}, metadata={"other": "model"}) == {"other": "model"}
    other = sw.load(path, copy=False)["x"]
    saved({"x": ramp(4, 4)}, metadata=LORA)
    x = sw.load(path, copy=False)["x"]
    assert saved({"part": x.T[::2]}) == LORA
    assert saved({"x": x}, metadata={"new": "1"}) == {"new": "1"}
    assert saved({"x": x}, metadata={}) == USUAL
    assert saved({"x": x, "y": x + 1}) == saved({"x": x, "y": other}) == saved({"n": 1}) == USUAL
    assert_raises("bad-name", "__strideway__", saved, {}, metadata={"__strideway__": ""})
