"""Without `outer`, each call follows the framework of its tensor arguments."""

import numpy as np
import pytest
from callers import each_caller

import strideway as sw

from support import FRAMEWORKS, framework_of, jax, jnp, module, needs, torch, values

X = np.array([1, 2, 4], "float32")


@pytest.mark.parametrize("inner", FRAMEWORKS)
def test_one_function_serves_every_framework(inner):
    @sw.wrap(inner=inner)
    def swap(pair, *, label):
        assert {framework_of(x) for x in pair} == {inner}
        return {label: pair[::-1]}

    for outer in FRAMEWORKS:
        x = sw.convert(X, outer, copy=True)
        results = swap([x, -X], label="swapped")["swapped"]
        assert {framework_of(each) for each in results} == {outer}
        np.testing.assert_array_equal([values(each) for each in results], [-X, X])


@pytest.mark.parametrize("outer", ["tensorflow", "mlx", "paddle", "pyarrow"])
def test_other_frameworks_are_converted(outer):
    pytest.importorskip(outer)
    x = sw.convert(X, outer, copy=True)
    result = sw.wrap(lambda x: np.ndarray.__mul__(x, x), inner="numpy")(x)
    assert type(result) is type(x) and sw.convert(result, "numpy").tolist() == [1, 4, 16]


def test_a_source_that_is_no_target_gets_numpy():
    result = sw.wrap(lambda x: x * x, inner="numpy")(pytest.importorskip("pandas").Series(X))
    assert type(result) is np.ndarray and result.tolist() == [1, 4, 16]


@each_caller
@pytest.mark.parametrize("inner", ["jax", "torch"])
def test_gradients_reach_pytorch_and_jax(caller, inner):
    module(inner)
    f = sw.wrap(lambda x, scale: x * x * scale, inner=inner)
    np.testing.assert_array_equal(values(caller.gradient(lambda x: f(x, X).sum())(X)), 2 * X * X)


def test_the_functions_own_framework_calls_it_directly():
    anything = object()
    f = sw.wrap(lambda *arguments: (arguments, anything), inner="numpy")
    assert f(X)[0][0] is X and f(3) == ((3,), anything)


@needs("torch")
def test_a_module_with_parameters_serves_numpy():
    layer = torch.nn.Linear(3, 2)
    expected = layer(torch.tensor(X)).detach()
    np.testing.assert_allclose(sw.wrap(layer, inner="torch")(X), expected)


@needs("torch")
def test_a_function_that_uses_autograd_itself_serves_numpy():
    slope = sw.wrap(
        lambda x: torch.autograd.grad(x.requires_grad_().square().sum(), x), inner="torch"
    )
    np.testing.assert_array_equal(slope(X)[0], 2 * X)


@needs("warp")
def test_out_like_gives_a_warp_scalar_its_shape():
    f = sw.wrap(lambda x: x[:1], inner="warp", out_like=np.float32(0))
    assert f(X).shape == () and f(X) == 1


@needs("torch", "jax")
@pytest.mark.parametrize("inner", ["jax", "numpy"])
def test_two_frameworks_in_one_call_are_refused(inner):
    f = sw.wrap(lambda x, y: x, inner=inner)
    for other in (jnp.ones(3), [jax.random.key(0)]):
        with pytest.raises(sw.ConversionError, match=r"(?s)tensors of jax and torch.*outer="):
            f(torch.ones(3), other)


@pytest.mark.slow
@needs("torch", "jax")
@pytest.mark.parametrize("inner", ["jax", "torch"])
def test_in_one_compiled_graph(inner):
    f, x = sw.wrap(lambda x, n: x**n, inner=inner), torch.tensor(X, requires_grad=True)
    torch.compile(lambda x: f(x + 1, n=2).sum(), backend="aot_eager", fullgraph=True)(x).backward()
    assert x.grad.tolist() == [4, 6, 10]
