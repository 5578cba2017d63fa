"""Other libraries' objects go there and back, and are then used in their own library."""

import io
import warnings

import numpy as np
import pytest

import strideway as sw

from support import address, codes, jax, jnp, needs, ramp, torch

pytestmark = [needs("torch", "jax"), pytest.mark.slow]
library = pytest.importorskip


def there_and_back(tree, via="torch", home="jax"):
    away = sw.convert(tree, via, copy=True)
    assert jax.tree.structure(away) == jax.tree.structure(tree)
    kind = torch.Tensor if via == "torch" else np.ndarray
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(away))
    assert any(isinstance(leaf, kind) for leaf in jax.tree.leaves(away))
    return sw.convert(away, home)


def test_nnx_states_modules_and_optimisers():
    nnx, optax = library("flax.nnx"), library("optax")
    model, x = nnx.Linear(2, 3, rngs=nnx.Rngs(0)), jnp.ones(2)
    graph, state = nnx.split(model)
    assert list(sw.explain(state, "torch")) == ["bias", "kernel"]
    assert (nnx.merge(graph, there_and_back(state))(x) == model(x)).all()
    assert (there_and_back(model, "numpy")(x) == model(x)).all()
    assert sw.convert([model], "jax")[0] is model

    optimiser = nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param)
    optimiser.update(model, there_and_back(nnx.grad(lambda m: m(x).sum())(model)))
    assert model.bias[...].tolist() == [-1, -1, -1]


def test_a_param_is_a_tensor_alone_and_a_node_in_a_tree():
    param = library("flax.nnx").Param(jnp.ones(2))
    assert isinstance(sw.convert(param, "torch"), torch.Tensor)
    (result,) = sw.convert([param], "torch", writable=True)
    assert type(result) is type(param)
    jax.tree.leaves(result)[0].add_(1)
    assert (param[...] + 0).tolist() == [1, 1]


def test_random_keys_are_left_behind_and_still_work():
    nnx = library("flax.nnx")
    state = nnx.state(nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    with pytest.warns(sw.UnconvertedWarning, match=r"(?s)'rngs\.key'.*key_data"):
        result = sw.convert(state, "torch")
    jax.random.uniform(jax.tree.leaves(result["rngs"]["key"])[0])


def test_linen_variables_and_a_train_state():
    linen, optax = library("flax.linen"), library("optax")
    from flax.core import freeze
    from flax.training.train_state import TrainState

    model, x = linen.Dense(3), jnp.ones(2)
    variables = freeze(model.init(jax.random.key(0), x))
    assert (model.apply(there_and_back(variables), x) == model.apply(variables, x)).all()

    state = TrainState.create(apply_fn=model.apply, params=variables, tx=optax.adam(0.1))
    assert "opt_state[0].mu.params.kernel" in sw.explain(state, "torch")
    ours, theirs = (s.apply_gradients(grads=variables) for s in (there_and_back(state), state))
    assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))


def test_equinox():
    eqx = library("equinox")
    model, x = eqx.nn.MLP(2, 2, 4, 1, key=jax.random.key(0)), jnp.ones(2)
    assert "layers[0].weight" in sw.explain(model, "torch")
    assert (there_and_back(model)(x) == model(x)).all()


def test_a_sparse_jax_array_is_a_node_only_at_home():
    from jax.experimental.sparse import BCOO

    matrix = BCOO.fromdense(jnp.eye(2))
    half = sw.convert([matrix], "jax", dtype="float16")[0]
    assert half.todense().dtype == "float16" and half.todense().trace() == 2
    with pytest.warns(sw.UnconvertedWarning, match="todense"):
        assert sw.convert([matrix], "torch")[0] is matrix
    assert list(sw.explain([matrix], "torch").skipped) == ["[0]"]
    with pytest.raises(sw.ConversionError, match="todense"):
        sw.convert(matrix, "torch")


@pytest.fixture
def batch():
    nested = {"obs": torch.ones(2, 3), "next": {"obs": torch.zeros(2, 3)}}
    batch = library("tensordict").TensorDict(nested, [2])
    batch["names"], batch["task"] = ["a", "b"], "walk"
    return batch


def test_a_tensordict_stays_one_in_torch(batch):
    result = sw.convert(batch, "torch", dtype="float16")
    row = result[1]
    assert type(result) is type(batch) and row["next", "obs"].dtype == torch.float16
    assert (row["names"], row["task"]) == ("b", "walk")


@pytest.mark.parametrize("target", ["numpy", "jax"])
def test_a_tensordict_becomes_a_dict_elsewhere(batch, target):
    result = sw.convert(batch, target)
    assert type(result) is type(result["next"]) is dict
    assert (list(result["names"]), result["task"]) == (["a", "b"], "walk")
    assert list(sw.explain(batch, target)) == ["obs", "next.obs"]
    back = type(batch)(sw.convert(result, "torch", writable=True), [2])
    assert back[0]["obs"].sum() == 3


def test_tensordicts_stack_with_their_strings(batch):
    stacked = sw.stack([batch[0], batch[1]])
    assert stacked["names"] == ["a", "b"] and stacked["next"]["obs"].shape == (2, 3)


