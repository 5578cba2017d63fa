"""Dask's own protocol, without a cluster."""

import collections
import dataclasses
import importlib.util
import pickle

import numpy as np
import pytest

import strideway as sw

from support import (
    address,
    assert_same,
    each,
    frozen,
    in_child,
    jax,
    jnp,
    needs,
    own,
    placed,
    ramp,
    torch,
    wp,
    x64,
)

if importlib.util.find_spec("distributed") is None:
    pytest.skip("needs distributed", allow_module_level=True)

from dask.base import tokenize
from dask.sizeof import sizeof
from distributed import protocol

from strideway import _core
from strideway.transport import _reducers
from strideway.transport import dask as transport


def travelled(x, offset=2, **options):
    """Through a message whose frames arrive misaligned."""
    frames = protocol.dumps({"x": protocol.to_serialize(x)}, on_error="raise", **options)
    return protocol.loads([placed(np.frombuffer(f, "uint8"), offset).data for f in frames])["x"]


def is_ours(x):
    return "strideway" in protocol.serialize(x)[0].get("type", "")


@each("framework")
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(1,), (0, 3), (33, 7)])
def test_the_type_that_was_sent_arrives_aligned(framework, dtype, shape):
    expected = ramp(*shape, dtype=dtype)
    x = sw.convert(expected, framework)
    result = travelled(x)
    assert is_ours(x) and type(result) is type(x) and result.dtype == x.dtype
    assert_same(sw.convert(result, "numpy"), expected)
    assert sw.view(result).ptr % 64 == 0
    assert sw.view(result).readonly == (framework == "jax")


@each("framework")
def test_a_frame_is_the_tensors_own_memory_on_both_sides(framework):
    x = own(framework, ramp(1000))
    header, (description, frame) = protocol.serialize(x)
    assert description.nbytes < 400 and address(np.asarray(frame)) == address(x)
    received = placed(np.asarray(frame))
    assert address(protocol.deserialize(header, [description, received.data])) == address(received)


@each("framework", "numpy", "torch", "jax")
def test_scalars_and_views(framework):
    x = sw.convert(ramp(6, 8, dtype="bfloat16"), framework)
    assert_same(travelled(x[1::2, :3].T), ramp(6, 8, dtype="bfloat16")[1::2, :3].T)
    assert_same(travelled(x[1, 1, ...]), ramp(6, 8, dtype="bfloat16")[1, 1])


@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize("writable", [False, True])
@pytest.mark.parametrize("to", ["numpy", "strideway"])
def test_read_only_stays_as_it_was(to, writable, offset):
    result = travelled(sw.convert(ramp(9), to, writable=writable), offset)
    assert sw.view(result).readonly != writable
    assert_same(np.asarray(result), ramp(9))


@each("framework")
def test_compression_shards_and_spilling(framework):
    zeros = np.zeros((300, 100), "float32")
    x = {"step": 1, "x": own(framework, zeros), "other": np.asfortranarray(zeros)}
    frames = protocol.dumps(protocol.to_serialize(x), context={"compression": "zlib"})
    assert sum(map(len, frames)) < zeros.nbytes / 10
    spilled = protocol.deserialize_bytes(protocol.serialize_bytes(x))
    for result in protocol.loads(frames), travelled(x, frame_split_size=1000), spilled:
        assert_same(result["x"], zeros)
        assert address(result["x"]) % 64 == 0 and result["other"].flags.writeable


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class State:
    step: int
    params: object


@each("framework")
def test_containers_keep_their_types_and_ties(framework):
    x = own(framework, ramp(2000))
    tree = State(3, collections.OrderedDict(a=Pair(x, "text"), b=collections.UserDict(x=x)))
    assert [frame.nbytes for frame in protocol.serialize(tree)[1][1:]] == [8000]
    result = travelled(tree)
    assert result.step == 3 and type(result.params) is collections.OrderedDict
    assert result.params["a"].first is result.params["b"]["x"]
    for leaf in result.params["a"].first, travelled([x, 1])[0], travelled({"n": 1, "x": x})["x"]:
        assert type(leaf) is type(x) and address(leaf) % 64 == 0
        assert_same(leaf, ramp(2000))


def test_the_rest_is_left_to_dask():
    cycle = [1]
    cycle.append(cycle)
    assert not is_ours(cycle) and not is_ours({"a": 1}) and not is_ours(b"bytes")
    for x in (
        np.array(["text"]),
        np.array([None]),
        np.arange(3).astype(">i4"),
        np.arange(3).astype("datetime64[s]"),
        np.asfortranarray(ramp(2, 3)),
        np.broadcast_to(ramp(3), (4, 3)),
        np.ma.array([1, 2], mask=[0, 1]),
    ):
        result = travelled(x)
        assert not is_ours(x) and (type(result), result.dtype) == (type(x), x.dtype)
        assert result.tolist() == x.tolist() and result.strides == x.strides


def test_a_tensor_off_the_host_is_left_to_dask():
    labelled = _core.describe(256, (2,), None, 0, device=(2, 0))  # never read
    with pytest.raises(TypeError, match="Could not serialize") as caught:
        travelled(labelled)
    assert "only host memory can be pickled" in str(caught.value.__cause__)


def test_a_shared_tensor_travels_by_value():
    shared = sw.to_shared_memory(ramp(9))
    result = travelled(shared)
    assert not sw.may_share_memory(result, shared)
    assert_same(np.asarray(result), ramp(9))


def test_a_truncated_frame_is_refused():
    header, (description, frame) = protocol.serialize(frozen(ramp(9)))
    with pytest.raises(sw.ConversionError, match="needs 36 bytes, and it has 35"):
        protocol.deserialize(header, [description, frame[:-1]])


