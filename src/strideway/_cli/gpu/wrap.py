"""The checks of `sw.wrap`. Each takes the outer framework, then the inner one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import strideway as sw

from .frameworks import GpuFramework
from .races import SIZE
from .timings import _compared
from .values import Wrong, _expect

ROWS, WIDTH = 16_384, 1_024  # of the layer that is timed
_TURNS = 3  # of a race. The first compiles, which waits for the GPU.


def is_bridged(outer: GpuFramework, inner: GpuFramework) -> bool:
    return outer.name in ("jax", "torch") and inner.name in ("jax", "torch", "warp")


def is_under_jit(outer: GpuFramework, inner: GpuFramework) -> bool:
    return outer.name == "jax" and is_bridged(outer, inner)


def is_torch_under_jit(outer: GpuFramework, inner: GpuFramework) -> bool:
    return (outer.name, inner.name) == ("jax", "torch")


def _product_in(inner: GpuFramework) -> Callable[[Any, Any], Any]:
    if inner.name != "warp":
        return lambda a, b: a * b
    wp = inner.library

    def multiply(a: Any, b: Any, out: Any):  # type: ignore[no-untyped-def]
        i = wp.tid()
        out[i] = a[i] * b[i]

    multiply.__annotations__ = dict.fromkeys(("a", "b", "out"), wp.array(dtype=float))
    kernel = wp.kernel(multiply)

    def product(a: Any, b: Any) -> Any:
        wp.launch(kernel, len(a), [a, b, out := wp.empty_like(a)])
        return out

    return product


def _filled(value: float) -> Any:
    return np.full(SIZE, value, "float32")


def gradient_stays_on_the_gpu(outer: GpuFramework, inner: GpuFramework) -> None:
    product, x, devices = _product_in(inner), outer.full(SIZE, 3), set()

    @sw.wrap(inner=inner.name, out_like=x)
    def square(x: Any) -> Any:
        if inner.is_mutable:  # a JAX function is only traced
            devices.add(x.__dlpack_device__())
        return product(x, x)

    if outer.name == "jax":
        gradient = outer.library.grad(lambda x: square(x).sum())
        _expect(outer, gradient(x), _filled(6), "outside jit")
        _expect(outer, outer.library.jit(gradient)(x), _filled(6), "under jit")
    else:
        square(x.requires_grad_()).sum().backward()
        _expect(outer, x.grad, _filled(6), "the gradient")
    if elsewhere := devices - {x.__dlpack_device__()}:
        raise Wrong(f"the function got its tensors on the DLPack device {elsewhere.pop()}")


def wrapped_call_waits_for_xla(outer: GpuFramework, inner: GpuFramework) -> None:
    multiply = sw.wrap(_product_in(inner), inner=inner.name)
    compiled = outer.library.jit(lambda x: multiply(x + 1, x))
    for value in range(1, _TURNS + 1):
        outer.delay()
        result = compiled(outer.full(SIZE, value))
        _expect(outer, result, _filled((value + 1) * value), "behind XLA's work")


def xla_waits_for_wrapped_call(outer: GpuFramework, inner: GpuFramework) -> None:
    product = _product_in(inner)
    inner.delay()  # the first one allocates and waits

    @sw.wrap(inner=inner.name, out_like=lambda x: x)
    def slow_square(x: Any) -> Any:
        inner.delay()
        return product(x, x)

    compiled = outer.library.jit(lambda x: slow_square(x + 1) - 1)
    for value in range(1, _TURNS + 1):
        result = compiled(outer.full(SIZE, value))
        _expect(outer, result, _filled((value + 1) ** 2 - 1), "behind the function's work")


def wrapped_call_sees_new_weights(outer: GpuFramework, inner: GpuFramework) -> None:
    product, weight, ones = _product_in(inner), inner.full(SIZE, 0), outer.full(SIZE, 1)
    compiled = outer.library.jit(sw.wrap(lambda x: product(x, weight), inner=inner.name))
    for value in range(1, _TURNS + 1):
        inner.delay()
        inner.fill(weight, value)
        _expect(outer, compiled(ones), _filled(value), "behind an update of the weights")


def dropout_has_one_mask(outer: GpuFramework, inner: GpuFramework) -> None:
    jax, dropout = outer.library, sw.wrap(inner.library.nn.Dropout(), inner="torch")

    @jax.jit  # type: ignore[untyped-decorator]
    def both_passes(x: Any) -> Any:
        y, pull = jax.vjp(jax.checkpoint(dropout), x)
        return y, pull(x)[0]

    (y, gradient), (later, _) = (both_passes(outer.full(SIZE, 1)) for _ in range(2))
    _expect(outer, gradient, outer.get(y), "the gradient")
    if np.array_equal(outer.get(y), outer.get(later)):
        raise Wrong("two calls drew the same mask")


def gradient_of_a_layer(outer: GpuFramework, inner: GpuFramework) -> str:
    jax, torch = outer.library, inner.library
    rows = np.random.default_rng(0).standard_normal((ROWS, WIDTH), "float32")
    values = rows[:WIDTH] / 32, rows
    ours, theirs = [outer.array(x) for x in values], [inner.array(x) for x in values]

    def layer(weight: Any, x: Any) -> Any:
        return torch.tanh(x @ weight)

    wrapped = sw.wrap(layer, inner="torch")
    gradient = jax.jit(jax.grad(lambda *inputs: (wrapped(*inputs) ** 2).sum()))

    def alone() -> None:
        torch.autograd.grad((layer(theirs[0].requires_grad_(), theirs[1]) ** 2).sum(), theirs[0])
        inner.finish()

    what = f"{ROWS:,} rows in jit(grad), against PyTorch alone"
    return _compared(what, lambda: gradient(*ours).block_until_ready(), alone, 3)
