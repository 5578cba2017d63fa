"""PyTorch inside JAX. Each result is compared with JAX alone, or with PyTorch alone."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from types import SimpleNamespace

import habits
import numpy as np
import pytest

import strideway as sw

from support import jax, jnp, needs, torch, version, x64

pytestmark = needs("torch", "jax")
eager_and_jit = pytest.mark.parametrize(
    "stage", [lambda f: f, lambda f: jax.jit(f)], ids=["eager", "jit"]
)


def wrap(fn, **options):
    return sw.wrap(fn, inner="torch", outer="jax", **options)


def random(*shape, dtype="float32", seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return jnp.asarray((parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype))


def close(got, expected):
    def compare(a, b):
        assert (a.shape, a.dtype) == (b.shape, np.asarray(b).dtype)
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)

    jax.tree_util.tree_map(compare, got, expected)


def check_grads(*args, **options):
    from jax.test_util import check_grads

    check_grads(*args, **options)


def layer(xp):
    return lambda x, w: xp.tanh(x @ w) * x.sum()


def branching(x):
    return x**3 if x.sum() > 0 else -(x**2)


def dropout(x):
    return torch.nn.functional.dropout(x, 0.5)


def test_check_grads_to_second_order_in_both_modes():
    with x64():
        inputs = random(2, 3, dtype="float64"), random(3, 2, dtype="float64")
        check_grads(wrap(layer(torch)), inputs, order=2)
        check_grads(jax.jit(wrap(layer(torch))), inputs, order=2, modes=["rev"])


def test_check_grads_with_complex_numbers():
    f = wrap(lambda z, r: (z * z.conj() * z + 1j * r, z.abs() * r, z.conj()))
    with x64():
        check_grads(f, (random(2, dtype="complex128"), random(2, dtype="float64")), order=2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.value_and_grad(lambda x, w: f(x, w).sum(), (0, 1)),
        lambda f: jax.hessian(f),
        lambda f: jax.jacrev(jax.jacrev(f, 1)),
        lambda f: lambda x, w: jax.vmap(f, (1, None))(jnp.stack([x, 2 * x], 1), w),
        lambda f: lambda x, w: jax.vmap(jax.grad(lambda w, x: f(x, w).sum()), (None, 0))(w, x),
        lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), 1),
    ],
    ids=["grad", "hessian", "jacrev twice", "vmap", "vmap of grad", "grad of vmap"],
)
def test_transformations(transform):
    x, w = random(2, 3), random(3, 2, seed=1)
    close(*[jax.jit(transform(f))(x, w) for f in (wrap(layer(torch)), layer(jnp))])


def test_inside_scan_and_cond():
    def rollout(f):
        def step(x, row):
            return jax.lax.cond(row[0] > 0, f, lambda x, w: x * 2, x, jnp.diag(row)), None

        return jax.jit(jax.grad(lambda x, rows: jax.lax.scan(step, x, rows)[0].sum(), (0, 1)))

    x, rows = random(3), jnp.array([[1, 0.2, 0.3], [-1, 1, 1], [0.5, 0.1, -1], [0.3, 0.2, 0.1]])
    close(rollout(wrap(layer(torch)))(x, rows), rollout(layer(jnp))(x, rows))


@eager_and_jit
def test_python_control_flow_on_values(stage):
    f, rows = wrap(branching), jnp.array([[1.0, 2.0], [-1.0, -2.0]])
    slopes = np.array([[3, 12], [2, 4]], "float32")
    gradient = stage(jax.grad(lambda x: f(x).sum()))
    close([gradient(row) for row in rows], list(slopes))
    close(stage(jax.vmap(gradient))(rows), slopes)
    close(stage(jax.grad(lambda rows: jax.vmap(f)(rows).sum()))(rows), slopes)


def test_vmap_is_one_call_where_it_can_be():
    calls = []
    f = wrap(lambda x: calls.append(1) or x.sin())
    close(jax.vmap(jax.grad(f))(jnp.arange(50.0)), np.cos(np.arange(50, dtype="float32")))
    assert len(calls) == 1
    assert jax.vmap(jax.grad(f))(jnp.zeros(0)).shape == (0,)


def _assert_vmap_is_row_by_row(f, rows, w):
    def loss(each):
        return jax.grad(lambda rows, w: jnp.square(each(rows, w)).sum(), (0, 1))

    expected = loss(lambda rows, w: jnp.stack([f(row, w) for row in rows]))(rows, w)
    close(loss(jax.vmap(f, (0, None)))(rows, w), expected)


@pytest.mark.parametrize(
    "name",
    ["hook", "clipping hook", "custom clip", "module hook", "caught exception", "checkpoint"],
)
def test_vmap_does_what_each_row_would(name):
    rows = jnp.array([[1.0, 2, 3], [-1, 0.5, 2]])
    _assert_vmap_is_row_by_row(wrap(habits.in_torch()[name].step), rows, random(3))


def test_a_frozen_encoder_under_vmap():
    encoder = (
        torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval().requires_grad_(False)
    )
    _assert_vmap_is_row_by_row(wrap(lambda x, w: encoder(x) * w), random(2, 1, 3, 4), random(4))


def test_vmap_loops_if_the_function_cannot_be_watched(monkeypatch):
    from strideway._autograd.inner import torch_batches

    assert torch_batches._observer_works()
    monkeypatch.setattr(torch_batches, "name_of", lambda _: "")
    monkeypatch.setattr(torch_batches, "_observer_works", torch_batches._observer_works.__wrapped__)
    _assert_vmap_is_row_by_row(wrap(habits.in_torch()["hook"].step), random(2, 3), random(3))


@pytest.mark.parametrize(
    "name",
    ["no_grad", "data", "custom reversal", "masking hook", "custom clip", "once differentiable"],
)
def test_forward_mode_agrees_with_reverse_mode(name):
    step = habits.in_torch()[name].step
    f, inputs = wrap(lambda x, w: (step(x, w), (x * 0).sqrt())), (random(3), random(3, seed=1))
    close(
        *[jacobian(lambda *xs: f(*xs)[0], (0, 1))(*inputs) for jacobian in (jax.jacfwd, jax.jacrev)]
    )


def test_forward_mode_sees_a_clipped_term_beside_a_linear_one():
    f = wrap(lambda x: habits.in_torch()["custom clip"].step(1, x) + x)
    close(jax.jacfwd(f)(1.0), np.float32(1.3))


def test_the_gradient_of_a_tangent_through_a_normalisation_layer():
    def slope(f):
        return jax.grad(lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1][0])(random(3))

    f = wrap(lambda x: torch.nn.functional.layer_norm(x, (3,)))
    close(slope(f), slope(lambda x: (x - x.mean()) / jnp.sqrt(x.var() + 1e-5)))


def test_every_second_order_agrees_around_no_grad():
    f = wrap(lambda x: habits.in_torch()["no_grad"].step(x, 1))
    for outer, inner in product([jax.jacfwd, jax.jacrev], repeat=2):
        close(outer(inner(f))(1.0), np.float32(2 * np.cos(1)))


def test_forward_mode_without_a_second_backward_pass_goes_element_by_element_up_to_a_limit():
    f = wrap(lambda x: habits.in_torch()["once differentiable"].step(x, 1))
    rows = random(2, 3)
    close(jax.vmap(lambda x: jax.jvp(f, (x,), (x,))[1])(rows), 3 * rows**3 + rows)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        jax.jvp(f, *[(jnp.ones(5000),)] * 2)


@pytest.mark.parametrize("name", ["clipping hook", "masking hook", "module hook", "custom clip"])
def test_a_second_order_that_would_differ_from_pytorchs_raises(name):
    f = wrap(lambda x: habits.in_torch()[name].step(x, x).sum())
    with pytest.raises(NotImplementedError, match="no second order"):
        jax.hessian(f)(random(3))


def test_pullbacks_that_were_made_together_may_be_used_apart():
    def program(f, rows):
        pulls = jax.vmap(lambda x: jax.vjp(f, x)[1])(rows)
        return jax.lax.map(lambda pull: pull(rows[0])[0], pulls).sum()

    if version("jax") < (0, 10):
        pytest.skip("an older pullback cannot leave its vmap")
    for transform in (lambda f: f, jax.grad):
        functions = [partial(program, f) for f in (wrap(torch.sin), jnp.sin)]
        close(*[jax.jit(transform(f))(random(3, 2)) for f in functions])


def test_a_sparse_gradient():
    f = wrap(lambda table, index: torch.nn.functional.embedding(index, table, sparse=True))
    gradient = jax.grad(lambda table: f(table, jnp.array([0, 0, 2])).sum())(jnp.ones((3, 1)))
    assert gradient.ravel().tolist() == [2, 0, 1]


@eager_and_jit
@pytest.mark.parametrize("way", ["method", "attribute", "keyword"])
def test_a_function_that_uses_autograd_itself(stage, way):
    def force(x):
        if way == "method":
            x.requires_grad_()
        elif way == "attribute" and not x.requires_grad:
            x.requires_grad = True
        elif way == "keyword":
            x = x + torch.zeros(2, requires_grad=True)
        return torch.autograd.grad((x**3).sum(), x, create_graph=True)[0]

    f, x = wrap(force), jnp.array([1.0, 2.0])
    for run in (f, f, lambda x: jax.vmap(f)(x[None])[0]):
        assert stage(run)(x).tolist() == [3, 12]
    assert stage(jax.grad(lambda x: f(x).sum()))(x).tolist() == [6, 12]


def test_any_other_function_runs_without_a_graph_where_none_is_wanted():
    layer, graphs = torch.nn.Linear(2, 2), []
    f = wrap(lambda x: graphs.append((y := layer(x)).grad_fn) or y)
    f(jnp.ones(2)), f(jnp.ones(2))
    assert graphs == [None, None]


@eager_and_jit
def test_a_module_through_functional_call(stage):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(4, 1))
    params = sw.convert(dict(model.named_parameters()), "jax", copy=True)
    apply, x = wrap(lambda p, x: torch.func.functional_call(model, p, (x,))), random(5, 3)

    got = stage(jax.grad(lambda p: jnp.square(apply(p, x)).sum()))(params)
    assert model[1].num_batches_tracked == 1
    assert all(parameter.grad is None for parameter in model.parameters())
    model(torch.tensor(np.asarray(x))).square().sum().backward()
    close(got, {name: parameter.grad.numpy() for name, parameter in model.named_parameters()})


def test_the_forward_pass_is_not_run_again_for_a_gradient():
    calls = []
    f = wrap(lambda x: calls.append(1) or x.sin(), out_like=lambda x: x)
    gradient = jax.grad(lambda x: jnp.square(f(f(x))).sum())
    for run in (gradient, jax.jit(gradient)):
        for _ in range(2):
            calls.clear()
            run(random(3)).block_until_ready()
            assert len(calls) == 2


def _twice(f):
    def run(x):
        y, pull = jax.vjp(f, x)
        return y, (pull(x)[0] + pull(x)[0]) / 2

    return run


def _through(transform):
    def build(f):
        def run(x):
            y, pull = jax.vjp(transform(f), x)
            return y, pull(x)[0]

        return run

    return build


def _squared_under_checkpoint(f):
    # The square needs the result in the backward pass, which is what checkpoint computes again.
    return jax.checkpoint(lambda x: jnp.square(f(x)) / 4)


@eager_and_jit
@pytest.mark.parametrize(
    ("build", "slope"),
    [
        (_through(lambda f: f), 1),
        (_twice, 1),
        (_through(lambda f: jax.vmap(f)), 1),
        (lambda f: jax.vmap(_through(lambda f: f)(f)), 1),
        (_through(lambda f: lambda x: jax.lax.map(f, x)), 1),
        (_through(_squared_under_checkpoint), 2),
        (lambda f: lambda x: jax.jvp(f, (x,), (x,)), 1),
    ],
    ids=["vjp", "twice", "of vmap", "in vmap", "scan", "checkpoint", "jvp"],
)
def test_dropout_has_one_mask_for_both_passes(stage, build, slope):
    run, ones = stage(build(wrap(dropout))), jnp.ones((3, 64))
    (y, gradient), (later, _) = np.asarray(run(ones)), np.asarray(run(ones))
    np.testing.assert_array_equal(gradient, slope * y)
    assert 0 < np.count_nonzero(y) < y.size and (y[0] != y[1]).any() and (y != later).any()


def test_each_step_of_a_loop_draws_anew_from_the_same_input():
    pytest.importorskip("jax.experimental.buffer_callback")
    f, ones = wrap(dropout), jnp.ones(64)
    assert len(np.unique(jax.lax.map(lambda _: f(ones), jnp.arange(3)), axis=0)) == 3


def test_a_steps_index_keeps_a_draw_inside_its_loop():
    f = wrap(lambda x, step: dropout(x))

    def total(x):
        masks = jax.lax.map(lambda step: f(x, step), jnp.arange(3))
        return masks.sum(), masks

    gradient, masks = jax.grad(total, has_aux=True)(jnp.ones(64))
    close(gradient, masks.sum(0))
    assert len(np.unique(masks, axis=0)) == 3


@eager_and_jit
def test_the_random_stream_is_that_of_torch_alone(stage):
    torch.manual_seed(1)
    expected = dropout(torch.ones(64)).numpy(), torch.rand(2)
    torch.manual_seed(1)
    _, gradient = stage(_twice(wrap(dropout)))(jnp.ones(64))
    close(gradient, expected[0])
    assert torch.equal(torch.rand(2), expected[1])


def test_randomness_from_any_generator_has_one_value_for_both_passes():
    generator = np.random.default_rng(0)
    f = wrap(lambda x: x * generator.random())
    for run in (_twice(f), jax.jit(_through(lambda f: lambda x: jax.lax.map(f, x))(f))):
        close(*run(jnp.ones(3)))


def test_a_closure_that_changes_before_the_backward_pass_raises():
    weight = torch.ones(3)
    _, pull = jax.vjp(wrap(lambda x: x * weight), jnp.ones(3))
    weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pull(jnp.ones(3))


@eager_and_jit
def test_in_place_operations_inside(stage):
    def fn(x, counts):
        counts += 1
        x *= 2
        return x * x * counts

    f, x, counts = wrap(fn), jnp.ones(1024), jnp.ones(1024, "int32")
    y, gradient = stage(lambda x, n: (f(x, n), jax.grad(lambda x: f(x, n).sum())(x)))(x, counts)
    assert [set(each.tolist()) for each in (x, counts, y, gradient)] == [{1}, {1}, {8}, {16}]


def test_gradients_kept_by_a_hook_stay_valid():
    kept = []

    def fn(x):
        y = x * 2
        y.register_hook(kept.append)
        return y

    f = wrap(fn, out_like=lambda x: x)
    run = jax.jit(jax.grad(lambda x: jnp.square(f(x)).sum()))
    for value in range(3):
        run(jnp.full(4096, float(value))).block_until_ready()
    assert [set(gradient.tolist()) for gradient in kept] == [{0}, {4}, {8}]


@eager_and_jit
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_the_callers_grad_mode_is_neither_heeded_nor_changed(stage, mode):
    with getattr(torch, mode)():
        gradient = stage(jax.grad(wrap(lambda x: x.sin())))(0.0)
        assert gradient == 1 and not torch.is_grad_enabled()
    assert torch.is_grad_enabled()


def test_second_order_through_a_once_differentiable_function_raises():
    class Cube(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x**3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return 3 * ctx.saved_tensors[0] ** 2 * gradient

    f = wrap(lambda x: Cube.apply(x) + x**2)
    assert jax.grad(f)(1.0) == 5 and jax.vmap(jax.grad(f))(jnp.ones(2)).tolist() == [5, 5]
    for derivative in (jax.grad, jax.jacrev):
        with pytest.raises(NotImplementedError, match="once_differentiable"):
            derivative(derivative(f))(1.0)


def test_shapes_may_depend_on_values_outside_jit():
    f, x = wrap(lambda x: x[x > 0]), jnp.array([1.0, -1.0, 2.0])
    close(jax.grad(lambda x: f(x).sum())(x), np.array([1, 0, 1], "float32"))
    with pytest.raises(Exception, match=r"returned float32\[2\].* has float32\[3\]"):
        jax.jit(f)(x).block_until_ready()


def test_out_like_serves_where_made_up_values_fail():
    matrix = jnp.eye(3) * 4
    with pytest.raises(
        sw.ConversionError, match=r"(?s)made-up values.*positive-definite.*out_like"
    ):
        jax.jit(wrap(lambda x: torch.linalg.cholesky(x - 1 + 1e-3 * x.T)))(matrix)
    f = wrap(torch.linalg.cholesky, out_like=jax.ShapeDtypeStruct((3, 3), "float32"))
    close(jax.jit(f)(matrix), np.eye(3, dtype="float32") * 2)


def test_out_like_may_narrow_a_result():
    f, x = wrap(lambda x: x.double() ** 2, out_like=lambda x: x), jnp.arange(3.0)
    gradient = jax.grad(lambda x: f(x).sum())
    for run in (
        gradient,
        jax.jit(gradient),
        jax.vmap(gradient),
        lambda x: jax.jvp(f, (x,), (x * 0 + 1,))[1],
    ):
        close(run(x), 2 * x)


def test_a_random_key_and_a_transpose_are_refused():
    with pytest.raises(sw.ConversionError, match="key_data"):
        jax.jit(wrap(lambda key: key))(jax.random.key(0))
    with pytest.raises(NotImplementedError, match="not known to be linear"):
        jax.linear_transpose(wrap(torch.sin), jnp.ones(2))(jnp.ones(2))


def test_the_host_serves_where_buffer_callback_is_missing(monkeypatch):
    monkeypatch.setattr("strideway._autograd.outer.jax_lowering.buffer_callback", None)
    y, gradient = jax.jit(_twice(wrap(dropout)))(jnp.ones(64))
    assert y.any() and (y == gradient).all()


def test_the_public_engine_serves_where_the_private_one_differs(monkeypatch):
    from strideway._autograd.inner import torch_backward

    assert torch_backward._engine() is torch_backward._directly
    monkeypatch.setattr(torch_backward, "_directly", None)
    public = torch_backward._engine.__wrapped__()
    monkeypatch.setattr(torch_backward, "_engine", lambda: public)
    assert public is torch_backward._publicly
    assert jax.grad(jax.grad(wrap(lambda x: x**3)))(2.0) == 12


def test_calls_that_run_side_by_side_keep_their_own_masks():
    f = wrap(dropout)

    @jax.jit
    def run(x):
        results, pull = jax.vjp(lambda a, b: (f(a), f(b)), x, x)
        return results, pull((x, x)), pull((2 * x, 2 * x))

    ones = jnp.ones(1 << 15)
    with ThreadPoolExecutor(3) as pool:
        for results, kept, replayed in pool.map(lambda _: np.asarray(run(ones)), range(6)):
            assert (results == kept).all() and (2 * results == replayed).all()
            assert (results[0] != results[1]).any()


def test_the_experimental_checkpoint_has_one_mask_too():
    if not hasattr(jax.config, "jax_remat3"):
        pytest.skip("this JAX has one kind of checkpoint")
    jax.config.update("jax_remat3", True)
    try:
        f = wrap(dropout)
        for each in (f, jax.jit(f), lambda x: jax.lax.map(f, x)):
            y, gradient = _through(_squared_under_checkpoint)(each)(jnp.ones((2, 64)))
            close(gradient, 2 * y)
    finally:
        jax.config.update("jax_remat3", False)


def test_shard_map():
    if not hasattr(jax, "shard_map"):
        pytest.skip("shard_map is experimental in this JAX")
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()), ("i",)), jax.sharding.PartitionSpec

    def gradient(f, **options):
        specs = {"in_specs": (spec("i"), spec()), "out_specs": spec("i")}
        mapped = jax.shard_map(f, mesh=mesh, **specs, **options)
        loss = jax.grad(lambda x, w: jnp.square(mapped(x, w)).sum(), (0, 1))
        return jax.jit(loss)(random(2 * mesh.size), random(2, seed=1))

    close(gradient(wrap(torch.mul), check_vma=False), gradient(jnp.multiply))
    with pytest.raises(NotImplementedError, match="check_vma=False"):
        gradient(wrap(torch.mul))


@pytest.mark.parametrize(
    ("inner", "platform", "devices", "lends"),
    [("torch", "cuda", 1, True), ("numpy", "cuda", 1, False), ("torch", "cpu", 2, False)],
)
def test_only_a_program_for_one_device_borrows_xlas_buffers(inner, platform, devices, lends):
    pytest.importorskip("jax.experimental.buffer_callback")
    from strideway._autograd.outer.jax_lowering import lends_buffers

    f = sw.wrap(lambda x: x, inner=inner, outer="jax")
    op = jax.make_jaxpr(f)(1.0).eqns[0].params["op"]
    devices = SimpleNamespace(num_devices=devices)
    assert lends_buffers(op, SimpleNamespace(platforms=[platform], axis_context=devices)) == lends


def test_wrapped_functions_nest():
    innermost = sw.wrap(jnp.sin, inner="jax", outer="torch")
    f = wrap(lambda x: innermost(x) * x)
    close(jax.jit(jax.grad(jax.grad(f)))(1.0), np.float32(2 * np.cos(1) - np.sin(1)))


def test_on_one_core_an_older_jax_refuses_to_nest_and_does_not_hang(monkeypatch):
    monkeypatch.setattr("strideway._autograd.outer.jax_lowering.buffer_callback", None)
    innermost = sw.wrap(jnp.sin, inner="jax", outer="torch")
    compiled = jax.jit(wrap(innermost)).lower(1.0).compile()
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)
    first = jax.devices()[:1]
    monkeypatch.setattr("jax.devices", lambda *_: first)
    with pytest.raises(Exception, match="would wait forever"):
        compiled(1.0).block_until_ready()
    with contextlib.suppress(Exception):
        jax.effects_barrier()  # which would raise that again at exit


def test_a_compiled_call_inside_one_that_runs_on_a_thread_of_xlas():
    if version("jax") < (0, 6):
        pytest.skip("an older JAX needs a free thread for each program")
    layer, ones = torch.nn.Identity(), jnp.ones((256, 256))
    innermost = jax.jit(wrap(layer))
    f = wrap(lambda x: x * innermost(np.float32(2)).item(), out_like=lambda x: x)
    assert jax.jit(jax.grad(lambda x: f(x).sum()))(ones @ ones @ ones)[0, 0] == 2
