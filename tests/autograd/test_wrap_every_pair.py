"""What holds for every pair of frameworks: arguments, results, dtypes and errors."""

import collections
import contextlib
import dataclasses
import gc
import inspect
import weakref

import habits
import numpy as np
import pytest
from callers import each_caller, each_pair

import strideway as sw

from support import (
    FRAMEWORKS,
    address,
    dtype_of,
    framework_of,
    in_child,
    jax,
    jnp,
    module,
    needs,
    torch,
    values,
)

EVERY = ("jax", "torch", "warp", "numpy")
X = np.array([1, 2, 4], "float32")
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: object
    label: str


def namespace(inner):
    return module("jax.numpy" if inner == "jax" else inner)


def same(got, expected):
    np.testing.assert_array_equal(values(got), expected)


@each_pair(*EVERY)
def test_trees_keywords_and_constants(caller, inner):
    def fn(tree, count, *, box, nothing=None):
        assert framework_of(tree["pair"].first) == framework_of(box.content[0]) == inner
        assert (count, box.label, nothing, tree["name"]) == (3, "b", None, "n")
        return {"z": Pair(box.content[0], None), "a": [tree["pair"].second, tree["pair"].first]}

    f = caller.wrap(fn, inner)

    def call(x, y):
        return f({"pair": Pair(x, 2 * x), "name": "n"}, 3, box=Box([y], "b"))

    result = caller.run(call)(X, -X)
    assert type(result["z"]) is Pair and result["z"].second is None
    assert {framework_of(x) for x in (result["z"].first, *result["a"])} == {caller.outer}
    same(result["z"].first, -X)
    same(result["a"][0], 2 * X)
    if inner != "numpy":
        gradient = caller.gradient(
            lambda x: (lambda r: r["a"][0] + r["z"].first)(call(x, x * x)).sum()
        )
        same(gradient(X), 2 + 2 * X)


@each_pair(*EVERY)
def test_vmap_over_no_rows(caller, inner):
    f = caller.wrap(lambda x: x, inner)
    assert tuple(caller.run(caller.vmap(f))(np.zeros((0, 3), "float32")).shape) == (0, 3)


@each_pair(*EVERY)
def test_integers_booleans_and_empty_tensors(caller, inner):
    f = caller.wrap(lambda *tensors: tensors, inner)
    arrays = X, np.array([3, -4], "int32"), np.array([True, False]), np.zeros((0, 2), "float32")
    for got, expected in zip(caller.run(f)(*arrays), arrays, strict=True):
        assert values(got).dtype == expected.dtype
        same(got, expected)
    if inner != "numpy":

        def loss(x, *rest):
            y, whole, flags, empty = f(x, *rest[:2], x[:0])
            return (y * whole[0] * flags[0]).sum() + empty.sum()

        same(caller.gradient(loss)(*arrays), [3, 3, 3])


@each_pair("jax", "torch")
def test_integer_results_beside_a_gradient(caller, inner):
    f = caller.wrap(lambda x, index: (x[index] ** 2, x.argmax(), x > 1), inner)

    def loss(x, index):
        picked, largest, large = f(x, index)
        return picked.sum() + x[largest] * large.sum()

    same(caller.gradient(loss)(X, np.array([1, 1], "int32")), [0, 8, 2])


@each_pair("jax", "torch")
def test_an_unused_result_adds_nothing_even_where_its_slope_is_infinite(caller, inner):
    xp = namespace(inner)
    f = caller.wrap(lambda x, unused: (x * 3, xp.sqrt(x - 1), xp.ones(2)), inner)
    same(caller.gradient(lambda x: f(x, x)[0].sum())(X), [3, 3, 3])
    same(caller.gradient(lambda x: f(x, x)[2].sum() + x.sum())(X), [1, 1, 1])


@each_pair("jax", "torch")
def test_a_second_order_by_another_input_that_is_clipped_raises(caller, inner):
    step = getattr(habits, f"in_{inner}")()["custom clip"].step
    f = caller.wrap(lambda x, w: (step(x, w) ** 2).sum(), inner)
    with pytest.raises(Exception, match="no second order"):
        caller.run(caller.jacrev(caller.jacrev(f), 1))(X, X)


