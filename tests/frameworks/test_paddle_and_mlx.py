import gc

import numpy as np
import pytest

import strideway as sw

from support import assert_refused, codes, frozen, ramp
from support.adapters import ADAPTERS, address, values


@pytest.fixture
def paddle():
    return pytest.importorskip("paddle")


@pytest.fixture
def mx():
    return pytest.importorskip("mlx.core")


def test_paddle_shares_forward_strides_only(paddle):
    x = ramp(4, 6)
    assert address(sw.convert(x.T[1:, ::2], paddle)) == address(x[:, 1:])
    assert codes(sw.explain(x[::-1], paddle)) == ["negative-strides"]
    assert codes(sw.explain(frozen(ramp(2)), paddle)) == ["read-only"]
    assert codes(sw.explain(ramp(2, dtype="complex128", offset=8), paddle)) == ["alignment"]
    assert sw.convert(paddle.to_tensor(x)[::-1], "torch").tolist() == x[::-1].tolist()


def test_paddles_uint16_is_not_its_bfloat16(paddle):
    assert sw.convert(sw.convert(np.uint16([3]), paddle), "numpy").dtype == "uint16"
    assert sw.convert(ramp(1), "numpy", dtype=paddle.bfloat16).dtype.name == "bfloat16"
    assert sw.convert(ramp(1), paddle, device=paddle.CPUPlace()).dtype == paddle.float32


def test_paddles_gradients_and_sparse_and_lazy_tensors(paddle):
    layer = paddle.nn.Linear(2, 2)
    assert address(sw.convert(layer.state_dict(), "numpy")["weight"]) == layer.weight.data_ptr()
    assert_refused(inside := layer(paddle.ones([2])), "numpy", "autograd", "detach")
    with paddle.no_grad():
        assert np.array_equal(sw.convert(inside, "numpy"), inside.numpy())
    assert_refused(paddle.eye(2).to_sparse_coo(2), "numpy", "not-dense", "to_dense")
    assert sw.convert(paddle.eye(2), "numpy").tolist() == [[1, 0], [0, 1]]
    with paddle.LazyGuard():
        lazy = paddle.nn.Linear(2, 2).weight
    assert_refused(lazy, "numpy", "no-storage", "initialise")


def test_a_paddle_parameter_may_be_replaced_under_a_result(paddle):
    layer = paddle.nn.Linear(256, 256)
    before, shared = layer.weight.numpy(), sw.convert(layer.weight, "numpy")
    layer.to(dtype="float64")
    gc.collect()
    noise = [paddle.zeros([256, 256]) for _ in range(8)]
    assert np.array_equal(shared, before) and noise


def test_mlx_is_given_one_copy_whatever_else_is_needed(mx):
    x = ramp(64, 64, dtype="float64", offset=8)[::-1, ::2]
    x[0, 0] = 1e300
    with sw.watch() as watched:
        result = sw.convert(x, mx)
    assert result.dtype == mx.float64 and np.array_equal(values(result), x)
    assert codes(sw.explain(x, mx)) == ["target-copies"] and watched.copied_bytes == x.nbytes
    assert_refused(ramp(2, dtype="complex128"), mx, "dtype", 'dtype="complex64"')
    assert [sw.convert(np.float32(n), mx).item() for n in (1, 2)] == [1, 2] and mx.zeros(()) == 0


@pytest.mark.parametrize(
    "to", [name for name in ("numpy", "torch", "warp", "paddle") if name in ADAPTERS]
)
def test_an_mlx_slice_is_read_at_its_offset(mx, to):
    x = mx.array(ramp(6))[1:]
    result = sw.convert(x, to, writable=False)
    assert values(result).tolist() == [2, 3, 4, 5, 6] and address(result) == address(x)


def test_an_mlx_update_leaves_a_result_alone(mx):
    x = mx.arange(1000, dtype=mx.float32) + 1  # lazy
    result = sw.convert(x, "numpy")
    x += 1
    x[0] = 5
    mx.eval(x, *[mx.zeros(1000) + n for n in range(8)])
    assert np.array_equal(result, ramp(1000)) and not result.flags.writeable


def test_mlx_tracers_are_refused(mx):
    def traced(x):
        assert_refused(x, "numpy", "tracer", "compile or vmap")
        return x

    mx.compile(traced)(mx.ones(2)), mx.vmap(traced)(mx.ones((2, 2)))


def test_paddles_autograd_learns_of_a_fill(paddle):
    weight, x = paddle.ones([2]), paddle.ones([2])
    x.stop_gradient = False
    loss = (weight * x).sum()
    sw.copy_into(weight, ramp(2))
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
