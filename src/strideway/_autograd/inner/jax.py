"""JAX, inside PyTorch.

The function is traced once for each signature, and every derivative is compiled from that trace.
One that cannot be traced runs operation by operation, and is checked to repeat itself.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_leaves, tree_structure

from ..._core import convert
from .. import clones
from ..calls import Call, Expected, Inner, Op
from ..errors import NeedsLoop, not_repeatable
from ..jax_thread_pool import is_occupied, refuse_deadlock, run_compiled
from ..specs import Spec, spec_of
from ..steps import Batch, Derivative, Steps, derivatives, replaced
from ..structure import NATIVE, Branch, Structure, flatten, is_stable
from ..tolerance import differs

_call = getattr(operator, "call", lambda function, *arguments: function(*arguments))  # as in 3.10

_SIGNATURES = 256  # kept for each function, not counting shapes
_SMALL = 4096  # bytes, so few that a copy by JAX would not matter
_TAKEN_AS_THEY_ARE = frozenset(map(np.dtype, ("float32", "bfloat16", "float16", "int32", "bool")))
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

# From the native arrays and the inputs to {structure: results}. A dict's key passes through every
# transformation, and is cached with each compiled shape.
Flat = Callable[..., dict[Structure | None, list[Any]]]


def _conjugated(arrays: Sequence[Any]) -> list[Any]:
    """PyTorch's cotangents are the conjugates of JAX's."""
    return [x.conj() if jnp.iscomplexobj(x) else x for x in arrays]


def _check_repeated(name: str, same_kernels: bool, results: list[Any], first: list[Any]) -> None:
    for new, old in zip(results, first, strict=True):
        spec = spec_of(old)
        if spec_of(new) != spec:
            raise not_repeatable(name)
        if old.size and differs(jnp, new, old, spec.dtype, same_kernels=same_kernels):
            raise not_repeatable(name)


def _derivative(check: Any, function: Flat, step: Derivative, native: Any, *inputs: Any) -> Any:
    primals, seeds, first = step.split(inputs)

    def chosen(*varied: Any) -> list[Any]:
        (results,) = function(native, *replaced(primals, step.wrt, varied)).values()
        return [jnp.asarray(results[index]) for index in step.of]

    varied = [primals[index] for index in step.wrt]
    if step.is_forward:
        results, derivatives = jax.jvp(chosen, varied, seeds)
    else:
        results, pull = jax.vjp(chosen, *varied)
    if step.checked and check:
        check(results, first)
    return {None: derivatives if step.is_forward else _conjugated(pull(_conjugated(seeds)))}


def _batched(function: Flat, step: Batch, must_broadcast: Callable[[], bool] | None) -> Flat:
    """`jax.vmap` sums the gradient of an input that all rows share before a custom backward pass
    sees it. If that pass is not linear, as when it clips, each row needs the input to itself."""

    def batched(native: Any, *inputs: Any) -> Any:
        arguments, axes = list(inputs), [0 if mapped else None for mapped in step.mapped]
        for index, x in enumerate(inputs if must_broadcast and must_broadcast() else ()):
            if axes[index] is None and jnp.issubdtype(x.dtype, jnp.inexact):
                arguments[index], axes[index] = jnp.broadcast_to(x, (step.size, *x.shape)), 0
        try:
            return jax.vmap(function, (None, *axes), axis_size=step.size)(native, *arguments)
        except _NEEDS_VALUES:
            if axes.count(0) == sum(step.mapped):
                raise
        # It branches on a shared input, whose value the broadcast has hidden.
        rows = [function(native, *step.row(inputs, index)) for index in range(step.size)]
        return jax.tree_util.tree_map(lambda *column: jnp.stack(column), *rows)

    return batched


def _transformed(
    function: Flat, steps: Steps, has_custom_vjp: Callable[[], bool], name: str | None = None
) -> Flat:
    """Given the function's `name`, its derivatives check that it repeats itself."""
    is_batched = any(isinstance(step, Batch) for step in steps)
    check = name and partial(_check_repeated, name, not is_batched)
    for index, step in enumerate(steps):
        if isinstance(step, Batch):
            is_differentiated = bool(derivatives(steps[index:]))
            function = _batched(function, step, has_custom_vjp if is_differentiated else None)
        else:
            assert isinstance(step, Derivative)
            function = partial(_derivative, check, function, step)
    return function


