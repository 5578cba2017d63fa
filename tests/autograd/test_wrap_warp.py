"""Warp inside PyTorch and inside JAX."""

import functools
import types
import weakref

import numpy as np
import pytest
from callers import each_caller

import strideway as sw

from support import address, jax, jnp, needs, torch, values, wp, x64

pytestmark = [needs("warp"), pytest.mark.filterwarnings("error::RuntimeWarning")]


@functools.cache
def _kernels():
    import warp_kernels

    return warp_kernels


def product(a, b, out=None):
    """Like many a first attempt, it makes its result without requires_grad."""
    out = wp.zeros(a.shape, dtype=a.dtype) if out is None else out
    wp.launch(_kernels().multiply, dim=a.shape, inputs=[a, b], outputs=[out])
    return out


X = np.array([1, 2, 3, 4], "float32")


def close(got, expected):
    np.testing.assert_allclose(values(got), expected, rtol=1e-5)


def springs(points: "wp.array(dtype=wp.vec3d)", stiffness, links):
    energy = wp.zeros(1, dtype=wp.float64)
    wp.launch(_kernels().spring_energy, len(links), inputs=[points, stiffness, links, energy])
    return energy


def spring_inputs():
    points = np.random.default_rng(0).standard_normal((3, 3))
    return points, np.array(1.5), np.array([[0, 1], [1, 2]], "int32")


@needs("torch")
def test_gradcheck():
    points, stiffness, links = map(torch.tensor, spring_inputs())
    f = sw.wrap(springs, inner="warp", outer="torch")
    assert torch.autograd.gradcheck(f, (points.requires_grad_(), stiffness.requires_grad_(), links))


@needs("jax")
def test_check_grads():
    from jax.test_util import check_grads

    points, stiffness, links = spring_inputs()
    with x64():
        like = jax.ShapeDtypeStruct((), "float64")
        for options in ({}, {"out_like": like}):
            f = functools.partial(
                sw.wrap(springs, inner="warp", outer="jax", **options), links=links
            )
            assert f(points, stiffness).shape == (() if options else (1,))
            for run in (f, jax.jit(f)):
                check_grads(run, (points, stiffness), order=1, modes=["rev"])


@each_caller
def test_the_gradient_is_counted_once_on_every_call(caller):
    f = caller.wrap(lambda x: product(product(x, x), x), "warp")
    gradient = caller.gradient(lambda x: f(x).sum())
    for scale in (1, 2, 1):
        close(gradient(X * scale), 3 * (X * scale) ** 2)


@each_caller
@pytest.mark.parametrize("requires_grad", [False, True])
def test_buffers_that_are_used_on_every_call(caller, requires_grad):
    middle, out = (wp.zeros(4, dtype=float, requires_grad=requires_grad) for _ in range(2))
    f = caller.wrap(lambda x: product(product(x, x, middle), x, out), "warp")
    close(caller.run(lambda x: f(x) - f(2 * x))(X), -7 * X**3)
    gradient = caller.gradient(lambda x: (f(x) + f(2 * x)).sum())
    for _ in range(2):
        close(gradient(X), 27 * X**2)
    assert (middle.grad is not None) == requires_grad and type(wp.array.grad) is property


def _through_a_copy(x):
    copy = wp.zeros(4, dtype=float)
    wp.copy(copy, x)
    return product(copy, x)


def _through_rows(x):
    rows = wp.zeros((2, 4), dtype=float)
    product(x, x, rows[1])
    return rows.flatten()[4:]


def _through_an_address(x):
    return product(wp.array(ptr=x.ptr, dtype=float, shape=4), x)


def _through_a_struct(x):
    pair, out = _kernels().Pair(), wp.zeros(4, dtype=float)
    pair.a, pair.b = x, wp.clone(x)
    wp.launch(_kernels().multiply_pair, 4, inputs=[pair, out])
    return out


def _through_native_code(x):
    wp.launch(_kernels().square_by_native_code, 4, [x, out := wp.zeros(4, dtype=float)])
    return out


@each_caller
@pytest.mark.parametrize(
    "square",
    [_through_a_copy, _through_rows, _through_an_address, _through_a_struct, _through_native_code],
)
def test_every_array_passes_the_gradient_on(caller, square):
    f = caller.wrap(square, "warp")
    close(caller.gradient(lambda x: f(x).sum())(X), 2 * X)


@each_caller
def test_arguments_and_results_that_share_memory(caller):
    def fn(a, b):
        y = product(a, b)
        return y, y, a, product(y, b)

    f = caller.wrap(fn, "warp")
    close(caller.gradient(lambda x: sum(f(x, x)).sum())(X), 4 * X + 1 + 3 * X**2)