@each_pair("jax", "torch", "numpy")
def test_bfloat16(caller, inner):
    f, x = caller.wrap(lambda x: x * x, inner), X.astype(dtype_of("bfloat16"))
    results = [(caller.run(f)(x), X * X)]
    if inner != "numpy":
        results.append((caller.gradient(lambda x: f(x).sum())(x), 2 * X))
        results.append((caller.run(caller.jacrev(f))(x), np.diag(2 * X)))
    for got, expected in results:
        assert values(got).dtype == x.dtype
        same(values(got).astype("float32"), expected)


@each_pair("jax", "torch")
def test_a_complex_gradient_follows_the_callers_convention(caller, inner):
    def fn(z):
        return z * z + (1 + 2j) * z.conj()

    f, z = caller.wrap(fn, inner), np.array([1 + 2j, 3 - 1j], "complex64")
    native, wrapped = (
        caller.gradient(lambda z, g=g: (g(z) * (2 - 1j)).real.sum()) for g in (fn, f)
    )
    np.testing.assert_allclose(values(wrapped(z)), values(native(z)), rtol=1e-6)


@each_pair(*EVERY)
@pytest.mark.parametrize("out_like", [None, X])
def test_an_exception_reaches_the_caller_with_its_message(caller, inner, out_like):
    def fn(x):
        raise KeyError("the solver diverged")

    with pytest.raises(
        Exception if caller.name == "jit" else KeyError, match="the solver diverged"
    ):
        caller.run(caller.wrap(fn, inner, out_like=out_like))(X)
    same(caller.run(caller.wrap(lambda x: x, inner))(X), X)


@each_pair(*EVERY)
def test_out_like_is_matched_by_path(caller, inner):
    def fn(x, y):
        return {"x": x, "y": y}

    f = caller.wrap(fn, inner, out_like=lambda x, y: {"y": y, "x": x})
    result = caller.run(f)(X, -X)
    same(result["x"], X)
    if inner != "numpy":
        same(caller.gradient(lambda x: f(x, 5 * x)["y"].sum())(X), [5, 5, 5])
    for like, complaint in [
        ({"x": X, "y": X[:2]}, r"float32\[3\] at 'y', where out_like has float32\[2\]"),
        ({"x": X, "y": X > 0}, r"float32\[3\] at 'y', where out_like has bool\[3\]"),
        ({"x": X}, "a tensor at 'y', where out_like has no leaf"),
        ((3,), "no leaf with a shape and a dtype"),
    ]:
        with pytest.raises(Exception, match=complaint):
            caller.run(caller.wrap(fn, inner, out_like=like))(X, X)


@each_pair(*EVERY)
def test_a_result_that_hides_tensors_is_refused(caller, inner):
    class Cache:
        def __init__(self, x):
            self.x = x

    with pytest.raises(sw.ConversionError, match=r"returned a .*Cache at '\[1\]'"):
        caller.run(caller.wrap(lambda x: (x, Cache(x)), inner))(X)


@each_pair("torch", "warp", "numpy")
def test_a_buffer_that_is_returned_on_every_call_is_copied(caller, inner):
    buffer = sw.zeros(3, to=inner)

    def fn(x):
        sw.convert(buffer, "numpy")[...] = sw.convert(x, "numpy")
        return buffer

    run = caller.run(caller.wrap(fn, inner))
    first, second = run(X), run(-X)
    same(first, X)
    same(second, -X)


@needs("jax")
@pytest.mark.parametrize("inner", ["torch", "warp", "numpy"])
def test_a_tensor_kept_past_a_callback_stays_valid(inner):
    module(inner)
    kept = []
    f = sw.wrap(lambda x: kept.append(x) or x, inner=inner, outer="jax", out_like=lambda x: x)
    run = jax.jit(lambda x: f(x + 1).sum())
    for value in range(3):
        run(jnp.full(1 << 16, float(value))).block_until_ready()
    assert [np.unique(values(x)).tolist() for x in kept] == [[1], [2], [3]]


