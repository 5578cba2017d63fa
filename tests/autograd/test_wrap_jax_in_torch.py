"""JAX inside PyTorch. Each result is compared with the same function written in PyTorch."""

import dataclasses
import types

import habits
import numpy as np
import pytest

import strideway as sw

from support import address, jax, jnp, needs, torch, x64

pytestmark = needs("torch", "jax")


def wrap(fn, **options):
    return sw.wrap(fn, inner="jax", outer="torch", **options)


def random(*shape, dtype="float32", seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=getattr(torch, dtype), generator=generator).requires_grad_()


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)


def layer(xp):
    return lambda x, w: xp.tanh(x @ w) * x.sum()


def branching(x):
    return x**3 if x.sum() > 0 else -(x**2)


@pytest.fixture(scope="module")
def wrapped_layer():
    return wrap(layer(jnp))


def test_gradcheck_to_second_order_in_both_modes():
    f, inputs = wrap(layer(jnp)), (random(2, 3, dtype="float64"), random(3, 2, dtype="float64"))
    with x64():
        assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(f, inputs, check_fwd_over_rev=True)


def test_gradcheck_with_complex_numbers():
    f = wrap(lambda z, r: (z * z.conj() * z + 1j * r, jnp.abs(z) * r))
    inputs = random(2, dtype="complex128"), random(2, dtype="float64", seed=1)
    with x64():
        assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(f, inputs, fast_mode=True)


def test_a_gradient_penalty(wrapped_layer):
    def penalty_gradient(f):
        x, w = random(2, 3), random(3, 2, seed=1)
        (slope,) = torch.autograd.grad(f(x, w).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return x.grad, w.grad

    close(penalty_gradient(wrapped_layer), penalty_gradient(layer(torch)))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda x, w: f(x, w).sum(), (0, 1)),
        lambda f: torch.func.jacrev(f),
        lambda f: torch.func.hessian(f),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        lambda f: lambda x, w: torch.vmap(f, (1, None))(torch.stack([x, 2 * x], 1), w),
        lambda f: (
            lambda x, w: torch.vmap(torch.func.grad(lambda w, x: f(x, w).sum()), (None, 0))(w, x)
        ),
        lambda f: torch.func.grad(lambda x, w: torch.vmap(f, (0, None))(x, w).sum(), 1),
    ],
    ids=["grad", "jacrev", "hessian", "jacfwd twice", "vmap", "vmap of grad", "grad of vmap"],
)
def test_torch_func(wrapped_layer, transform):
    x, w = random(2, 3).detach(), random(3, 2, seed=1).detach()
    close(transform(wrapped_layer)(x, w), transform(layer(torch))(x, w))


def test_the_function_is_traced_once_for_each_shape_and_constant():
    traces = []

    @sw.wrap(inner="jax", outer="torch")
    def power(x, n, *, activation):
        traces.append((x.shape, n))
        return activation(x) ** n

    for seed in range(3):
        for size, n in [(4, 2), (5, 2), (4, 3)]:
            x = random(size, seed=seed)
            power(x, n, activation=jnp.sin).sum().backward()
            close(x.grad, n * x.sin() ** (n - 1) * x.cos())
    assert traces == [((4,), 2), ((5,), 2), ((4,), 3)]


def test_constants_that_are_equal_in_python_are_told_apart():
    f = wrap(lambda x, c: (x / c, type(c).__name__))
    x = torch.ones(1)
    assert [f(x, c)[1] for c in (1, 1.0, True)] == ["int", "float", "bool"]
    assert [f(x, c)[0].item() for c in (0.0, -0.0)] == [np.inf, -np.inf]


def test_a_mutable_argument_is_read_afresh_and_may_not_change_before_the_backward_pass():
    class Settings:
        scale = 2.0

    f, settings, x = wrap(lambda x, settings: x * settings.scale), Settings(), random(3)
    stale = f(x, settings)
    settings.scale = 3.0
    close(torch.autograd.grad(f(x, settings).sum(), x)[0], torch.full((3,), 3.0))
    with pytest.raises(sw.ConversionError, match="other results when it was run again"):
        stale.sum().backward()


class _ComparedByName:
    def __init__(self):
        self.name, self.scales = "settings", [2.0]

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)


class _DictWithAttribute(dict):
    def __init__(self):
        self.scales = [2.0]


@dataclasses.dataclass
class _RecordWithAttribute:
    def __post_init__(self):
        self.scales = np.array([2.0], "float32")