@needs("torch")
def test_torch_keeps_gradients_parameters_and_attributes():
    parameter = torch.nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
    parameter.note = "tied"
    (loss := parameter * 2).sum().backward()
    result = travelled(parameter)
    assert type(result) is torch.nn.Parameter and result.requires_grad and result.note == "tied"
    assert result.grad.tolist() == [2, 2, 2]
    assert not travelled(torch.nn.Parameter(torch.ones(1), False)).requires_grad
    assert travelled(loss).requires_grad and travelled(loss).tolist() == [2, 2, 2]
    assert travelled(torch.tensor([1j]).conj()).tolist() == [-1j]


@needs("torch")
def test_a_torch_module_and_its_state():
    model, x = torch.nn.Linear(5, 3).bfloat16(), torch.ones(5).bfloat16()
    assert torch.equal(travelled(model)(x), model(x))
    state = travelled(model.state_dict())
    assert state._metadata == model.state_dict()._metadata
    assert torch.equal(state["weight"], model.weight) and address(state["weight"]) % 64 == 0


@needs("torch")
def test_torch_tensors_without_dense_host_memory_are_left_to_dask():
    sparse, meta = torch.eye(3).to_sparse(), torch.empty(1 << 30, device="meta")
    assert _reducers.reduce(sparse) is None and _reducers.reduce(meta) is None
    result = travelled(State(0, (sparse, meta)))
    assert torch.equal(result.params[0].to_dense(), torch.eye(3)) and result.params[1].is_meta
    assert sizeof(meta) < 1000 and sizeof(sparse) < 1000


@needs("jax")
def test_jax_keeps_weak_types(monkeypatch):
    weak = jnp.full(5, 2.0)
    assert is_ours(weak) and not travelled(jnp.ones(5)).weak_type
    results = [travelled(weak)]
    monkeypatch.setattr(_reducers, "_can_weaken", lambda: False)
    assert not is_ours(weak)
    for result in *results, travelled(weak):
        assert jax.jit(jnp.add)(result, jnp.ones(5, "float16")).dtype == "float16"
        assert result.weak_type and result.tolist() == [2] * 5


@needs("jax")
def test_jax_keeps_64_bits_whatever_the_receivers_mode():
    with x64():
        message = protocol.serialize(jnp.array([2**40 + 1], "int64"))
    assert_same(protocol.deserialize(*message), np.array([2**40 + 1]))
    assert not jax.config.jax_enable_x64


@needs("jax")
def test_jax_keys_and_sharded_arrays_are_left_to_dask():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), "x")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    sharded, key = jax.device_put(ramp(8), sharding), jax.random.key(1)
    assert not is_ours(sharded) and not is_ours(key) and travelled(key) == key
    assert_same(travelled(sharded), ramp(8))


@needs("warp")
def test_warp_keeps_its_dtype_and_gradient():
    made = wp.types.vector(5, wp.int8), wp.types.matrix((2, 3), float), wp.types.quaternion(float)
    for dtype in wp.vec3, wp.quat, wp.transform, wp.mat33d, wp.spatial_vector, *made:
        x = wp.array(ramp(4, *dtype._shape_), dtype=dtype, device="cpu")[::2]
        result = travelled(x)
        assert result.shape == (2,) and wp.types.types_equal(result.dtype, dtype)
        assert dtype in made or result.dtype is dtype
        assert_same(result, x.numpy())
    x = wp.zeros(3, device="cpu", requires_grad=True)
    x.grad.fill_(4)
    assert travelled(x).requires_grad and travelled(x).grad.numpy().tolist() == [4, 4, 4]


@needs("warp")
def test_warp_gains_no_pickle_outside_dask():
    x = own("warp", ramp(4))
    assert_same(protocol.pickle.loads(protocol.pickle.dumps(x)), ramp(4))
    with pytest.raises((AttributeError, TypeError, ValueError, pickle.PicklingError)):
        pickle.dumps(x)


@each("framework", "torch", "jax", "warp")
def test_dask_knows_the_size_and_the_identity(framework):
    x = own(framework, ramp(100, 100))
    assert sizeof(x) == sizeof(sw.view(x)) == 40000 and sizeof(x[:50]) == 20000
    assert tokenize(x) == tokenize(own(framework, ramp(100, 100)))
    same_bytes = ramp(100, 100).view("int32"), ramp(50, 200)
    others = [own(framework, each) for each in (*same_bytes, ramp(100, 100) + 1)]
    assert len({tokenize(each) for each in (x, *others)}) == 4


@pytest.mark.parametrize("host_array", [None, bytearray])
def test_a_dask_that_reads_in_another_way_is_left_alone(host_array, monkeypatch):
    from distributed.comm import tcp

    monkeypatch.setattr(tcp, "host_array", host_array, raising=False)
    transport._receive_aligned()
    assert tcp.host_array is host_array


@pytest.mark.slow
def test_a_receiver_needs_no_set_up_and_loads_no_other_framework():
    message = protocol.serialize_bytes(ramp(3, dtype="bfloat16"))
    code = f"""
        from distributed.protocol import deserialize_bytes
        x = deserialize_bytes({message!r})
        assert x.dtype.name == "bfloat16" and x.tolist() == [1, 2, 3]
        assert not {{"torch", "jax", "warp"}} & set(sys.modules)
    """
    in_child(code, prelude="")


@pytest.mark.slow
def test_without_dask_the_error_names_the_extra():
    done = in_child("sys.modules['dask'] = None; import strideway.transport.dask", check=False)
    assert 'pip install "strideway[dask]"' in done.stderr