@needs("torch")
@pytest.mark.parametrize("inner", ["jax", "warp"])
def test_an_input_changed_before_the_backward_pass_raises(inner):
    module(inner)
    x = torch.ones(3, requires_grad=True) * 2
    y = sw.wrap(lambda x: x, inner=inner, outer="torch")(x)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@needs("torch", "jax")
def test_a_numpy_argument_changed_before_the_backward_pass_has_no_effect():
    x, scale = torch.ones(3, requires_grad=True), sw.convert(X, "numpy", copy=True)
    y = sw.wrap(jnp.multiply, inner="jax", outer="torch")(x, scale)
    scale[:] = 0
    y.sum().backward()
    same(x.grad, X)


@each_caller
def test_no_argument_outlives_its_call(caller):
    inners = [inner for inner in FRAMEWORKS if inner != caller.outer]
    functions, gone = [caller.wrap(lambda box: box.content, inner) for inner in inners], []
    for f in functions:
        gone.append(weakref.ref(x := caller.tensor(X)))
        same(caller.stage(lambda x, f=f: f(Box(x, "b")))(x), X)
    del x
    gc.collect()
    assert not any(each() is not None for each in gone)


class TestNumPy:
    @each_caller
    def test_forward_and_under_vmap(self, caller):
        f, rows = caller.wrap(lambda x: (np.sort(x), x.sum()), "numpy"), np.stack([-X, X])
        ordered, totals = caller.run(caller.vmap(f))(rows)
        same(ordered, np.sort(rows))
        same(totals, [-7, 7])

    @each_caller
    def test_a_gradient_raises_unless_it_needs_none_from_numpy(self, caller):
        f = caller.wrap(lambda x: (x * 2, x.argmax().astype("int32")), "numpy")
        with pytest.raises(NotImplementedError, match=r"NumPy.*forward only"):
            caller.gradient(lambda x: (f(x)[0] + x).sum())(X)
        same(caller.gradient(lambda x: x[f(x)[1]])(X), [0, 0, 1])

    @each_caller
    def test_inputs_are_read_only_and_shared_outside_jit(self, caller):
        x, seen = caller.tensor(X), []
        caller.wrap(lambda x: seen.append(address(x)) or x, "numpy")(x)
        assert seen == [address(x)]
        with pytest.raises(ValueError, match="read-only"):
            caller.run(caller.wrap(lambda x: np.negative(x, out=x), "numpy"))(X)

    @needs("jax")
    def test_a_python_number_is_not_frozen_at_its_made_up_value(self):
        f = sw.wrap(lambda x: (x, float(x.sum())), inner="numpy", outer="jax")
        assert f(jnp.array(X))[1] == 7
        with pytest.raises(Exception, match=r"returned 7.0 at '\[1\]', where an earlier run has"):
            jax.block_until_ready(jax.jit(f)(X))

    @needs("jax")
    def test_64_bit_results_are_narrowed_with_a_check_and_a_warning(self):
        widen = sw.wrap(lambda x: x.astype("float64"), inner="numpy", outer="jax")
        large = sw.wrap(lambda x: x.astype("int64") << 40, inner="numpy", outer="jax")
        for stage in (lambda f: f, jax.jit):
            with pytest.warns(sw.PrecisionWarning):
                assert stage(widen)(jnp.array(X)).dtype == "float32"
            with pytest.raises(Exception, match="int32"):
                stage(large)(jnp.array([1])).block_until_ready()


@needs("jax")
@pytest.mark.parametrize("inner", ["torch", "numpy"])
def test_arrays_on_other_and_several_devices(inner):
    module(inner)
    devices, f = jax.devices(), sw.wrap(lambda x: x.cumsum(0), inner=inner, outer="jax")
    mesh = jax.sharding.Mesh(np.array(devices), ("i",))
    spread = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("i"))
    for run in (f, jax.jit(f)):
        assert run(jax.device_put(X, devices[-1])).devices() == {devices[-1]}
        same(run(jax.device_put(np.ones(4, "float32"), spread)), [1, 2, 3, 4])