@each_caller
def test_vmap_and_a_jacobian(caller):
    f, rows = caller.wrap(product, "warp"), np.stack([X, 2 * X])
    close(caller.run(caller.vmap(f, (0, None)))(rows, X), rows * X)
    close(caller.gradient(lambda x: caller.vmap(f, (0, None))(x[None] * 2, x).sum())(X), 4 * X)
    close(caller.run(caller.jacrev(lambda x: f(x, x)))(X), np.diag(2 * X))


@each_caller
def test_second_order_and_forward_mode_raise(caller):
    f = caller.wrap(lambda x: product(x, x), "warp")
    with pytest.raises(NotImplementedError, match=r"Warp.*second order"):
        caller.run(caller.jacrev(caller.jacrev(f)))(X)
    with pytest.raises(NotImplementedError, match=r"Warp.*forward mode"):
        caller.run(caller.jacfwd(f))(X)


def _by_a_command(x, out=None):
    out = wp.zeros_like(x) if out is None else out
    wp.launch(_kernels().multiply, 4, [x, x, out], record_cmd=True).launch()
    return out


def _by_a_command_into_a_buffer(x):
    return _by_a_command(x, _buffer())


_buffer = functools.cache(lambda: wp.zeros(4, dtype=float))


def _by_numpy(x):
    return wp.array(x.numpy() ** 2)


def _into_a_numpy_view(x):
    out = wp.zeros(4, dtype=float)
    out.numpy()[:] = x.numpy()
    return out


def _by_utils(x):
    wp.utils.array_scan(x, out := wp.zeros_like(x))
    return out


@each_caller
def test_a_result_made_off_the_tape_raises(caller):
    f = caller.wrap(lambda x: (wp.array(x.numpy() ** 2), product(x, x), wp.zeros_like(x)), "warp")
    close(caller.gradient(lambda x: sum(f(x)[1:]).sum())(X), 2 * X)
    with pytest.raises(Exception, match="made by nothing on Warp's tape"):
        caller.gradient(lambda x: f(x)[0].sum())(X)


@each_caller
@pytest.mark.parametrize(
    "step", [_by_a_command, _by_a_command_into_a_buffer, _by_numpy, _into_a_numpy_view, _by_utils]
)
def test_a_step_that_the_tape_does_not_see_raises(caller, step):
    f = caller.wrap(lambda x: product(step(x), x), "warp")
    with pytest.raises(Exception, match="made by nothing on Warp's tape"):
        caller.gradient(lambda x: f(x).sum())(X)


@each_caller
def test_constants_are_not_taken_for_such_steps(caller):
    outside = wp.array(X)

    def fn(x):
        y = product(product(x, wp.array(X)), wp.full(4, 2.0))
        assert y.numpy().shape == (4,)
        return product(y, outside)

    close(caller.gradient(lambda x: caller.wrap(fn, "warp")(x).sum())(X), 2 * X**2)


@each_caller
def test_a_broadcast_result_raises(caller):
    f = caller.wrap(lambda x: wp.array(ptr=x.ptr, dtype=float, shape=3, strides=(0,)), "warp")
    with pytest.raises(Exception, match="broadcast by its strides"):
        caller.gradient(lambda x: f(x).sum())(X)


def _in_place(x):
    y = wp.clone(x)
    return product(y, y, y)


def _by_an_augmented_assignment(x):
    y = wp.clone(x)
    wp.launch(_kernels().scale, dim=y.shape, inputs=[y, x])
    return y


def _between_two_buffers(x):
    a = wp.clone(x)
    return product(product(a, a), x, a)


def _in_part(x):
    a = wp.clone(x)
    y = product(a, a)
    wp.launch(_kernels().multiply, 1, [x, x, a])
    return y


def _in_part_by_a_copy(x):
    y = product(a := wp.clone(x), a)
    wp.copy(a, y, dest_offset=3, count=1)
    return y


def _by_zeroing(x):
    y = product(a := wp.clone(x), a)
    a.zero_()
    return y


def _inside_a_function(x):
    y = product(a := wp.clone(x), a)
    wp.launch(_kernels().copy_by_function, 4, [x, a])
    return y


def _trajectory(x, steps=(0, 1)):
    states = wp.zeros((3, 4), dtype=float)
    wp.copy(states, x)
    for step in steps:
        wp.launch(_kernels().square_next_row, 4, [states, step])
    return states


def _in_a_row_that_was_read(x):
    return _trajectory(x, (0, 1, 0))


def _flat_trajectory(x):
    states = wp.zeros(12, dtype=float)
    wp.copy(states, x)
    for step in range(2):
        wp.launch(_kernels().square_next_part, 4, [states, step, 4])
    return states


