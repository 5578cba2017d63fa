"""The safetensors library and transformers are the judges."""

import numpy as np
import pytest
from handmade import TAGS
from hypothesis import example, given
from hypothesis import strategies as st

import strideway as sw

from support import assert_same, dtype_of, needs, torch, values

safetensors = pytest.importorskip("safetensors", "0.8")


@st.composite
def arrays(draw):
    dtype = dtype_of(draw(st.sampled_from(list(TAGS))))
    shape = draw(st.lists(st.integers(0, 5), max_size=4))
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 256, size, "uint8")
    return (raw & 1 if dtype.kind == "b" else raw).view(dtype).reshape(shape)


TEXT = st.text(max_size=6)
TREES = st.dictionaries(TEXT, arrays(), max_size=6)
METADATA = st.none() | st.dictionaries(TEXT, TEXT, min_size=1, max_size=2)
CORNERS = {
    "empty": np.ones((2, 0), "int16"),
    "0-d": np.array(1.5),
    '重み "é"\n': np.ones(3, "bool"),
    ".": np.ones(1, "int8"),
} | {name: np.ones((2, 3), dtype_of(name)) for name in TAGS}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("peers") / "model.safetensors"


@given(tree=TREES, metadata=METADATA, transposes=st.booleans())
@example(tree=CORNERS, metadata=None, transposes=True)
def test_we_write_and_the_library_reads(path, tree, metadata, transposes):
    tree = {name: x.T if transposes else x for name, x in tree.items()}
    sw.save(tree, path, metadata=metadata)
    assert dict(safetensors.deserialize(path.read_bytes())) == {
        name: {"dtype": TAGS[x.dtype.name], "shape": list(x.shape), "data": x.tobytes()}
        for name, x in tree.items()
    }
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == (metadata or {"format": "pt"})


@given(tree=TREES, metadata=METADATA)
@example(tree=CORNERS, metadata=None)
def test_the_library_writes_and_we_read(path, tree, metadata):
    specs = {
        name: safetensors.TensorSpec(
            dtype=x.dtype.name, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes
        )
        for name, x in tree.items()
    }
    safetensors.serialize_file(specs, path, metadata)
    loaded = sw.load(path, copy=False)
    assert loaded.keys() == tree.keys()
    for name, x in tree.items():
        assert_same(loaded[name], x)


@needs("torch")
def test_pairs_of_4_bit_floats_go_both_ways(path):
    from safetensors.torch import load_file, save_file

    raw = torch.arange(12, dtype=torch.uint8).reshape(3, 4)
    pairs = raw.view(torch.float4_e2m1fn_x2)
    save_file({"x": pairs}, path)
    ours = sw.load(path, "torch")["x"]
    sw.save({"x": pairs.T}, path)
    theirs = load_file(path)["x"]
    assert ours.dtype == theirs.dtype == pairs.dtype
    assert ours.view(torch.uint8).equal(raw) and theirs.view(torch.uint8).equal(raw.T)


def tiny_gpt2(seed):
    """Its output layer is tied to its embedding."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=37, n_positions=8, n_embd=12, n_layer=2, n_head=2)
    return transformers.GPT2LMHeadModel(config).eval()


def logits_of(model):
    with torch.no_grad():
        return values(model(torch.tensor([[1, 2, 3, 5]])).logits)


@needs("torch")
@pytest.mark.parametrize("shard_size", [None, 4000])
def test_transformers_loads_what_we_saved(tmp_path, shard_size):
    model = tiny_gpt2(0)
    tiny_gpt2(1).save_pretrained(tmp_path, max_shard_size="4KB")
    path = tmp_path if shard_size else tmp_path / "model.safetensors"
    sw.save({**model.state_dict(), "step": 7}, path, shard_size=shard_size)
    assert_same(logits_of(type(model).from_pretrained(tmp_path)), logits_of(model))


@needs("torch")
def test_we_load_what_transformers_sharded(tmp_path):
    model = tiny_gpt2(0)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    loaded, state = sw.load(tmp_path, "torch"), model.state_dict()
    assert loaded.keys() == state.keys() - {"lm_head.weight"}
    assert all(x.equal(state[name]) for name, x in loaded.items())


@needs("torch")
def test_a_checkpoint_fills_a_live_model(path):
    saved, live = tiny_gpt2(0), tiny_gpt2(1)
    assert not np.array_equal(logits_of(live), logits_of(saved))
    sw.save(saved.state_dict(), path)
    sw.copy_into(live.state_dict(), sw.load(path, "strideway"))
    assert_same(logits_of(live), logits_of(saved))