@needs("jax")
@pytest.mark.parametrize("inner", ["torch", "warp", "numpy"])
def test_no_eager_transformation_compiles_on_every_call(inner, caplog):
    module(inner)
    f = sw.wrap(lambda x: x, inner=inner, outer="jax")
    total = lambda x: f(x).sum()  # noqa: E731
    runs = [jax.vmap(f), jax.vmap(jax.vmap(f)), jax.checkpoint(f)]
    if inner != "numpy":
        runs += [jax.vmap(jax.grad(total)), jax.grad(lambda x: jax.vmap(total)(x).sum())]
        runs += [jax.jacrev(f), jax.grad(jax.checkpoint(total))]
    if inner == "torch":
        runs += [jax.jacfwd(f), jax.hessian(total)]
    x = jnp.ones((2, 3))
    for run in runs:
        run(x)
        with jax.log_compiles():
            run(x)
        assert "Compiling" not in caplog.text


@needs("jax")
@pytest.mark.parametrize("inner", ["torch", "numpy"])
@pytest.mark.parametrize(
    "fn",
    [lambda x: x.sum().item(), lambda x: bool((x > 3).any()), lambda x: (x, int(x.argmax()))],
    ids=["float", "bool", "int beside a tensor"],
)
def test_a_plain_result_is_never_that_of_the_made_up_values(inner, fn):
    module(inner)
    f, x = sw.wrap(fn, inner=inner), jnp.array(X)
    last = lambda x: jax.tree_util.tree_leaves(f(x))[-1]  # noqa: E731
    assert last(x) == jax.tree_util.tree_leaves(fn(X))[-1]
    for run in (
        jax.jit(last),
        lambda x: jax.lax.map(last, x[None]),
        jax.jit(lambda x: jax.vmap(last)(x[None])),
    ):
        with pytest.raises(Exception, match=r"leave out \.item"):
            jax.block_until_ready(run(x))
    with contextlib.suppress(Exception):
        jax.effects_barrier()  # which would raise the last error again at exit


@needs("jax", "torch")
def test_a_constant_result_stays_a_python_value_under_a_trace():
    size, pair = sw.wrap(len, inner="numpy"), sw.wrap(lambda x: (x * x, len(x)), inner="torch")

    def loss(x):
        y, count = pair(x)
        return y.reshape(count, 1).sum()

    same(jax.jit(lambda x: x.reshape(size(x), 1))(X), X[:, None])
    for f in (loss, jax.checkpoint(loss), lambda x: jax.lax.map(loss, x[None]).sum()):
        same(jax.jit(jax.vmap(jax.grad(f)))(X[None]), 2 * X[None])


@each_pair("jax", "torch", "numpy")
def test_a_float_that_is_differentiated_warns(caller, inner):
    f = caller.wrap(lambda x: float(len(x) * (x[0].item() > -1)), inner)
    with pytest.warns(RuntimeWarning, match="no gradient flows"):
        caller.gradient(lambda x: x.sum() + f(x))(X)


@needs("jax", "torch")
def test_int32_labels_under_jit_get_their_own_fix():
    f = sw.wrap(torch.nn.functional.cross_entropy, inner="torch")
    with pytest.raises(sw.ConversionError, match=r"\.long\(\)"):
        jax.jit(f)(jnp.ones((2, 3)), jnp.array([0, 1]))


@needs("jax")
def test_rows_of_different_shapes_are_refused():
    f = sw.wrap(lambda x: x[x > 0], inner="numpy", outer="jax")
    with pytest.raises(sw.ConversionError, match="different shapes or dtypes for different rows"):
        jax.vmap(f)(jnp.array([[1.0, 1.0], [1.0, -1.0]]))


@each_caller
def test_as_a_decorator_and_on_a_method(caller):
    class Scaler:
        factor = 2

        @sw.wrap(inner=np, outer=module(caller.outer))
        def scale(self, x, *, offset=0):
            """Scales."""
            return x * self.factor + offset

    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Scales.")
    assert str(inspect.signature(Scaler().scale)) == "(x, *, offset=0)"
    same(caller.run(Scaler().scale)(X), 2 * X)


