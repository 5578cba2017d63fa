"""One call of a wrapped function, seen as a function from flat tensors to flat tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._convert import registry
from .._convert.trees.walk import path_name
from .._core import convert
from .._errors import ConversionError, refusal, type_name
from .._model.dtypes import NARROWED
from .errors import GIVE_OUT_LIKE, NeedsValues
from .specs import Spec, dummy_values, spec_of
from .steps import Step, Steps, result_specs
from .structure import (
    NATIVE,
    TENSOR,
    Constant,
    Path,
    Placeholder,
    Structure,
    flatten,
    leaves,
    tensor_paths,
    unflatten,
)


class Inner(ABC):
    """A function, and the means to run and differentiate it in the framework of its own."""

    title: str
    tensor_types: tuple[type, ...]
    result_types: tuple[type, ...] = ()  # other than those, what the function may return
    replay_state: Spec | None = None  # set where the framework takes the step `Record`
    vectorises = False  # it takes the step `Batch` faster than a loop, or raises NeedsLoop
    differentiates = True
    lacks_scalars = False  # a tensor of rank 0 has shape (1,) there

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        self.fn, self.outer, self.out_like = fn, outer, out_like
        self.name: str = getattr(fn, "__name__", None) or type(fn).__name__

    @abstractmethod
    def run(self, op: Op, sources: Sequence[Any], *, in_callback: bool = False) -> list[Any]:
        """Takes and gives tensors of any framework. The function keeps no hold on the results.

        A callback's sources are valid only until it returns. It copies the results at once, so
        they may be memory that the function still holds.
        """

    def check(self, steps: Steps) -> None:  # noqa: B027
        """Raises if the framework cannot take these steps."""

    def infer(self, call: Call, inputs: list[Spec]) -> list[Spec]:
        """The specs of the results, for when there are no values yet."""
        if self.outer == "torch":  # where torch.compile can break its graph instead
            raise NeedsValues(f"PyTorch cannot trace {self.name}.\n  fix: {GIVE_OUT_LIKE}")
        try:
            return [spec_of(each) for each in self.dry_run(call, [dummy_values(x) for x in inputs])]
        except ConversionError:
            raise
        except Exception as error:
            message = (
                f"{self.name} was run on made-up values to learn the shapes of its results, "
                f"and raised {type(error).__name__}: {str(error).rstrip('.')}"
            )
            fix = f"if the values are to blame, {GIVE_OUT_LIKE}"
            raise refusal("out-like", message, fix, error) from error

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        """Runs the function for the shapes of its results, with as few effects as it can."""
        return self.run(Op(call), dummies, in_callback=True)


class Expected(NamedTuple):
    structure: Structure
    specs: tuple[Spec, ...]


class Call:
    """The function, with all of its arguments but the tensors that cross."""

    __slots__ = ("arguments", "expected", "inner", "native", "result", "traced", "versions")

    def __init__(
        self, inner: Inner, arguments: Structure, native: Sequence[Any], expected: Expected | None
    ) -> None:
        self.inner, self.arguments, self.native, self.expected = inner, arguments, native, expected
        self.result = expected.structure if expected else None  # else known after the first run
        # A compiled form, which unlike Python code is sure to repeat itself.
        self.traced: Any = None
        self.versions: list[Any] = []  # of the inputs, where the outer framework checks none

    def invoke(self, tensors: Sequence[Any]) -> list[Any]:
        """Runs the function on the inner framework's tensors, and gives its results' tensors."""
        if self.arguments is _only_tensors(len(tensors)):
            args, kwargs = tensors, {}
        else:
            args, kwargs = unflatten(self.arguments, iter(tensors), iter(self.native))
        structure, results = self._take_apart(self.inner.fn(*args, **kwargs))
        if self.result is None:
            self.result = structure
        ordered = results if structure == self.result else self._reorder(structure, results)
        if self.expected:
            self._check_specs(ordered, self.expected)
        return ordered

    def rebuild(self, tensors: Sequence[Any]) -> Any:
        assert self.result is not None
        return unflatten(self.result, iter(tensors), iter(()))

    def specs(self, inputs: list[Spec]) -> tuple[Spec, ...]:
        """Those of the results. From now on every run must meet them."""
        if self.expected is None:
            specs = tuple(self.inner.infer(self, inputs))
            assert self.result is not None
            self.expected = Expected(self.result, specs)
        return self.expected.specs

    def _take_apart(self, returned: Any) -> tuple[Structure, list[Any]]:
        types = self.inner.result_types or self.inner.tensor_types
        if isinstance(returned, types):
            return TENSOR, [returned]
        results: list[Any] = []

        def take(node: Any) -> Placeholder | None:
            if not isinstance(node, types):
                return None
            results.append(node)
            return TENSOR

        structure = flatten(returned, take)
        # An object might hold tensors, which would lose their gradient or outlive their trace.
        for path, leaf in leaves(structure):
            if isinstance(leaf, Constant) and not leaf.is_stable:
                message = (
                    f"{self.inner.name} returned a {type_name(type(leaf.value))}{_at(path)}, which "
                    f"is neither a {self.inner.title} tensor, a container nor a plain value"
                )
                raise refusal("result", message, "return only the tensors that are needed")
        return structure, results

    def _reorder(self, structure: Structure, results: list[Any]) -> list[Any]:
        """The same leaves may come in a dict of another order, or a list for a tuple."""
        assert self.result is not None
        got, wanted = dict(leaves(structure)), dict(leaves(self.result))
        for path in {**got, **wanted}:
            if got.get(path) != wanted.get(path):
                message = (
                    f"{self.inner.name} returned {_describe(got.get(path))}{_at(path)}, where "
                    f"{self._expecter} has {_describe(wanted.get(path))}"
                )
                fix = "return the same tree on every run, with tensors for whatever varies"
                raise refusal("out-like", message, fix)
        by_path = dict(zip(tensor_paths(structure), results, strict=True))
        return [by_path[path] for path in tensor_paths(self.result)]

    def _check_specs(self, results: list[Any], expected: Expected) -> None:
        for index, wanted in enumerate(expected.specs):
            got = spec_of(results[index])
            if got != wanted and not self._can_become(got, wanted):
                path = tensor_paths(expected.structure)[index]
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


class GraphCache:
    """Carries a forward pass's graph to the backward pass of the same call site.

    It holds only the latest, so a forward pass that no backward pass follows leaks nothing.
    """

    __slots__ = ("graph",)

    def __init__(self) -> None:
        self.graph: Any = None

    def clear(self) -> None:
        self.graph = None


class Op:
    """A call, transformed by some steps."""

    __slots__ = ("__weakref__", "cache", "call", "steps")

    def __init__(self, call: Call, steps: Steps = (), cache: GraphCache | None = None) -> None:
        self.call, self.steps, self.cache = call, steps, cache

    def __repr__(self) -> str:
        return ".".join([self.call.inner.name, *[type(step).__name__ for step in self.steps]])

    def then(self, step: Step, cache: GraphCache | None = None) -> Op:
        return Op(self.call, (*self.steps, step), cache)

    def specs(self, inputs: Sequence[Any]) -> list[Spec]:
        specs = [spec_of(each) for each in inputs]
        return result_specs(self.steps, specs, self.call.specs, self.call.inner.replay_state)


@lru_cache(maxsize=1024)
def _is_tensor_type(cls: type) -> bool:
    """A NumPy scalar is a number here, as in `axis=np.int64(1)`, and bytes are text."""
    is_plain = issubclass(cls, np.generic | str | bytes | type)
    return not is_plain and registry.find_reader(cls) is not None


@lru_cache(maxsize=64)
def _only_tensors(count: int) -> Structure:
    return flatten(((None,) * count, {}), lambda _: TENSOR)


def begin(
    inner: Inner, outer_type: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Call, list[Any]]:
    """Splits a wrapped function's arguments into a call and the outer framework's tensors."""
    expected = None if inner.out_like is None else _expected(inner.out_like, args, kwargs)
    for x in args:
        if not isinstance(x, outer_type):
            break
    else:
        if not kwargs:
            return Call(inner, _only_tensors(len(args)), (), expected), list(args)

    tensors: list[Any] = []
    native: list[Any] = []

    def take(node: Any) -> Placeholder | None:
        if isinstance(node, outer_type):
            tensors.append(node)
        elif isinstance(node, inner.tensor_types):
            native.append(node)
            return NATIVE
        elif _is_tensor_type(type(node)):  # type: ignore[arg-type]
            # A copy, since the outer framework would not notice a write before the backward pass.
            tensors.append(convert(node, inner.outer, copy=True))
        else:
            return None
        return TENSOR

    return Call(inner, flatten((args, kwargs), take), native, expected), tensors


def _expected(out_like: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Expected:
    specs: list[Spec] = []

    def take(node: Any) -> Placeholder | None:
        if hasattr(node, "shape") and hasattr(node, "dtype"):
            shape, dtype = spec_of(node)
            specs.append(Spec(tuple(map(int, shape)), dtype))
            return TENSOR
        return None

    structure = flatten(out_like(*args, **kwargs) if callable(out_like) else out_like, take)
    if not specs:
        message = "out_like has no leaf with a shape and a dtype"
        raise refusal("out-like", message, "use example tensors, or jax.ShapeDtypeStruct")
    return Expected(structure, tuple(specs))
