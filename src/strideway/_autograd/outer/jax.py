"""JAX as the caller: one primitive, whose derivatives and batches are that primitive again.

Outside `jit` it runs the function directly, with no callback and no need to know shapes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from ..._core import convert
from ..._errors import PrecisionWarning, refusal
from .. import clones, graphs
from ..arguments import begin
from ..calls import Inner, Op
from ..closure import Closure
from ..errors import unsupported
from ..specs import Spec, spec_of
from ..steps import Batch, Derivative, Indices, Record, derivatives, replaced
from ..templates import TENSOR
from . import jax_lowering
from .jax_programs import turn

try:
    from jax.extend.core import Primitive
except ImportError:  # as in 0.4.23
    from jax.core import Primitive

_aval_of = getattr(jax, "typeof", None) or jax.core.get_aval
_canonical = jax.dtypes.canonicalize_dtype

primitive = Primitive("strideway")
primitive.multiple_results = True


def _concrete(x: Any) -> Any:
    if not isinstance(x, jax.Array):
        return jnp.asarray(x)
    if len(x.sharding.device_set) == 1:
        return x
    clones.record(clones.CALLBACK, x.nbytes)
    return jax.device_get(x)


def _device_for(sources: Sequence[Any]) -> Any:
    """Results go where the inputs are, and are uncommitted if those are, on the host."""
    for x in sources:
        if isinstance(x, jax.Array):
            (device,) = x.sharding.device_set
            if device.platform != "cpu" or getattr(x, "_committed", True):
                return device
    return None


def _turn(op: Op) -> Any:
    return turn.lock if op.call.inner.keeps_graphs else nullcontext()


def _run(*inputs: Any, op: Op) -> list[Any]:
    sources = [_concrete(x) for x in inputs]
    kept: list[graphs.Graph] = []
    with _turn(op):
        results = op.call.inner.run(op, sources, kept)
    device = _device_for(sources)
    if op.call.expected or derivatives(op.steps):
        pairs = zip(results, _avals(*sources, op=op), strict=True)
        arrays = [_fitted(x, aval, device) for x, aval in pairs]
    else:
        arrays = [convert(x, "jax", device=device, writable=False) for x in results]
    for token in filter(graphs.may_be_tokens, arrays) if kept else ():
        graphs.tie(list(kept), token)
    return arrays


def _fitted(result: Any, aval: Any, device: Any) -> Any:
    array = convert(result, "jax", dtype=aval.dtype, device=device, writable=False)
    return array if array.shape == aval.shape else array.reshape(aval.shape)


def _avals(*inputs: Any, op: Op) -> list[Any]:
    if op.call.expected or derivatives(op.steps):
        specs = op.specs(inputs)
    else:
        op.call.may_have_state = not Closure(op.call).is_closed
        op.call.may_be_on_gpu = op.call.inner.runs_on_gpu and jax_lowering.is_default_gpu()
        with _turn(op), jax.ensure_compile_time_eval():  # the function may use JAX too
            specs = op.specs(inputs)
        _warn_of_narrowing(op.call.inner.name, specs)
    return [jax.core.ShapedArray(shape, _canonical(dtype)) for shape, dtype in specs]


def _abstract_eval(*inputs: Any, op: Op) -> tuple[list[Any], Any]:
    return _avals(*inputs, op=op), jax_lowering.effects_of(op)


def _warn_of_narrowing(name: str, specs: list[Spec]) -> None:
    for spec in specs:
        if spec.is_differentiable and _canonical(spec.dtype) != spec.dtype:
            message = (
                f"{name} returns {spec}, which is narrowed because jax_enable_x64 is off."
                "\n  fix: turn it on, or name the narrower dtype in out_like"
            )
            warnings.warn(message, PrecisionWarning, stacklevel=2)


def _zero_tangent(x: Any) -> Any:
    aval = _aval_of(x)
    is_inexact = jnp.issubdtype(aval.dtype, jnp.inexact)
    return ad.Zero(
        jax.core.ShapedArray(aval.shape, aval.dtype if is_inexact else jax.dtypes.float0)
    )


def _inexact(arrays: Sequence[Any]) -> tuple[int, ...]:
    return tuple(
        [i for i, x in enumerate(arrays) if jnp.issubdtype(_aval_of(x).dtype, jnp.inexact)]
    )


Push = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], list[Any]]


def _linearize(op: Op, primals: Sequence[Any], wrt: Indices) -> tuple[Any, list[Any], Push]:
    """The results, a token if the graph is kept, and a map from primals, tangents and token to the
    results' tangents."""
    record, token = None, []
    if wrt and op.call.inner.keeps_graphs:
        record = Record(wrt)
        *results, last = primitive.bind(*primals, op=op.then(record))
        record.specs, token = [spec_of(_aval_of(x)) for x in results], [last]
    else:
        results = primitive.bind(*primals, op=op)
    of, zeros = _inexact(results), [_zero_tangent(x) for x in results]

    def push(primals: Sequence[Any], tangents: Sequence[Any], token: Sequence[Any]) -> list[Any]:
        varied = tuple([index for index in wrt if type(tangents[index]) is not ad.Zero])
        if varied and not derivatives(op.steps) and op.call.result is not TENSOR:
            op.call.warn_of_floats()
        if not (varied and of):
            return zeros
        derivative = op.then(Derivative(True, len(primals), varied, of, record))
        seeds = [tangents[index] for index in varied]
        return replaced(zeros, of, primitive.bind(*primals, *seeds, *token, op=derivative))

    return results, token, push


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, op: Op) -> tuple[Any, Any]:
    wrt = tuple([i for i in _inexact(primals) if type(tangents[i]) is not ad.Zero])
    results, token, push = _linearize(op, primals, wrt)
    return results, push(primals, tangents, token)