@each_caller
def test_bad_arguments(caller):
    for fn, options, complaint in [
        (abs, {"inner": "numpi"}, 'did you mean "numpy"'),
        (abs, {"inner": caller.outer}, "there is no bridge"),
        (abs, {"inner": X}, "must be a framework's name or module"),
        (abs, {"outer": "numpy"}, "only PyTorch and JAX can call"),
        (3, {}, "cannot be called"),
    ]:
        with pytest.raises(sw.ConversionError, match=complaint):
            sw.wrap(fn, **{"inner": "numpy", "outer": caller.outer, **options})
    cycle = []
    cycle.append(cycle)
    with pytest.raises(sw.ConversionError, match="contains itself"):
        caller.wrap(len, "numpy")(cycle)


@pytest.mark.slow
def test_importing_the_package_loads_no_bridge():
    loaded = "print([name for name in sys.modules if '_autograd' in name or name == 'numpy'])"
    done = in_child(loaded, prelude="import strideway\n")
    assert done.stdout.strip() == "['strideway._autograd']"


class TestWatch:
    @staticmethod
    def listed(run):
        with sw.watch() as copies:
            run()
        sizes = collections.Counter()
        for each in copies._largest_first():
            sizes[each.reasons[0].code] += each.nbytes
        return sizes

    @pytest.mark.parametrize(
        ("inner", "outer"),
        [
            ("jax", "torch"),
            ("jax", "warp"),
            ("numpy", "jax"),
            ("numpy", "torch"),
            ("torch", "warp"),
        ],
    )
    def test_a_result_that_is_the_callers_alone_is_not_copied(self, inner, outer):
        module(inner), module(outer)
        f, x = sw.wrap(lambda x: x + 1, inner=inner), sw.zeros(4096, to=outer)
        with sw.aligned():
            assert not self.listed(lambda: same(f(x), np.ones(4096)))

    @needs("torch", "jax")
    def test_but_a_write_to_one_reaches_no_jax_array(self):
        weight = jnp.ones(4096)
        f = sw.wrap(lambda x, given: (weight, given), inner="jax", outer="torch")
        for result in f(torch.ones(1), weight):
            result += 1
        same(weight, np.ones(4096))

    @needs("torch", "jax")
    def test_the_inputs_of_torch_are_listed_with_every_row(self):
        f, rows = sw.wrap(torch.sin, inner="torch", outer="jax"), jnp.ones((5, 16))
        assert self.listed(lambda: f(rows))["wrap-input"] == rows.nbytes
        assert self.listed(lambda: jax.vmap(f)(rows))["wrap-input"] == rows.nbytes

    @needs("torch", "jax")
    def test_a_strict_watch_lists_the_clones_and_does_not_raise(self):
        pytest.importorskip("jax.experimental.buffer_callback")
        x = jnp.ones(16)
        run = jax.jit(sw.wrap(torch.sin, inner="torch", outer="jax", out_like=x))
        with sw.watch(strict=True) as copies:
            run(x).block_until_ready()
        assert copies.copied_bytes == 2 * x.nbytes
        assert "wrap-input" in str(copies) and "wrap-callback" in str(copies)

    @needs("torch", "warp")
    def test_the_buffers_of_a_warp_function(self):
        import warp_kernels

        wp, x = module("warp"), torch.ones(16, requires_grad=True)
        buffer = wp.zeros(16, dtype=float)
        square = lambda x: wp.launch(warp_kernels.multiply, 16, [x, x, buffer]) or buffer  # noqa: E731
        assert self.listed(lambda: sw.wrap(square, inner="warp")(x))["wrap-saved"] == 64

    @needs("torch", "jax")
    def test_a_numpy_array_that_jax_closes_over(self):
        table = np.ones(16, "float32")
        f = sw.wrap(lambda x: x * table, inner="jax", outer="torch")
        assert self.listed(lambda: f(torch.ones(16)))["wrap-constant"] == 64

    @each_caller
    def test_stacked_rows(self, caller):
        run = caller.run(caller.vmap(caller.wrap(np.sin, "numpy")))
        assert self.listed(lambda: run(np.stack([X, X])))["wrap-stacked"] == 24
