"""Registered nodes and real models, as arguments, as results, and as the function itself."""

import functools
import warnings

import numpy as np
import pytest

import strideway as sw

from support import framework_of, jax, jnp, needs, torch, values, version

pytestmark = [
    needs("torch", "jax"),
    pytest.mark.filterwarnings("error::strideway.UnconvertedWarning"),
]


def wrap(fn, **options):
    return sw.wrap(fn, inner="jax", outer="torch", **options)


def same(got, expected):
    got = got.detach() if isinstance(got, torch.Tensor) else got
    np.testing.assert_allclose(values(got), expected, rtol=1e-5, atol=1e-6)


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx")


@pytest.fixture
def scale():
    traces = []

    @jax.tree_util.register_pytree_node_class
    class Scale:
        def __init__(self, weight, power=1):
            self.weight, self.power = weight, power

        def __call__(self, x):
            traces.append(None)
            return x * self.weight**self.power

        def tree_flatten(self):
            return [self.weight], self.power

        @classmethod
        def tree_unflatten(cls, power, children):
            return cls(*children, power)

    Scale.traces = traces
    return Scale


def test_a_registered_node_gets_gradients_and_comes_back_as_one(scale):
    weight = torch.full((2,), 3.0, requires_grad=True)
    f = wrap(lambda trees, x: scale(trees[0](x), 5))
    for power, slope in [(2, 6), (2, 6), (1, 1)]:
        result = f([scale(weight, power)], torch.ones(2))
        assert (type(result), result.power) == (scale, 5)
        same(torch.autograd.grad(result.weight.sum(), weight)[0], [slope] * 2)
    assert len(scale.traces) == 2


def test_a_registered_node_under_jax(scale):
    f = sw.wrap(lambda node, x: node(x).sum(), inner="torch", outer="jax")
    for gradient in (jax.grad(f), jax.jit(jax.grad(f))):
        same(gradient(scale(jnp.full(2, 3.0), 2), jnp.ones(2)).weight, [6, 6])