@pytest.mark.parametrize("cls", [_ComparedByName, _DictWithAttribute, _RecordWithAttribute])
def test_no_trace_outlasts_a_change_to_an_argument(cls):
    f, settings, x = wrap(lambda x, settings: x * settings.scales[0]), cls(), torch.ones(1)
    assert f(x, settings) == 2
    settings.scales[0] = 3.0
    assert f(x, settings) == 3 and f(x, cls()) == 2


def test_both_passes_see_the_same_values_of_an_array_that_is_closed_over():
    weights = sw.zeros(64) + 2
    x = torch.ones(64, requires_grad=True)
    y = wrap(lambda x: x * weights)(x)
    weights[:] = 5
    y.sum().backward()
    assert x.grad.tolist() == y.tolist() == [2] * 64


def test_a_small_change_to_a_function_that_is_run_again_is_seen():
    settings = types.SimpleNamespace(scale=1.0)
    y = wrap(lambda x, settings: x * settings.scale)(random(3) * 1e-6, settings)
    settings.scale = 2.0
    with pytest.raises(sw.ConversionError, match="other results when it was run again"):
        y.sum().backward()


def test_python_control_flow_on_values():
    f = wrap(branching)
    rows = torch.tensor([[1.0, 2.0], [-1.0, -2.0]])
    slope = torch.func.grad(f)
    close(torch.vmap(slope)(rows[:, 1]), torch.tensor([12.0, 4.0]))
    close(torch.func.grad(slope)(rows[0, 1]), torch.tensor(12.0))
    close(torch.vmap(torch.vmap(f))(rows[None, :, 1])[0], torch.tensor([8.0, -4.0]))


def test_a_custom_backward_sees_each_row_of_a_vmap_by_itself():
    f, rows, w = wrap(habits.in_jax()["custom clip"].step), torch.ones(4, 3), random(3)
    close(torch.autograd.grad(torch.vmap(f, (0, None))(rows, w).sum(), w)[0], torch.full((3,), 1.2))


def test_the_gradient_of_a_vmap_that_branches_on_a_shared_input():
    f, w = wrap(lambda x, w: x * branching(w)), torch.ones(3, requires_grad=True)
    torch.vmap(f, (0, None))(torch.ones(2, 3), w).sum().backward()
    assert w.grad.tolist() == [6, 6, 6]


def test_a_random_key_is_an_argument_like_any_other():
    traces = []

    def dropout(x, key):
        traces.append(key)
        return jnp.where(jax.random.bernoulli(key, shape=x.shape), x, 0)

    f, masks = wrap(dropout), []
    for seed in range(2):
        x = torch.ones(64, requires_grad=True)
        y = f(x, jax.random.key(seed))
        y.sum().backward()
        assert torch.equal(x.grad, y)
        masks.append(x.grad)
    assert len(traces) == 1 and not torch.equal(*masks)


def test_inputs_are_shared():
    x = random(4096)
    with sw.watch(strict=True):
        wrap(jnp.sin)(x).backward(torch.ones(4096))
    close(x.grad, x.cos())
    seen = []

    def untraceable(x):
        if x[0]:
            seen.append(address(x))
        return x

    wrap(untraceable)(x)
    assert seen == [address(x)]


def test_writing_to_a_result_reaches_nothing_else():
    constant = jnp.ones(16)
    f, x = wrap(lambda x: (x, jnp.exp(x), jnp.exp(x), constant)), random(16)
    before, (same, first, second, fixed) = x.detach().clone(), f(x)
    for result in (same, first, fixed):
        result.mul_(2)
    first.sum().backward()
    close((x, second, x.grad), (before, before.exp(), 2 * before.exp()))
    assert constant.sum() == 16 == f(x)[3].sum()


def test_integers_are_narrowed_with_a_check_and_floats_with_a_warning():
    take = wrap(lambda x, index: x[index])
    with pytest.raises(sw.ConversionError, match="jax_enable_x64"):
        take(random(3), torch.tensor([2**40]))
    x = random(3, dtype="float64")
    with pytest.warns(sw.PrecisionWarning):
        take(x, torch.tensor([1, 1])).sum().backward()
    close(x.grad, torch.tensor([0, 2, 0], dtype=torch.float64))


def test_strided_inputs_small_and_large():
    f = wrap(lambda x: x * x)
    for size in (3, 64):
        x = random(size, size)
        close(torch.autograd.grad(f(x.T[::2]).sum(), x)[0][:, ::2], 2 * x[:, ::2])


