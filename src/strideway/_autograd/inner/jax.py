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
from ..closure import Closure
from ..errors import NeedsLoop, lost_state, no_second_order, not_repeatable
from ..graphs import Graph
from ..jax_thread_pool import require_a_thread
from ..specs import Spec, spec_of
from ..steps import Batch, Derivative, Steps, derivatives, replaced
from ..templates import Branch, Template, is_stable, split
from ..tolerance import differs, probe_factor

_call = getattr(operator, "call", lambda function, *arguments: function(*arguments))  # as in 3.10

_SIGNATURES = 256  # kept for each function, not counting shapes
_VERSIONS = 8  # of what a function closes over, as a model has one for training and one for tests
_SMALL = 4096  # bytes, so few that a copy by JAX would not matter
_TAKEN_AS_THEY_ARE = frozenset(map(np.dtype, ("float32", "bfloat16", "float16", "int32", "bool")))
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

# From the arrays that are JAX's already, and the inputs, to {template: results}. A dict's key
# passes through every transformation, and is cached with each compiled shape.
Flat = Callable[..., dict[Template | None, list[Any]]]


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
    if first and check:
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


def _state_of(objects: list[Any]) -> tuple[Template, list[Any]]:
    return split(objects, jax.Array)


def _invoke(call: Call, inputs: Sequence[Any], steps: Steps | None) -> list[Any]:
    """Runs the function so that its state changes once, and no change is lost.

    `steps` are those of a run that is not compiled, and None for a trace. Only the first such run,
    for one row, may change anything but copies.
    """
    copies: list[Any] = []
    rebuilt: list[Any] = []
    function = call.bind(inputs, None if steps == () else copies, rebuilt)
    (template, arrays), held = _state_of(copies), _state_of(rebuilt)[1]
    closure = Closure(call) if steps != () else None
    results = call.accept(function())
    if closure and closure.has_lost_arrays(Closure(call)):
        fix = "pass that state as an argument, and return its new value"
        raise lost_state(call.inner.name, "an array that it closes over", fix)
    if {*map(id, _state_of(rebuilt)[1])} - {*map(id, [*results, *held])}:
        fix = "return the model's state beside the results, and pass it to the next call"
        raise lost_state(call.inner.name, "a model that holds its caller's tensors", fix)
    template_after, arrays_after = _state_of(copies)
    has_changed = template != template_after or any(map(operator.is_not, arrays, arrays_after))
    if has_changed and not derivatives(steps or ()):
        raise _Stateful
    return results


class _Program:
    """The function for one set of constant arguments, compiled for whatever steps are asked.

    The arrays that the function closes over are passed in, so new ones need no new trace.
    """

    def __init__(
        self, inner: Jax, arguments: Template, expected: Expected | None, version: object
    ) -> None:
        # A model's other leaves, such as its activation functions, count by their identity.
        assert isinstance(arguments, Branch)
        if not all(map(is_stable, arguments.children[:2])):
            raise _Mutable

        def traced(own: Any, *inputs: Any) -> Any:
            def flat(native: Any, *inputs: Any) -> Any:
                call.native = native
                results = _invoke(call, inputs, None)
                return {call.result: results}

            flat.__name__ = inner.name
            call = Call(inner, arguments, (), expected)
            closure, (native, captured) = Closure(call), own
            if inner.versions.get(closure.key) is not version:  # a backward pass, too late
                raise not_repeatable(inner.name)
            closed, shapes = jax.make_jaxpr(flat, return_shape=True)(native, *inputs)
            inner.note_version(Closure(call).key, version)  # as the trace itself has left it
            self.has_custom_vjp |= _uses_custom_vjp(closed.jaxpr)
            passed = dict(zip(map(id, closure.arrays), captured, strict=True))
            used = {*map(id, closed.consts)}
            self.fixed |= {i: x for i, x in enumerate(closure.arrays) if id(x) not in used}
            constants = [
                passed[id(x)] if id(x) in passed else _own_constant(x) for x in closed.consts
            ]
            results = jax.core.eval_jaxpr(closed.jaxpr, constants, *tree_leaves((native, inputs)))
            return tree_structure(shapes).unflatten(results)

        traced.__name__ = inner.name  # for JAX's messages and profiles
        self.has_custom_vjp, self.can_trace = False, True
        self.fixed: dict[int, Any] = {}  # the closure's arrays that a trace may have read itself
        self._plain = jax.jit(traced)
        self._compiled: dict[Steps, Flat] = {(): self._plain}

    def compiled(self, steps: Steps) -> Flat:
        function = self._compiled.get(steps)
        if function is None:
            transformed = _transformed(self._plain, steps, lambda: self.has_custom_vjp)
            function = self._compiled[steps] = jax.jit(transformed)
        return function