def test_an_nnx_state_gets_its_gradients(nnx):
    graph, state = nnx.split(nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    state = sw.convert(state, "torch", copy=True)
    parameters = [leaf.requires_grad_() for leaf in jax.tree.leaves(state)]
    wrap(lambda state, x: nnx.merge(graph, state)(x))(state, torch.ones(3, 2)).sum().backward()
    assert [set(each.grad.flatten().tolist()) for each in parameters] == [{3}, {3}]


def test_a_wrapper_that_is_an_argument_by_itself_is_a_tensor(nnx):
    f = sw.wrap(torch.sin, inner="torch", outer="jax")
    same(f(nnx.Param(jnp.ones(2))), np.sin([1, 1]))


def test_a_tensordict_becomes_a_dict():
    tensordict = pytest.importorskip("tensordict")
    x = torch.ones(2, requires_grad=True)
    batch = tensordict.TensorDict({"a": x, "more": {"b": x * 2}}, [2])
    wrap(lambda batch: batch["a"] * batch["more"]["b"])(batch).sum().backward()
    same(x.grad, [4, 4])
    f = sw.wrap(lambda x: tensordict.TensorDict({"y": x * 2}, [2]), inner="torch", outer="jax")
    assert type(result := f(jnp.ones(2))) is dict and framework_of(result["y"]) == "jax"


def test_what_hides_the_callers_tensors_warns_once_for_the_call():
    params = torch.nn.ParameterDict({"w": torch.ones(2)})
    params.constant = jnp.ones(2)
    with pytest.warns(sw.UnconvertedWarning, match=r"(?s)\[0\].*ParameterDict.*names") as caught:
        wrap(lambda params, x, names: x)(params, torch.ones(2), names=np.array(["a"]))
    assert len(caught) == 1
    assert caught[0].filename == __file__ or version("torch") < (2, 6)


def test_an_object_of_the_inner_framework_is_passed_as_it_is(scale):
    layer, node = torch.nn.Linear(2, 2), scale([torch.ones(2)] * 2)

    def fn(x, *objects):
        assert objects[0] is layer and objects[1][0] is node
        return x

    same(sw.wrap(fn, inner="torch", outer="jax")(jnp.ones(2), layer, [node]), [1, 1])


def test_a_sparse_matrix_warns_unless_it_is_the_inner_frameworks():
    matrix = pytest.importorskip("scipy.sparse").eye(2, format="csr", dtype="float32")
    same(sw.wrap(lambda a, x: a @ x, inner="numpy")(matrix, torch.ones(2)), [1, 1])
    with pytest.warns(sw.UnconvertedWarning, match="toarray"):
        wrap(lambda a, x: x)(matrix, torch.ones(2))


def test_a_node_that_cannot_hold_the_tensors_is_left_behind(scale):
    @jax.tree_util.register_pytree_node_class
    class OnlyJax(scale):
        def __init__(self, weight, power=1):
            super().__init__(jnp.asarray(weight), power)

    node, f = OnlyJax(jnp.ones(2)), sw.wrap(lambda node, x: x * node.power, inner="numpy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        same(f(node, jnp.ones(2)), [1, 1])
    assert "cannot be rebuilt" in str(caught[0].message)


@pytest.mark.parametrize("array", [lambda x: jnp.asarray(x), np.float32], ids=["jax", "numpy"])
@pytest.mark.parametrize("as_method", [False, True])
def test_a_model_is_called_with_its_present_weights_and_compiled_once(scale, array, as_method):
    model, x = scale(array([2.0, 2.0])), torch.ones(2, requires_grad=True)
    f = wrap(model.__call__ if as_method else model)
    earlier = f(x)
    model.weight = array([3.0, 3.0])
    same(f(x), [3, 3])
    same(torch.autograd.grad(earlier.sum(), x)[0], [2, 2])
    assert len(scale.traces) == 1
    model.power = 2
    same(f(x), [9, 9])


def test_a_model_with_the_callers_tensors_gets_gradients(scale):
    model = scale(torch.ones(2, requires_grad=True))
    wrap(model)(torch.full((2,), 4.0)).sum().backward()
    same(model.weight.grad, [4, 4])


def test_an_equinox_model_is_compiled():
    model = pytest.importorskip("equinox").nn.MLP(2, 2, 3, 1, key=jax.random.key(0))
    f, x = wrap(model), torch.ones(2, requires_grad=True)
    with sw.watch() as copies:  # a function that is not compiled has its results saved
        same(f(x), model(jnp.ones(2)))
    assert "wrap-saved" not in str(copies)


def test_a_model_that_changes_its_own_state(nnx):
    rngs, x = nnx.Rngs(0), torch.ones(64, requires_grad=True)
    f = wrap(nnx.Dropout(0.5, rngs=rngs))
    first, second = f(x), f(x)
    assert not torch.equal(first, second)
    for y in (first, second):
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    norm = nnx.BatchNorm(64, momentum=0.5, rngs=rngs)
    wrap(lambda norm, x: norm(x))(norm, x[None]).sum().backward()
    same(norm.mean[...], np.full(64, 0.5))


@pytest.mark.slow
def test_a_compiled_graph_follows_the_weights_too(scale):
    model, x = scale(jnp.full(2, 2.0)), torch.ones(2, requires_grad=True)
    f = wrap(model)
    compiled = torch.compile(lambda x: f(x).sum(), backend="aot_eager", fullgraph=True)
    earlier = compiled(x)
    model.weight = jnp.full(2, 3.0)
    same(torch.autograd.grad(compiled(x), x)[0], [3, 3])
    with pytest.raises(sw.ConversionError, match="other results when it was run again"):
        earlier.backward()

    model.weight = x
    compiled = torch.compile(lambda y: f(y * 2).sum(), backend="aot_eager")
    same(torch.autograd.grad(compiled(torch.ones(2)), x)[0], [2, 2])


_GLOBAL = None


class _Trainer:
    def __init__(self, model):
        self.model, self.losses = model, []

    def predict(self, x):
        return self.forward(x) + 1

    def forward(self, x):
        return self.model(x)


def _by_a_global(model):
    global _GLOBAL
    _GLOBAL = model
    return lambda x: _GLOBAL(x) + 1


@pytest.mark.parametrize(
    "close_over",
    [
        lambda model: lambda x: model(x) + 1,
        lambda model: functools.partial(lambda models, x: models["a"](x) + 1, {"a": model}),
        lambda model: _Trainer(model).predict,
        _by_a_global,
    ],
    ids=["cell", "partial", "attribute", "global"],
)
def test_a_function_follows_the_model_that_it_closes_over(scale, close_over):
    model, x = scale(jnp.full(2, 2.0)), torch.ones(2, requires_grad=True)
    f = wrap(close_over(model))
    earlier = f(x)
    model.weight = jnp.full(2, 3.0)
    same(f(x), [4, 4])
    same(torch.autograd.grad(earlier.sum(), x)[0], [2, 2])
    assert len(scale.traces) == 1
    model.power = 2
    same(f(x), [10, 10])


def test_and_its_numbers_and_numpy_arrays():
    factor, table, scalar = 1.0, np.ones(2, "float32"), jnp.float32(1)
    f, x = wrap(lambda x: x * factor * (table * 2) * float(scalar)), torch.ones(2)
    same(f(x), [2, 2])
    factor = 3.0
    same(f(x), [6, 6])
    table[0] = 2
    same(f(x), [12, 6])
    scalar = jnp.float32(2)
    same(f(x), [24, 12])


def test_what_the_function_does_not_name_costs_no_new_trace(scale):
    trainer = _Trainer(scale(jnp.ones(2)))
    f = wrap(trainer.predict)
    for step in range(3):
        trainer.losses.append(f(torch.ones(2)) * step)
    assert len(scale.traces) == 1


def test_an_nnx_model_in_a_closure(nnx):
    model = nnx.Linear(2, 1, use_bias=False, rngs=nnx.Rngs(0))
    f = wrap(lambda x: model(x) + 1)
    for weight in (1.0, 5.0):
        model.kernel[...] = jnp.full((2, 1), weight)
        same(f(torch.ones(2)), [2 * weight + 1])


def test_a_change_to_what_the_function_closes_over_raises():
    state = {"key": jax.random.key(0)}

    def noisy(x):
        state["key"], key = jax.random.split(state["key"])
        return x * jax.random.normal(key)

    with pytest.raises(NotImplementedError, match="an array that it closes over"):
        wrap(noisy)(torch.ones(2))


def test_a_change_to_a_model_that_holds_the_callers_tensors_must_be_returned(nnx):
    norm = sw.convert(nnx.BatchNorm(2, momentum=0.5, rngs=nnx.Rngs(0)), "torch", copy=True)
    with pytest.raises(NotImplementedError, match="return the model's state"):
        wrap(norm)(torch.ones(1, 2))
    _, after = wrap(lambda norm, x: (norm(x), norm))(norm, torch.ones(1, 2))
    same(after.mean.get_value(), [0.5, 0.5])


def test_code_that_is_installed_is_followed_and_a_framework_that_is_not_is_not(scale, monkeypatch):
    from strideway._autograd import closure

    for libraries in (__file__, "nowhere"):
        monkeypatch.setattr(closure, "_LIBRARIES", libraries)
        closure._is_own.cache_clear()
        model = scale(jnp.ones(2))
        f = wrap(_Trainer(lambda x, model=model: jnp.abs(model(x))).predict)
        for weight in (2.0, 3.0):
            model.weight = jnp.full(2, weight)
            same(f(torch.ones(2)), [weight + 1] * 2)
    closure._is_own.cache_clear()