def test_a_pullback_may_outlive_its_transform_but_not_its_input(wrapped_layer):
    x, w = random(2, 3).detach(), random(3, 2).detach()
    pulls = [torch.func.vjp(f, x, w)[1] for f in (wrapped_layer, layer(torch))]
    with torch.no_grad():
        close(*[pull(torch.ones(2, 2)) for pull in pulls])
    x.mul_(2)
    with pytest.raises(sw.ConversionError, match="modified by an inplace operation"):
        pulls[0](torch.ones(2, 2))


def test_the_public_route_serves_where_a_private_question_has_gone(monkeypatch, wrapped_layer):
    from strideway._autograd.outer import torch_modes

    monkeypatch.setattr(torch_modes, "is_in_torch_func", torch_modes._private("_C._gone", True))
    x, w = random(2, 3), random(3, 2)
    assert not torch_modes.is_ordinary([x, w])
    close(*[torch.autograd.grad(f(x, w).sum(), x) for f in (wrapped_layer, layer(torch))])


def test_a_sparse_gradient():
    table = torch.ones(3, 1, requires_grad=True)
    index = torch.tensor([0, 0, 2])
    torch.nn.functional.embedding(index, wrap(lambda w: w * 2)(table), sparse=True).sum().backward()
    assert table.grad.ravel().tolist() == [4, 0, 2]


def test_a_second_order_through_a_rule_that_clips_raises():
    clipping, linear = (wrap(habits.in_jax()[f"custom {x}"].step) for x in ("clip", "reversal"))
    x = random(3)
    second = torch.func.jacrev(torch.func.grad(lambda x, f: f(x, x).sum()))
    assert second(x, linear).any()
    with pytest.raises(NotImplementedError, match="no second order"):
        second(x, clipping)


def test_under_checkpointing_and_inference_mode(wrapped_layer):
    from torch.utils.checkpoint import checkpoint

    x, w = random(2, 3), random(3, 2, seed=1)
    expected = layer(torch)(x, w)
    y = checkpoint(wrapped_layer, x, w, use_reentrant=False)
    close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad(expected.sum(), (x, w)))
    with torch.inference_mode():
        close(wrapped_layer(x + 0, w), expected.detach())


@pytest.mark.slow
class TestCompile:
    @staticmethod
    def agree(program, f, native, inputs, **options):
        compiled = torch.compile(lambda *xs: program(f, *xs), backend="aot_eager", **options)
        for xs in inputs:
            got, expected = compiled(*xs), program(native, *xs)
            close(got, expected)
            close(torch.autograd.grad(got, xs[0]), torch.autograd.grad(expected, xs[0]))

    def test_in_one_graph_as_shapes_and_constants_vary(self):
        def parts(xp):
            return lambda d, *, n: {"y": xp.sin(d["x"]) ** n, "more": [d["x"] > 0, "label"]}

        def program(f, x, n):
            result = f({"x": x * 2}, n=n)
            assert result["more"][1] == "label"
            return (result["y"] * result["more"][0]).sum()

        inputs = [(random(4), 2), (random(5), 3), (random(4, seed=1), 2)]
        self.agree(program, wrap(parts(jnp)), parts(torch), inputs, fullgraph=True)

    def test_what_a_graph_cannot_hold_is_a_graph_break(self):
        @dataclasses.dataclass
        class Box:
            x: object

        inputs = [(random(3),), (random(3, seed=4),), (-random(3),)]
        self.agree(lambda f, x: f(x * 2).sum(), wrap(branching), branching, inputs)
        boxed = lambda x: Box(x * x)  # noqa: E731
        self.agree(lambda f, x: f(x * 2).x.sum(), wrap(boxed), boxed, inputs)

    def test_out_like_keeps_any_function_in_the_graph(self):
        f, inputs = wrap(branching, out_like=lambda x: x), [(random(3),), (-random(3),)]
        self.agree(lambda f, x: f(x * 2).sum(), f, branching, inputs, fullgraph=True)

    def test_a_recorded_graph_calls_the_function_and_does_not_keep_its_result(self):
        from torch.fx.experimental.proxy_tensor import make_fx

        f = wrap(jnp.sin)
        graph = make_fx(lambda x: f(x))(torch.zeros(3))
        close(graph(torch.ones(3)), torch.ones(3).sin())