def test_a_lazy_stack_of_tensordicts(batch):
    stacked = library("tensordict").lazy_stack([batch[0], batch[1]])
    assert sw.convert(stacked, "torch", copy=True)[1]["obs"].sum() == 3
    result = sw.convert(stacked, "numpy")
    assert type(result["obs"]) is type(result["next"]["obs"]) is np.ndarray


def test_a_tensorclass():
    @library("tensordict").tensorclass
    class Step:
        obs: torch.Tensor
        name: str

    step = Step(obs=torch.ones(4, 3), name="a", batch_size=[4])
    copy, array = sw.convert(step, "torch", copy=True), sw.convert(step, "numpy")
    step.obs.zero_()
    assert copy[:2].obs.sum() == 6 and copy.name == "a"
    assert type(array.obs) is np.ndarray and address(array.obs) == address(step.obs)


def test_transformers_inputs_outputs_and_caches():
    transformers = library("transformers")
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8)
    model = transformers.GPT2Model(config).eval()
    inputs = transformers.BatchEncoding({"input_ids": torch.tensor([[1, 2]])})
    with torch.no_grad():
        output = model(**sw.convert(sw.convert(inputs, "numpy"), "torch"), use_cache=True)
    with pytest.warns(sw.UnconvertedWarning, match="DynamicCache") as caught:
        result = sw.convert({"config": config, **output}, "jax")
    assert len(caught) == 1 and "config" not in str(caught[0].message)
    assert isinstance(result["last_hidden_state"], jax.Array)

    ((path, reason),) = sw.explain(output, "jax").skipped.items()
    exec(reason.fix, names := {"x": output[path]})
    assert isinstance(sw.convert(names["x"], "jax")[0][0], jax.Array)
    model.load_state_dict(sw.convert(sw.convert(model.state_dict(), "jax"), "torch"))


def test_a_gymnasium_step():
    gymnasium = library("gymnasium")
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    env = gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs=same_step)
    env.reset(seed=0)
    while "final_obs" not in (step := env.step(sw.convert(torch.ones(2).long(), "numpy")))[4]:
        assert isinstance(sw.convert(step, "torch")[0], torch.Tensor)
    with pytest.warns(sw.UnconvertedWarning, match=r"\[4\]\.final_obs"):
        result = sw.convert(step, "torch")
    assert result[2].any() and sw.convert(result[0], "numpy") in env.observation_space


def test_an_hdf5_file():
    h5py = library("h5py")
    file = h5py.File(io.BytesIO(), "w")
    file["layer/w"], file["swapped"], file["names"] = ramp(2, 2), ramp(2, dtype=">f4"), ["a"]
    report = sw.explain(file, "jax")
    assert codes(report["layer.w"]) == ["source-copies"] and report["layer.w"].nbytes == 16
    with pytest.warns(sw.UnconvertedWarning, match="'names'"), sw.watch() as copies:
        result = sw.convert(file, "jax")
    assert copies.copied_bytes == report.copied_bytes == 24 and result["swapped"].sum() == 3
    file["again"] = sw.convert(result["layer"]["w"], "numpy")
    assert file["again"][1].tolist() == [3, 4]


def test_a_zarr_group():
    group = library("zarr").group()
    group.create_group("layer")["w"] = ramp(2, 2)
    result = sw.convert(group, "torch")
    group["again"] = sw.convert(result["layer"]["w"] * 2, "numpy")
    assert group["again"][1].tolist() == [6, 8]


def test_xarray_shares_its_memory():
    xarray, values = library("xarray"), ramp(4)
    array = xarray.DataArray(values, dims="x")
    assert sw.explain(array, "torch").action == "share"
    assert address(sw.convert(array, "torch", copy=False)) == address(values)
    assert sw.view(array).ptr == address(values)
    assert address(sw.convert(array, "torch", copy=True)) != address(values)
    doubled = sw.convert(xarray.Dataset({"a": array}), "torch")["a"] * 2
    assert array.copy(data=sw.convert(doubled, "numpy")).sum("x") == 20


@pytest.mark.parametrize("wrapped", [False, True])
def test_dask_is_computed_only_when_a_copy_is_allowed(wrapped):
    computed = []
    array = library("dask.array").from_array(ramp(4), chunks=2)
    array = array.map_blocks(lambda block: computed.append(1) or block, meta=ramp(0))
    x = library("xarray").DataArray(array) if wrapped else array
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert codes(sw.explain(x, "torch")) == ["source-copies"]
        with pytest.raises(sw.CopyRequiredError):
            sw.convert([x], "torch", copy=False)
        assert not computed
        assert sw.convert(x, "torch").tolist() == [1, 2, 3, 4] and len(computed) == 2


def test_xarray_over_a_file_is_not_loaded_by_explain(tmp_path):
    xarray = library("xarray")
    library("scipy")
    xarray.DataArray(ramp(4), name="a").to_netcdf(tmp_path / "a.nc", engine="scipy")
    with xarray.open_dataarray(tmp_path / "a.nc", engine="scipy") as array:
        assert sw.explain(array, "torch").action == "copy" and not array._in_memory
        sw.convert(array, "torch").zero_()
        assert array.sum() == 10