@each_caller
@pytest.mark.parametrize("fn", [_trajectory, _flat_trajectory])
def test_filling_the_next_row_of_a_trajectory_is_no_overwrite(caller, fn):
    f = caller.wrap(fn, "warp")
    close(caller.gradient(lambda x: f(x).sum())(X), 1 + 2 * X + 4 * X**3)


def _by_a_copy(x):
    a = wp.clone(x)
    wp.copy(a, product(a, a))
    return a


@each_caller
@pytest.mark.parametrize(
    "fn",
    [
        _in_place,
        _by_an_augmented_assignment,
        _between_two_buffers,
        _by_a_copy,
        _in_part,
        _in_part_by_a_copy,
        _by_zeroing,
        _inside_a_function,
        _in_a_row_that_was_read,
    ],
)
def test_overwriting_what_the_tape_needs_warns(caller, fn):
    f = caller.wrap(fn, "warp")
    with pytest.warns(RuntimeWarning, match=r"may be wrong: .* after it was read"):
        caller.gradient(lambda x: f(x).sum())(X)


@each_caller
def test_writing_to_an_input_raises(caller):
    f = caller.wrap(lambda x: product(x, x, x), "warp")
    with pytest.raises(Exception, match="wrote to an input"):
        caller.gradient(lambda x: f(x).sum())(X)


