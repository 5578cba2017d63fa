"""One call of a wrapped function, seen as a function from flat tensors to flat tensors."""

from __future__ import annotations

import uuid
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from .._core import convert
from .._errors import ConversionError, caller, refusal, type_name
from .._model.dtypes import NARROWED
from .._process.signals import reraise_interrupt, tolerating
from .._tree import open_node, path_name
from .._tree.nodes import RegisteredNode
from .constants import Constant
from .errors import GIVE_OUT_LIKE, NeedsValues
from .graphs import Graph
from .specs import Spec, dummy_values, spec_of
from .steps import Step, Steps, result_specs
from .templates import (
    TENSOR,
    Path,
    Placeholder,
    Template,
    filled,
    leaves,
    split,
    tensor_paths,
)

# A compiled graph can refer to a wrapped function only by its key.
INNERS: WeakValueDictionary[str, Inner] = WeakValueDictionary()


class Inner(ABC):
    """A function, and the means to run and differentiate it in the framework of its own."""

    framework: str
    title: str
    tensor_types: tuple[type, ...]
    result_types: tuple[type, ...] = ()  # other than those, what the function may return
    keeps_graphs = False  # it takes the step `Record`, and so runs the function only once
    vectorises = False  # it takes the step `Batch` faster than a loop, or raises NeedsLoop
    runs_on_gpu = True
    traces = False  # it compiles the function, which then no longer reads its own attributes
    lacks_scalars = False  # a tensor of rank 0 has shape (1,) there

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        self.fn, self.outer, self.out_like = fn, outer, out_like
        self.name: str = getattr(fn, "__name__", None) or type(fn).__name__
        self.key = uuid.uuid4().hex  # compiled graphs are cached across processes
        INNERS[self.key] = self
        # The registered pytree node that `fn` is, or is a method of.
        owner = fn.__self__ if isinstance(fn, MethodType) else fn
        self.model = owner if isinstance(open_node(owner), RegisteredNode) else None

    def bound_to(self, model: Any) -> Callable[..., Any]:
        return MethodType(self.fn.__func__, model) if isinstance(self.fn, MethodType) else model

    @abstractmethod
    def run(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool = False
    ) -> list[Any]:
        """Takes and gives tensors of any framework. The function keeps no hold on the results.

        New graphs are added to `kept`. A callback's sources are valid only until it returns. It
        copies the results at once, so they may be memory that the function still holds.
        """

    def check(self, steps: Steps) -> None:  # noqa: B027
        """Raises if the framework cannot take these steps."""

    def infer(self, call: Call, inputs: list[Spec]) -> list[Spec]:
        """The specs of the results, for when there are no values yet."""
        if self.outer == "torch":  # where torch.compile can break its graph instead
            raise NeedsValues(f"PyTorch cannot trace {self.name}.\n  fix: {GIVE_OUT_LIKE}")
        dummies = [dummy_values(x) for x in inputs]
        if call.may_be_on_gpu:  # the device is chosen only when the program is compiled
            with tolerating(Exception):  # a true fault will recur on the host
                on_gpu = [convert(x, self.framework, device="cuda") for x in dummies]
                return [spec_of(each) for each in self.dry_run(call, on_gpu)]
        try:
            return [spec_of(each) for each in self.dry_run(call, dummies)]
        except ConversionError:
            raise
        except Exception as error:
            reraise_interrupt(error)
            message = (
                f"{self.name} was run on made-up values to learn the shapes of its results, "
                f"and raised {type(error).__name__}: {str(error).rstrip('.')}"
            )
            fix = f"if it works outside jit, the values are to blame: {GIVE_OUT_LIKE}"
            if "Long" in str(error):
                fix = "call .long() on the labels or indices, since JAX's integers are int32"
            raise refusal("out-like", message, fix, error) from error

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        """Runs the function for the shapes of its results, with as few effects as it can."""
        return self.run(Op(call), dummies, [], in_callback=True)


class Expected(NamedTuple):
    template: Template
    specs: tuple[Spec, ...]