@cache
def _is_on_host() -> bool:
    return bool(jax.default_backend() == "cpu")


class Jax(Inner):
    framework, title = "jax", "JAX"
    tensor_types = (jax.Array,)
    result_types = (jax.Array, np.ndarray, np.generic)
    vectorises = True
    traces = True

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        super().__init__(fn, outer, out_like)
        self._program = lru_cache(maxsize=_SIGNATURES)(partial(_Program, self))
        self.versions: dict[Any, object] = {}  # of the function, by what it closes over
        self._latest: tuple[Closure, object] | None = None

    def _version_of(self, call: Call) -> tuple[Closure, object]:
        has_objects = bool(call.objects)
        if not has_objects and (latest := self._latest) and latest[0].is_current():
            return latest
        closure = Closure(call)
        found = closure, self.versions.get(closure.key) or self.note_version(closure.key, object())
        self._latest = None if has_objects else found
        return found

    def note_version(self, key: Any, version: object) -> object:
        self.versions[key] = version
        for old in list(self.versions)[:-_VERSIONS]:
            self.versions.pop(old, None)
        return version

    def run(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool = False
    ) -> list[Any]:
        require_a_thread(self.name)
        call, inputs = op.call, [self._operand(x) for x in sources]
        if len(op.steps) > 1 and (not call.traced or call.traced.has_custom_vjp):
            self._require_linear(op, sources)
        if call.traced:
            answer = call.traced.compiled(op.steps)((call.native, call.captured), *inputs)
        elif not (answer := self._trace(op, _call, inputs)):
            return [convert(x, "strideway", copy=True) for x in self._run_eagerly(op, sources)]
        ((template, results),) = answer.items()
        call.result = call.result or template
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
        return convert(tensor, "jax", writable=False)

    def _require_linear(self, op: Op, sources: Sequence[Any]) -> None:
        """Of a backward pass that is being differentiated, with a custom rule in it."""
        places = [index for index, step in enumerate(op.steps) if isinstance(step, Derivative)]
        if len(places) < 2:
            return
        first, second = derivatives(op.steps)[:2]
        around = [step for step in op.steps[places[0] :] if isinstance(step, Batch)]
        batches = [step._replace(mapped=step.mapped[: second.arity]) for step in around]
        if not first.is_forward:  # the next order may be by other inputs
            wrt = {index for step in derivatives(op.steps) for index in step.wrt}
            first = first._replace(wrt=tuple(sorted(wrt & set(range(first.arity)))))
        once = Op(op.call, (*op.steps[: places[0]], first, *batches))
        primals, seeds, rest = first.split(sources[: second.arity])
        factor, ones = probe_factor(seeds), [x.new_ones(x.shape) for x in seeds]
        scaled = self.run(once, [*primals, *[x * factor for x in ones], *rest], [])
        for pair in zip(scaled, self.run(once, [*primals, *ones, *rest], []), strict=True):
            new, old = (convert(x, "jax", writable=False) for x in pair)
            if old.size and differs(jnp, new / factor, old, spec_of(old).dtype, same_kernels=False):
                raise no_second_order(
                    self.name, "its backward pass is not linear, as when it clips"
                )

    def _trace(self, op: Op, launch: Callable[..., Any], inputs: list[Any]) -> Any:
        """What `launch` makes of the compiled function, or None if the function needs values."""
        call = op.call
        closure, version = self._version_of(call)
        try:
            program = self._program(call.arguments, call.expected, version)
        except _Mutable:
            return None
        if not program.can_trace:
            return None
        if program.fixed and any(
            closure.arrays[index] is not x for index, x in program.fixed.items()
        ):
            self._latest, version = None, self.note_version(closure.key, object())
            program = self._program(call.arguments, call.expected, version)
        try:
            answer = launch(program.compiled(op.steps), (call.native, closure.arrays), *inputs)
        except (*_NEEDS_VALUES, _Stateful):
            program.can_trace = False
            return None
        call.traced, call.captured = program, closure.arrays
        return answer

    def _run_eagerly(self, op: Op, sources: Sequence[Any]) -> list[Any]:
        def flat(_: Any, *inputs: Any) -> Any:
            return {None: _invoke(op.call, inputs, op.steps)}

        inputs = [convert(x, "jax", writable=False) for x in sources]
        try:
            return _transformed(flat, op.steps, lambda: True, self.name)((), *inputs)[None]
        except (*_NEEDS_VALUES, _Stateful):
            if any(isinstance(step, Batch) for step in op.steps):
                raise NeedsLoop from None
            raise


INNER = Jax
