"""JAX as the caller: one primitive, whose derivatives and batches are that primitive again.

Outside `jit` it runs the function directly, with no callback and no need to know shapes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from ..._core import convert
from ..._errors import PrecisionWarning, refusal
from .. import clones
from ..arguments import begin
from ..calls import GraphCache, Inner, Op
from ..errors import unsupported
from ..specs import Spec, spec_of
from ..steps import Batch, Derivative, Record, derivatives, replaced
from ..structure import TENSOR
from . import jax_callbacks, jax_checkpoint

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
    # Waiting here means that no inner framework's lock is held while another callback is due.
    x.block_until_ready()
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


def _run(*inputs: Any, op: Op) -> list[Any]:
    sources = [_concrete(x) for x in inputs]
    results = op.call.inner.run(op, sources)
    device = _device_for(sources)
    if op.call.expected or derivatives(op.steps):
        pairs = zip(results, _avals(*sources, op=op), strict=True)
        arrays = [_fitted(x, aval, device) for x, aval in pairs]
    else:
        arrays = [convert(x, "jax", device=device) for x in results]
    if op.cache and isinstance(op.steps[-1], Record):
        # No backward pass can come without the replay state, but JAX's caches may hold the op.
        op.cache.clear_after(arrays[-1])
    return arrays


def _fitted(result: Any, aval: Any, device: Any) -> Any:
    array = convert(result, "jax", dtype=aval.dtype, device=device)
    return array if array.shape == aval.shape else array.reshape(aval.shape)


def _avals(*inputs: Any, op: Op) -> list[Any]:
    if op.call.expected or derivatives(op.steps):
        specs = op.specs(inputs)
    else:
        with jax.ensure_compile_time_eval():  # the function may use JAX too
            specs = op.specs(inputs)
        _warn_of_narrowing(op.call.inner.name, specs)
    return [jax.core.ShapedArray(shape, _canonical(dtype)) for shape, dtype in specs]


def _must_run(op: Op) -> bool:
    """A traced call has given its caller the plain values of the run on made-up inputs. Only a
    real run can show that they are constants, so it must not be dropped as unused."""
    return not derivatives(op.steps) and op.call.has_plain_results


def _abstract_eval(*inputs: Any, op: Op) -> tuple[list[Any], Any]:
    avals = _avals(*inputs, op=op)
    return avals, _callback_effects() if _must_run(op) else frozenset()


@cache
def _callback_effects() -> Any:
    """Those of `jax.debug.callback`, which every transformation allows."""
    return jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects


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


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, op: Op) -> tuple[Any, Any]:
    wrt = tuple([i for i in _inexact(primals) if type(tangents[i]) is not ad.Zero])
    # A derivative carries the record of the first run among its inputs already.
    checked = not derivatives(op.steps)
    cache, replay_state = None, []
    if checked and op.call.inner.replay_state:
        cache = GraphCache()
        record = Record(wrt, may_draw=jax_checkpoint.can_force_saving())
        *results, last = primitive.bind(*primals, op=op.then(record, cache))
        replay_state = [last]
    else:
        results = primitive.bind(*primals, op=Op(op.call, op.steps))

    if wrt and checked and op.call.result is not TENSOR:
        op.call.warn_of_floats()
    of, answers = _inexact(results), [_zero_tangent(x) for x in results]
    if wrt and of:
        first = [_constant(results[index]) for index in of] if checked else []
        derivative = op.then(Derivative(True, len(primals), wrt, of, checked), cache)
        seeds = [tangents[index] for index in wrt]
        found = primitive.bind(*primals, *seeds, *first, *replay_state, op=derivative)
        answers = replaced(answers, of, found)
    return results, answers


def _constant(x: Any) -> Any:
    return jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x


def _transpose(cotangents: Sequence[Any], *inputs: Any, op: Op) -> list[Any]:
    step = op.steps[-1] if op.steps else None
    if not isinstance(step, Derivative) or not step.is_forward:
        raise _not_linear(op)
    primals, tangents, record = step.split(inputs)
    if any(map(ad.is_undefined_primal, primals + record)):
        raise _not_linear(op)

    answers = [None] * len(inputs)
    asked = [place for place, x in enumerate(tangents) if ad.is_undefined_primal(x)]
    used = [place for place, x in enumerate(cotangents) if type(x) is not ad.Zero]
    if not asked or not used:
        return answers
    wrt, of = tuple([step.wrt[i] for i in asked]), tuple([step.of[i] for i in used])
    if step.checked:
        record = [record[place] for place in used] + record[len(step.of) :]
    reverse = Op(op.call, op.steps[:-1]).then(
        step._replace(is_forward=False, wrt=wrt, of=of), op.cache
    )
    found = primitive.bind(*primals, *[cotangents[place] for place in used], *record, op=reverse)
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


def _lower(context: Any, *operands: Any, op: Op) -> Any:
    op.call.inner.check(op.steps)
    callback = jax_callbacks.callback_for(op, context.avals_out, context.module_context)
    if _must_run(op):
        callback = jax_callbacks.kept_alive(op, callback, context.avals_out)
    return mlir.lower_fun(callback, multiple_results=True)(context, *operands)


primitive.def_impl(_run)
primitive.def_effectful_abstract_eval(_abstract_eval)
ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
batching.primitive_batchers[primitive] = _batch
jax_checkpoint.force_saving(primitive)
mlir.register_lowering(primitive, _lower)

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