class Call:
    """The function, with all of its arguments but the tensors that cross.

    `arguments` stands for `(args, kwargs)`, or for `(args, kwargs, model)`.
    """

    # A compiled form, which unlike Python code is sure to repeat itself, and the arrays that the
    # function closed over at the time.
    traced: Any = None
    captured: Sequence[Any] = ()
    has_changed = False  # since a compiled graph took this call in
    has_only_tensors = False  # as its arguments, and by position
    may_be_on_gpu = False
    may_have_state = True  # until a dry run shows that it uses nothing but its arguments

    def __init__(
        self, inner: Inner, arguments: Template, native: Sequence[Any], expected: Expected | None
    ) -> None:
        self.inner, self.arguments, self.native, self.expected = inner, arguments, native, expected
        self.result = expected.template if expected else None  # else known after the first run
        # What torch.func does not look after: the inputs' versions, and the tokens of a vmap.
        self.versions: list[Any] = []
        self.tokens: list[Any] = []

    def bind(
        self,
        tensors: Sequence[Any],
        copies: list[Any] | None = None,
        rebuilt: list[Any] | None = None,
    ) -> partial[Any]:
        """The function with its arguments. `copies` is as for `filled`."""
        if self.has_only_tensors:
            return partial(self.inner.fn, *tensors)
        args, kwargs, *model = filled(
            self.arguments, iter(tensors), iter(self.native), copies, rebuilt
        )
        return partial(self.inner.bound_to(*model) if model else self.inner.fn, *args, **kwargs)

    @property
    def objects(self) -> list[Any]:
        """The functions and other objects among its arguments."""
        if self.has_only_tensors:
            return []
        found = [leaf for _, leaf in leaves(self.arguments) if isinstance(leaf, Constant)]
        return [x.value for x in found if callable(x.value) or not x.is_stable]

    def invoke(self, tensors: Sequence[Any]) -> list[Any]:
        """Runs the function on the inner framework's tensors, and gives its results' tensors."""
        return self.accept(self.bind(tensors)())

    def accept(self, returned: Any) -> list[Any]:
        """The tensors of what the function returned, checked against what was expected."""
        template, results = self._take_apart(returned)
        if self.result is None:
            self.result = template
        ordered = results if template == self.result else self._reorder(template, results)
        if self.expected:
            self._check_specs(ordered, self.expected)
        return ordered

    def rebuild(self, tensors: Sequence[Any]) -> Any:
        assert self.result is not None
        return filled(self.result, iter(tensors), iter(()))

    def specs(self, inputs: list[Spec]) -> tuple[Spec, ...]:
        """Those of the results. From now on every run must meet them."""
        if self.expected is None:
            specs = tuple(self.inner.infer(self, inputs))
            assert self.result is not None
            self.expected = Expected(self.result, specs)
        return self.expected.specs

    def warn_of_floats(self) -> None:
        """For a call that is being differentiated. A float may be only a metric, so no error."""
        assert self.result is not None
        for path, leaf in leaves(self.result):
            if isinstance(leaf, Constant) and isinstance(leaf.value, float | complex | np.inexact):
                message = (
                    f"{self.inner.name} returned a Python number{_at(path)}, through which no "
                    "gradient flows.\n  fix: return the tensor, without .item() or float()"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=caller()[1])

    def _take_apart(self, returned: Any) -> tuple[Template, list[Any]]:
        types = self.inner.result_types or self.inner.tensor_types
        if isinstance(returned, types):
            return TENSOR, [returned]
        template, results = split(returned, types)
        # An object might hold tensors, which would lose their gradient or outlive their trace.
        for path, leaf in leaves(template):
            if isinstance(leaf, Constant) and not leaf.is_stable:
                message = (
                    f"{self.inner.name} returned a {type_name(type(leaf.value))}{_at(path)}, which "
                    f"is neither a {self.inner.title} tensor, a container nor a plain value"
                )
                raise refusal("result", message, "return only the tensors that are needed")
        return template, results

    def _reorder(self, template: Template, results: list[Any]) -> list[Any]:
        """The same leaves may come in a dict of another order, or a list for a tuple."""
        assert self.result is not None
        got, wanted = dict(leaves(template)), dict(leaves(self.result))
        for path in {**got, **wanted}:
            if got.get(path) != wanted.get(path):
                message = (
                    f"{self.inner.name} returned {_describe(got.get(path))}{_at(path)}, where "
                    f"{self._expecter} has {_describe(wanted.get(path))}"
                )
                fix = (
                    "return the same tree on every run, with tensors for whatever varies: "
                    "leave out .item(), float(), int() and bool()"
                )
                raise refusal("out-like", message, fix)
        by_path = dict(zip(tensor_paths(template), results, strict=True))
        return [by_path[path] for path in tensor_paths(self.result)]

    def _check_specs(self, results: list[Any], expected: Expected) -> None:
        for index, wanted in enumerate(expected.specs):
            got = spec_of(results[index])
            if got != wanted and not self._can_become(got, wanted):
                path = tensor_paths(expected.template)[index]
                message = (
                    f"{self.inner.name} returned {got}{_at(path)}, "
                    f"where {self._expecter} has {wanted}"
                )
                raise refusal("out-like", message, GIVE_OUT_LIKE)

    def _can_become(self, got: Spec, wanted: Spec) -> bool:
        narrows = self.inner.outer == "jax" and NARROWED.get(got.dtype) == wanted.dtype
        squeezes = self.inner.lacks_scalars and got.shape == (1, *wanted.shape)
        return (got.dtype == wanted.dtype or narrows) and (got.shape == wanted.shape or squeezes)

    @property
    def _expecter(self) -> str:
        return "an earlier run" if self.inner.out_like is None else "out_like"


def _at(path: Path) -> str:
    return f" at '{path_name(path)}'" if path else ""


def _describe(leaf: Constant | Placeholder | None) -> str:
    if isinstance(leaf, Constant):
        return repr(leaf.value)
    return "a tensor" if leaf else "no leaf"


class Op:
    """A call, transformed by some steps."""

    __slots__ = ("__weakref__", "call", "steps", "unread")

    def __init__(self, call: Call, steps: Steps = (), unread: Sequence[Spec] = ()) -> None:
        self.call, self.steps = call, steps
        self.unread = unread  # stand for the first inputs, where a callback is not given those

    def run_in_callback(self, sources: Sequence[Any], kept: list[Graph]) -> list[Any]:
        return self.call.inner.run(self, [*self.unread, *sources], kept, in_callback=True)

    def __repr__(self) -> str:
        return ".".join([self.call.inner.name, *[type(step).__name__ for step in self.steps]])

    def then(self, step: Step) -> Op:
        return Op(self.call, (*self.steps, step))

    def specs(self, inputs: Sequence[Any]) -> list[Spec]:
        return result_specs(self.steps, [spec_of(each) for each in inputs], self.call.specs)