@needs("torch")
def test_a_write_to_torchs_memory_does_not_go_unseen_by_other_gradients():
    x = torch.tensor(X, requires_grad=True)
    earlier = x.sin().sum()
    with pytest.raises(sw.ConversionError, match="wrote to an input"):
        sw.wrap(lambda x: product(x, x, x), inner="warp", outer="torch")(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


@needs("jax")
def test_a_write_cannot_reach_a_jax_array():
    f, x = sw.wrap(lambda x: product(x, x, x), inner="warp", outer="jax"), jnp.array(X)
    for run in (f, jax.jit(f)):
        close(run(x), X**2)
        close(x, X)


@needs("torch")
def test_torchs_memory_is_shared_both_ways_where_no_gradient_is_wanted():
    seen = []

    def fn(x):
        y = product(x, x)
        seen.extend([x.ptr, y.ptr])
        return y

    x = torch.tensor(X)
    y = sw.wrap(fn, inner="warp", outer="torch")(x)
    assert seen == [address(x), address(y)]


@needs("torch")
def test_a_closure_that_changes_before_the_backward_pass_has_no_effect():
    weight, x = wp.array(X), torch.ones(4, requires_grad=True)
    y = sw.wrap(lambda x: product(x, weight), inner="warp", outer="torch")(x)
    weight.fill_(7.0)
    y.sum().backward()
    close(x.grad, X)
    close(weight, [7] * 4)


@each_caller
def test_the_function_runs_once_and_may_keep_its_state(caller):
    state = types.SimpleNamespace(runs=0, buffer=None)

    def fn(x):
        state.runs += 1
        if state.buffer is None:  # made by the first call, and written by the second
            state.buffer = wp.zeros_like(x)
        return product(product(x, x, state.buffer), x)

    f = caller.wrap(fn, "warp", out_like=X)
    close(caller.gradient(lambda x: (f(x) + f(2 * x)).sum())(X), 27 * X**2)
    close(state.buffer, 4 * X**2)
    assert state.runs == 2


@needs("jax")
def test_inside_scan_and_checkpoint():
    f = sw.wrap(product, inner="warp", outer="jax")

    def loss(x):
        return jax.lax.scan(jax.checkpoint(lambda y, _: (f(y, x), None)), x, None, 3)[0].sum()

    close(jax.grad(loss)(jnp.array(X)), 4 * X**3)
    close(jax.jit(jax.vmap(jax.grad(loss)))(X[None]), 4 * X[None] ** 3)


@needs("torch")
def test_the_tape_is_freed_with_what_pytorch_saved():
    from torch.utils.checkpoint import checkpoint

    arrays, x = weakref.WeakSet(), torch.tensor(X, requires_grad=True)
    f = sw.wrap(lambda x: arrays.add(x) or product(x, x), inner="warp", outer="torch")
    y = f(x).sum()
    y.backward(retain_graph=True)
    assert len(arrays) == 1
    y.backward()
    y = checkpoint(f, x, use_reentrant=False).sum()
    assert not arrays
    y.backward()
    close(x.grad, 6 * X)


@pytest.mark.slow
@needs("torch")
def test_in_a_compiled_graph_and_for_each_row():
    f, x = sw.wrap(lambda x: product(x, x), inner="warp", out_like=X), torch.tensor(X)
    close(torch.vmap(torch.func.grad(lambda x: f(x).sum()))(x.expand(2, 4)), [2 * X] * 2)
    compiled = torch.compile(lambda x: f(x * 2).sum(), backend="aot_eager", fullgraph=True)
    (compiled(x.requires_grad_()) + compiled(x * 2)).backward()
    close(x.grad, 40 * X)


@each_caller
def test_a_grid_that_a_later_call_builds_anew(caller):
    grid = wp.HashGrid(8, 8, 8)

    def crowding(points: wp.array(dtype=wp.vec3)):
        grid.build(points, 1.0)
        wp.launch(_kernels().crowd, 2, [grid.id, points, total := wp.zeros(1, dtype=float)])
        return total

    f, near = caller.wrap(crowding, "warp"), np.array([[0, 0, 0], [0.5, 0, 0]], "float32")
    gradient = caller.gradient(lambda x: (f(x) + f(x * 7 + 1)).sum())
    close(gradient(near)[:, 0], [-2, 2])


def test_the_kernel_that_adds_gradients_on_a_gpu():
    from strideway._autograd.inner.warp_tape import add_by_kernel

    total = wp.ones((2, 4), dtype=float)
    add_by_kernel(total[:, ::2], X.reshape(2, 2))
    close(total, [[2, 1, 3, 1], [4, 1, 5, 1]])


@needs("torch")
def test_an_annotation_changes_the_width_but_not_the_kind():
    points, stiffness, links = map(torch.tensor, spring_inputs())
    f = sw.wrap(springs, inner="warp", outer="torch")
    narrow = points.float().requires_grad_()
    f(narrow, stiffness, links).backward()
    f(points.requires_grad_(), stiffness, links).backward()
    torch.testing.assert_close(narrow.grad, points.grad.float())
    with pytest.raises(sw.ConversionError, match=r"takes an array of vec3d, but got int64\[3, 3\]"):
        f(points.long(), stiffness, links)


@needs("jax")
def test_no_kernel_runs_on_made_up_values():
    buffers = [wp.array(X) for _ in range(3)]

    def fn(x):
        buffers[0].assign(x)
        buffers[1].fill_(5.0)
        return product(x, x, buffers[2])

    jax.eval_shape(sw.wrap(fn, inner="warp", outer="jax"), X)
    close(np.stack([each.numpy() for each in buffers]), [X] * 3)
    close(product(wp.array(X), wp.array(X)), X**2)


@needs("jax")
@pytest.mark.parametrize("is_new", [True, False])
def test_native_code_reads_only_zeros_from_a_kernel_that_was_skipped(is_new):
    seven, buffer, seen = wp.full(1, 7, dtype=int), wp.full(300, 1 << 30, dtype=int), []

    def meshed(points: wp.array(dtype=wp.vec3)):
        wp.full(300, 1 << 30, dtype=int)  # leaves large numbers in freed memory
        indices, never_written = (
            wp.empty(300, dtype=int) if is_new else buffer,
            wp.empty_like(buffer),
        )
        wp.launch(_kernels().count_up, 300, [seven, indices])
        seen.append((indices.numpy().max(), never_written.numpy().any(), seven.numpy()[0]))
        assert seen[-1][0] < 300  # or the mesh would crash
        wp.Mesh(points, indices)
        wp.Bvh(*[wp.zeros_like(points) if not seen[-1][0] else points] * 2)
        return wp.clone(points)

    f, points = (
        sw.wrap(meshed, inner="warp", outer="jax"),
        np.random.default_rng(0).random((300, 3), "f"),
    )
    jax.eval_shape(f, points)
    assert seen == [(0, False, 7)] and (buffer.numpy() == 1 << 30).all()
    close(jax.jit(f)(points), points)


@needs("jax")
def test_without_its_patches_the_bridge_refuses(monkeypatch):
    from strideway._autograd.inner import warp

    f = sw.wrap(wp.clone, inner="warp", outer="jax")
    close(jax.jit(f)(X), X)
    monkeypatch.setattr(wp.array, "grad", wp.array.grad.getter(lambda array: array._grad))
    warp._check_patches.cache_clear()
    with pytest.raises(NotImplementedError, match="cannot attach gradients"):
        jax.grad(lambda x: f(x).sum())(X)


@needs("jax")
def test_a_call_on_the_result_of_a_program_that_was_queued():
    f, ones = sw.wrap(lambda x: wp.clone(x), inner="warp"), jnp.ones((300, 300))
    compiled = jax.jit(lambda x: f(x[0, :4]))
    for _ in range(2):
        close(f(compiled(ones @ ones @ ones)), [300**2] * 4)