def _uses_custom_vjp(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        if "custom_vjp" in equation.primitive.name:
            return True
        parameters = tree_leaves(list(equation.params.values()))
        if any(_uses_custom_vjp(each) for each in parameters if hasattr(each, "eqns")):
            return True
    return False


def _own_constant(x: Any) -> Any:
    """A trace refers to the NumPy arrays that it closes over, and each compilation reads them."""
    if isinstance(x, jax.Array):
        return x
    copy = np.array(x)
    clones.record(clones.CONSTANT, copy.nbytes)
    return copy


class _Mutable(Exception):
    """A trace would go stale when an argument changes, and a cache would keep that one alive."""


class _Stateful(Exception):
    """The function changes an object that it is given, and a trace would change only a copy."""


def _state_of(objects: list[Any]) -> tuple[Structure, list[Any]]:
    arrays: list[Any] = []

    def take(x: Any) -> Any:
        if not isinstance(x, jax.Array):
            return None
        arrays.append(x)
        return NATIVE

    return flatten(objects, take), arrays


def _invoke_on_copies(call: Call, inputs: Sequence[Any]) -> list[Any]:
    copies: list[Any] = []
    function = call.bind(inputs, copies)
    structure, arrays = _state_of(copies)
    returned = function()
    structure_after, arrays_after = _state_of(copies)
    if structure != structure_after or any(map(operator.is_not, arrays, arrays_after)):
        raise _Stateful
    return call.accept(returned)


class _Program:
    """The function for one set of constant arguments, compiled for whatever steps are asked."""

    def __init__(self, inner: Inner, arguments: Structure, expected: Expected | None) -> None:
        # A model's other leaves, such as its activation functions, count by their identity.
        assert isinstance(arguments, Branch)
        if not all(map(is_stable, arguments.children[:2])):
            raise _Mutable

        def flat(native: Any, *inputs: Any) -> Any:
            call = Call(inner, arguments, native, expected)
            results = _invoke_on_copies(call, inputs)
            return {call.result: results}

        def traced(*arguments: Any) -> Any:
            closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*arguments)
            self._has_custom_vjp |= _uses_custom_vjp(closed.jaxpr)
            constants, inputs = map(_own_constant, closed.consts), tree_leaves(arguments)
            results = jax.core.eval_jaxpr(closed.jaxpr, list(constants), *inputs)
            return tree_structure(shapes).unflatten(results)

        flat.__name__ = traced.__name__ = inner.name  # for JAX's messages and profiles
        self._has_custom_vjp = False
        self._plain = jax.jit(traced)
        self._compiled: dict[Steps, Flat] = {(): self._plain}
        self.can_trace = True

    def compiled(self, steps: Steps) -> Flat:
        function = self._compiled.get(steps)
        if function is None:
            transformed = _transformed(self._plain, steps, lambda: self._has_custom_vjp)
            function = self._compiled[steps] = jax.jit(transformed)
        return function


@cache
def _is_on_host() -> bool:
    return bool(jax.default_backend() == "cpu")


class Jax(Inner):
    title = "JAX"
    tensor_types = (jax.Array,)
    result_types = (jax.Array, np.ndarray, np.generic)
    vectorises = True
    traces = True

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        super().__init__(fn, outer, out_like)
        self._program = lru_cache(maxsize=_SIGNATURES)(partial(_Program, self))

    def run(self, op: Op, sources: Sequence[Any], *, in_callback: bool = False) -> list[Any]:
        call, inputs = op.call, [self._operand(x) for x in sources]
        launch = partial(run_compiled, self.name) if is_occupied() else _call
        if call.traced:
            answer = launch(call.traced.compiled(op.steps), call.native, *inputs)
        elif not (answer := self._trace(op, launch, inputs)):
            return [convert(x, "strideway", copy=True) for x in self._run_eagerly(op, sources)]
        ((structure, results),) = answer.items()
        call.result = call.result or structure
        return results  # type: ignore[no-any-return]

    def infer(self, call: Call, inputs: list[Spec]) -> list[Spec]:
        shapes = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
            for shape, dtype in inputs
        ]
        answer = self._trace(Op(call), jax.eval_shape, shapes)
        if not answer:
            return super().infer(call, inputs)
        ((call.result, results),) = answer.items()
        return [spec_of(each) for each in results]

    def _operand(self, tensor: Any) -> Any:
        """A compiled function takes a small NumPy view in less time than an array takes to make."""
        if self.outer == "torch" and tensor.is_cpu and tensor.nbytes <= _SMALL and _is_on_host():
            view = convert(tensor, "numpy")
            if view.dtype in _TAKEN_AS_THEY_ARE:
                return view
        return convert(tensor, "jax")

    def _trace(self, op: Op, launch: Callable[..., Any], inputs: list[Any]) -> Any:
        """What `launch` makes of the compiled function, or None if the function needs values."""
        try:
            program = self._program(op.call.arguments, op.call.expected)
        except _Mutable:
            return None
        if not program.can_trace:
            return None
        try:
            answer = launch(program.compiled(op.steps), op.call.native, *inputs)
        except (*_NEEDS_VALUES, _Stateful):
            program.can_trace = False
            return None
        op.call.traced = program
        return answer

    def _run_eagerly(self, op: Op, sources: Sequence[Any]) -> list[Any]:
        def flat(native: Any, *inputs: Any) -> Any:
            # The forward pass may have changed a model's state. Copies have the state from before.
            copies: list[Any] | None = [] if derivatives(op.steps) else None
            return {None: op.call.accept(op.call.bind(inputs, copies)())}

        refuse_deadlock(self.name)
        inputs = [convert(x, "jax") for x in sources]
        try:
            return _transformed(flat, op.steps, lambda: True, self.name)((), *inputs)[None]
        except _NEEDS_VALUES:
            if any(isinstance(step, Batch) for step in op.steps):
                raise NeedsLoop from None
            raise


INNER = Jax
