"""Calls a PyTorch function on copies of JAX's arrays, and sees that no state is lost with them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from operator import is_
from types import FunctionType
from typing import Any

import torch

from ..._tree import flatten, path_name
from ..calls import Call
from ..errors import lost_state, unsupported
from ..templates import Path, split, tensor_paths
from ..torch_tensors import clone
from .torch_trial import name_of, watching

_NORMS = ("batch_norm", "instance_norm")
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class Usage:
    """What the function does with its inputs.

    Watching a run is slow. So only the first is watched, and the one after any that changes an
    input which no earlier run did.
    """

    def __init__(self) -> None:
        self.is_known = False
        self.uses_autograd = False
        self.state: set[int] = set()  # inputs that served as a module's parameters or buffers
        # A norm's running statistics. They take no gradient, and change without a new version.
        self.statistics: set[int] = set()
        self._scratch: set[int] = set()  # other inputs that it changes

    def invoke(self, call: Call, inputs: Sequence[Any], *, is_recorded: bool) -> list[Any]:
        # PyTorch can neither refuse a write to JAX's memory, nor give up a tensor that is kept.
        own = [clone(x) for x in inputs]
        for index in self.statistics:
            own[index].detach_()
        function, is_watched = call.bind(own), not self.is_known
        arguments = None if call.has_only_tensors else (function.args, function.keywords)
        leaves = arguments and flatten(arguments)[0]
        with nullcontext() if is_recorded else torch.set_grad_enabled(self.uses_autograd):
            results = call.accept(
                watching(_Survey(self, own), function) if is_watched else function()
            )

        now = own
        if leaves and not all(map(is_, leaves, flatten(arguments)[0])):
            found = _by_path(arguments)  # functional_call puts a replaced buffer into its dict
            now = [found.get(*pair) for pair in zip(tensor_paths(call.arguments), own, strict=True)]
        changed = {index for index, x in enumerate(now) if x is not own[index] or x._version}
        for index in self.statistics:
            compares = is_watched or own[index].is_cpu  # on a GPU the host would wait
            if compares and not _equal(now[index], inputs[index]):
                changed.add(index)
        if is_watched:
            self._scratch |= changed - self.state
        self.is_known = not changed - self.state - self._scratch
        for index in changed & self.state:
            if not _is_among(now[index], results):
                path = path_name(tensor_paths(call.arguments)[index][1:])
                fix = "return it beside the results, and pass the new value to the next call"
                raise lost_state(call.inner.name, f"its argument '{path}'", fix)
        return results


def _by_path(tree: Any) -> dict[Path, Any]:
    template, tensors = split(tree, torch.Tensor)
    return dict(zip(tensor_paths(template), tensors, strict=True))


def _equal(a: Any, b: Any) -> bool:
    is_alike = (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
    return is_alike and (torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all()))


def _is_among(x: Any, results: list[Any]) -> bool:
    return any(x is each for each in results) or any(_equal(x, each) for each in results)


class _Survey(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    is_over = False

    def __init__(self, usage: Usage, inputs: list[Any]) -> None:
        super().__init__()
        self._usage, self._inputs = usage, inputs
        self._places = {id(x): index for index, x in enumerate(inputs)}
        self._is_off = not torch.is_grad_enabled()  # by us, and not by the function

    def _among_inputs(self, tensors: Any) -> set[int]:
        return {self._places[id(x)] for x in tensors if id(x) in self._places}

    def before(self, module: Any) -> None:
        tensors = *module.parameters(recurse=False), *module.buffers(recurse=False)
        self._usage.state |= self._among_inputs(tensors)

    def after(self, module: Any) -> None:
        pass

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        if self.is_over:
            return func(*args, **kwargs)
        if name in _NORMS:
            placed = args[1:3] if isinstance(func, FunctionType) else args[3:5]
            named = kwargs.get("running_mean"), kwargs.get("running_var")
            for index in self._among_inputs([*placed, *named]):
                self._usage.state.add(index)
                self._usage.statistics.add(index)
                self._inputs[index].detach_()
        if self._is_off and func in _BACKWARD:
            roots = flatten(args[0])[0]
            if not any(getattr(x, "requires_grad", True) for x in roots):
                message = "a wrapped function takes a gradient, but runs under torch.no_grad()"
                raise unsupported(message, "put its body in `with torch.enable_grad():`")
        sets = name == "requires_grad_" or (name == "requires_grad" and len(args) > 1)
        if (sets and all(args[1:])) or kwargs.get("requires_grad"):
            self._usage.uses_autograd = True
            if self._is_off:
                self._is_off = False
                torch.set_grad_enabled(True)
        return func(*args, **kwargs)