def _remat(trace: Any, *primals: Any, op: Op) -> tuple[Any, ...]:
    """The results, and what gives them in the backward pass without a second run."""
    results, token, push = _linearize(op, primals, _inexact(primals))

    def jvp(inputs: Any, tangents: Any) -> tuple[Any, Any]:
        found = push(inputs[0], tangents[0], inputs[2])
        return inputs[1], [ad.instantiate_zeros(x) for x in found]

    saved = jax.custom_jvp(lambda primals, results, token: results)
    saved.defjvp(jvp)
    if not isinstance(trace, remat.RematTrace):  # as in 0.10, which finds the residuals itself
        return results, lambda *primals: saved(primals, results, token)
    return results, (results, token), lambda residuals, *primals: saved(primals, *residuals)


def _transpose(cotangents: Sequence[Any], *inputs: Any, op: Op) -> list[Any]:
    step = op.steps[-1] if op.steps else None
    if not isinstance(step, Derivative) or not step.is_forward:
        raise _not_linear(op)
    primals, tangents, token = step.split(inputs)
    if any(map(ad.is_undefined_primal, primals + token)):
        raise _not_linear(op)

    answers = [None] * len(inputs)
    asked = [place for place, x in enumerate(tangents) if ad.is_undefined_primal(x)]
    used = [place for place, x in enumerate(cotangents) if type(x) is not ad.Zero]
    if not asked or not used:
        return answers
    wrt, of = tuple([step.wrt[i] for i in asked]), tuple([step.of[i] for i in used])
    reverse = Op(op.call, (*op.steps[:-1], step._replace(is_forward=False, wrt=wrt, of=of)))
    found = primitive.bind(*primals, *[cotangents[place] for place in used], *token, op=reverse)
    return replaced(answers, tuple([step.arity + place for place in asked]), found)


def _not_linear(op: Op) -> Exception:
    message = (
        f"JAX asked for the transpose of {op.call.inner.name}, which is not known to be linear"
    )
    return unsupported(message, "use jax.vjp instead of jax.linear_transpose")


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, op: Op) -> tuple[Any, Any]:
    pairs = zip(inputs, axes, strict=True)
    moved = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in pairs]
    places = tuple([place for place, axis in enumerate(axes) if axis is not None])
    step = Batch(tuple([axis is not None for axis in axes]), moved[places[0]].shape[0])
    if step.size:
        results = primitive.bind(*moved, op=op.then(step))
    else:
        results = [jnp.zeros(x.shape, x.dtype) for x in _avals(*moved, op=op.then(step))]
    return results, [0] * len(results)


primitive.def_impl(_run)
primitive.def_effectful_abstract_eval(_abstract_eval)
ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
batching.primitive_batchers[primitive] = _batch
try:  # each call is lowered where it stands, so that it can tell whether that is in a loop
    mlir.register_lowering(primitive, jax_lowering.lower, cacheable=False)
except TypeError:  # as in 0.6, which has no such cache
    mlir.register_lowering(primitive, jax_lowering.lower)

# Unlike the usual checkpoint, that of `jax_remat3` repeats a call even if it has an effect.
with suppress(ImportError, AttributeError):
    from jax._src.interpreters import remat

    remat.rules[primitive] = _remat

# A cache in JAX keeps the last 2,048 ops, and so their constant arguments, unless told not to.
with suppress(ImportError, AttributeError):
    from jax._src.util import weakref_cache_key_types

    weakref_cache_key_types.add(Op)


def _check_input(inner: Inner, x: Any) -> None:
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        message = f"{inner.title} cannot take a JAX random key"
        raise refusal("dtype", message, "x = jax.random.key_data(x)")
    spec_of(x)  # refuses a dtype that cannot cross
    if isinstance(x, jax.core.Tracer):
        # The results would pass for replicated, and their gradients be summed over the devices.
        manual = getattr(x.aval, "manual_axis_type", None)
        if manual.varying if manual else getattr(x.aval, "vma", None):
            message = f"shard_map cannot tell how the results of {inner.name} vary among devices"
            raise unsupported(message, "jax.shard_map(..., check_vma=False)")


def bridge(inner: Inner) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        call, arrays = begin(inner, jax.Array, args, kwargs)
        for x in arrays:
            _check_input(inner, x)
        return call.rebuild(primitive.bind(*arrays, op=Op(call)))

    return wrapped
