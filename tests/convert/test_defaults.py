"""With no options, no write shows in a tensor that is meant not to change."""

import pickle

import numpy as np
import pytest

import strideway as sw

from support import address, codes, each, frozen, in_child, jax, jnp, needs, ramp, torch, values

ROUTES = {
    "alone": sw.convert,
    "in a tree": lambda x, to, **options: sw.convert({"a": [x]}, to, **options)["a"][0],
    "by a view": lambda x, to, **options: sw.convert(sw.view(x), to, **options),
    "by a memoryview": lambda x, to, **options: sw.convert(memoryview(x), to, **options),
}


@needs("jax")
@each("target", "torch", "warp")
@pytest.mark.parametrize("route", ROUTES)
def test_a_write_to_the_result_spares_a_jax_source(route, target):
    source = jnp.arange(1.0, 17.0)
    ROUTES[route](source, target).zero_()
    assert source.sum() == 136
    assert address(ROUTES[route](source, target, writable=False)) == address(source)


@needs("jax", "torch")
def test_the_copy_of_an_immutable_source_is_explained_and_watched():
    source = jnp.ones(4)
    plan = sw.explain(source, "torch")
    assert codes(plan) == ["immutable"] and "writable=False" in plan.reasons[0].fix
    with sw.watch() as copies:
        sw.convert([source], "torch")
    assert copies.copied_bytes == 16
    assert address(sw.convert(source, "torch", copy=False)) == address(source)


@needs("jax", "torch")
def test_only_the_same_jax_array_gives_one_writable_result():
    array = jnp.zeros(4)
    same_buffer = jax.device_put(array)
    first, again, other = sw.convert([array, array, same_buffer], "torch")
    assert first is again and (same_buffer is array or other is not first)


@needs("jax")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "view",
    [np.asarray, lambda x: x[16:], lambda x: frozen(x.view()), np.lib.stride_tricks.as_strided],
)
def test_numpys_own_memory_is_copied_into_jax_whatever_its_address(route, view):
    buffers = [np.zeros(64 + 4 * k, "float32") for k in range(64)]
    assert any(address(each) % 64 == 0 for each in buffers)
    results = [ROUTES[route](view(each), "jax") for each in buffers]
    for buffer in buffers:
        buffer += 1
    assert not any(values(each).any() for each in results)
    assert {tuple(codes(sw.explain(view(each), "jax"))) for each in buffers} == {("alignment",)}


@needs("jax")
@pytest.mark.parametrize("protocol", [4, 5])
def test_so_is_an_array_that_was_unpickled(protocol):
    arrays = [pickle.loads(pickle.dumps(np.ones(1000 + k, "f"), protocol)) for k in range(64)]
    assert {sw.explain(each, "jax").action for each in arrays} == {"copy"}


@needs("jax")
def test_memory_that_was_aligned_on_purpose_is_shared_with_jax():
    with sw.aligned():
        inside = np.ones(100, "float32")
    for x in sw.empty(8), sw.zeros(8)[:4], inside, sw.convert(np.ones(3, "f"), "numpy", copy=True):
        assert address(sw.convert(x, "jax")) == address(x)
    lucky = next(x for x in [np.ones(4 * k, "f") for k in range(1, 99)] if address(x) % 64 == 0)
    for asked in {"writable": False}, {"copy": False}:
        assert address(sw.convert(lucky, "jax", **asked)) == address(lucky)


@needs("jax", "torch")
def test_an_unpickled_view_of_a_jax_array_is_no_way_to_write_to_it():
    source, buffers = jnp.ones(64), []
    stored = pickle.dumps(sw.view(source), 5, buffer_callback=buffers.append)
    sw.convert(pickle.loads(stored, buffers=buffers), "torch").zero_()
    assert source.all()


@needs("jax")
@each("owner", "numpy", "torch")
@pytest.mark.parametrize("write", [sw.copy_into, lambda out, rows: sw.stack(list(rows), out=out)])
def test_our_own_write_waits_for_what_jax_has_queued(owner, write):
    slow_zero = jax.jit(lambda a: jnp.tanh(a @ a @ a).min() - 1)
    total, large = jax.jit(lambda x, zero: x.mean() + zero), jnp.ones((500, 500))
    batch, means = sw.zeros((4, 1 << 14), to=owner), []
    for step in range(4):
        write(batch, np.full(batch.shape, step, "float32"))
        means.append(total(sw.convert(batch, "jax"), slow_zero(large)))
    assert [float(each) for each in means] == [0, 1, 2, 3]


@needs("jax")
@pytest.mark.in_child
def test_a_write_inside_a_jax_callback_does_not_wait_for_itself():
    in_child(
        """
        import jax, jax.numpy as jnp
        buffer = sw.zeros(64)
        borrowed = sw.convert(buffer, "jax")
        def callback(x):
            time.sleep(0.1)
            return sw.copy_into(buffer, np.ones(64))[0]
        like = jax.ShapeDtypeStruct((), "float32")
        step = jax.jit(lambda a: jax.pure_callback(callback, like, (a @ a).sum()))
        assert step(jnp.ones((600, 600))) == 1
        """,
        timeout=60,
    )


@needs("torch")
@pytest.mark.in_child
def test_a_result_outlives_whatever_moves_a_torch_storage():
    in_child("""
        import multiprocessing.reduction, torch, torch.multiprocessing
        def sent(t):
            multiprocessing.reduction.ForkingPickler.dumps(t)
        def cloned_lazily(t):
            clone = t._lazy_clone()
            t += 1
        moves = [lambda t: t.resize_(1 << 24), lambda t: t.untyped_storage().resize_(0)]
        if hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
            moves += [cloned_lazily, torch.Tensor.share_memory_, sent]
        shares = [sw.view, lambda t: sw.convert([t[1:]], "numpy")[0]]
        for move in moves:
            for share in shares:
                source = torch.ones(1 << 20)
                result = share(source)
                try:
                    move(source)
                except RuntimeError:
                    assert move in moves[:3]
                del source
                reuse = [torch.zeros(1 << 20) for _ in range(3)]
                assert np.asarray(result).all()
    """)


@needs("torch")
def test_a_torch_storage_is_as_it_was_once_its_results_are_gone():
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this PyTorch can only be told never to resize it")
    source = torch.from_numpy(ramp(8)).clone()
    start, result = source.data_ptr(), sw.convert(source, "numpy")
    source += 1
    assert result[0] == 2 and source.data_ptr() == start
    del result
    assert source.resize_(1000)[:8].tolist() == source._lazy_clone()[:8].tolist() == [*range(2, 10)]
    assert address(sw.convert(source, "numpy")) == source.data_ptr()


@needs("torch")
def test_a_dropped_result_does_not_undo_pytorchs_own_guard():
    source = torch.ones(8)
    result, own = sw.convert(source, "numpy"), source.numpy()
    del result
    assert not source.untyped_storage().resizable() and own.all()
