"""Runs a PyTorch function on a batch, with the effect of one call for each row.

`torch.vmap` is faster than a loop. But inside it a tensor says that it requires no gradient, a
custom backward pass sees the sum of all rows, one row's exception is every row's, and a module's
state changes once. So the attempt is watched, and is undone as soon as the function could notice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import torch

from ..._process.signals import tolerating
from ..calls import Call
from ..torch_tensors import clone, stack
from .torch_trial import Trial, name_of, watching

Function = Callable[[Sequence[Any]], list[Any]]

_AUTOGRAD_API = frozenset(
    {
        "_base", "_version", "backward", "data", "detach_", "grad", "grad_fn", "is_leaf",
        "register_hook", "register_post_accumulate_grad_hook", "requires_grad", "requires_grad_",
        "retain_grad", "retains_grad",
    }
)  # fmt: skip

_looping: WeakSet[Call] = WeakSet()  # so that a compiled program makes the attempt only once


def run_batch(call: Call, invoke: Function, sizes: tuple[int, ...], inputs: list[Any]) -> list[Any]:
    """Each input has an axis for each of `sizes`, of size 1 where the rows share it."""
    if call not in _looping and _observer_works():
        with tolerating(Exception):  # control flow, randomness and more; a true fault will recur
            is_recorded = any(x.requires_grad for x in inputs)
            own = [clone(x) for x in inputs]
            trial = Trial(call.inner.fn, [], is_dry=False)
            observer = _Observer(call.invoke, is_recorded)
            with (
                torch.set_grad_enabled(is_recorded),
                torch.autograd.graph.disable_saved_tensors_hooks("they would outlive the vmap"),
            ):
                results = watching(trial, partial(_vectorised, observer.run, sizes, own))
            if not trial.has_changed_state:
                return results
        _looping.add(call)
    return _looped(invoke, sizes, inputs)


def _looped(function: Function, sizes: tuple[int, ...], inputs: Sequence[Any]) -> list[Any]:
    if not sizes:
        return function(inputs)
    # The gradient of one row taken by its index would be as large as the whole batch.
    columns = [x.unbind() * (sizes[0] // len(x)) for x in inputs]
    return stack([_looped(function, sizes[1:], row) for row in zip(*columns, strict=True)])


def _vectorised(function: Function, sizes: tuple[int, ...], inputs: Sequence[Any]) -> list[Any]:
    if not sizes:
        return function(inputs)
    axes = [0 if len(x) == sizes[0] else None for x in inputs]
    given = [x.squeeze(0) if axis is None else x for x, axis in zip(inputs, axes, strict=True)]
    return list(torch.vmap(lambda row: _vectorised(function, sizes[1:], row), (axes,))(given))


class _Noticed(Exception):
    """The function does something that only plain autograd is sure to get right."""


def _has_custom_backward(func: Any, kwargs: dict[str, Any]) -> bool:
    """Inside `torch.vmap` an `autograd.Function` is called as an operator too."""
    module = getattr(func, "__module__", None) or ""
    is_operator = module.startswith(("torch.ops", "torch._ops"))
    return (is_operator and not module.endswith(".aten")) or bool(kwargs.get("scale_grad_by_freq"))


class _Observer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    _is_over = False

    def __init__(self, function: Function, is_recorded: bool) -> None:
        super().__init__()
        self._function, self._is_recorded, self._has_failed = function, is_recorded, False

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            with self:
                results = self._function(inputs)
        finally:
            self._is_over = True  # for Ctrl-C, as in `watching`
        if self._has_failed:  # and the function caught the exception
            raise _Noticed
        return results

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            is_custom = self._is_recorded and _has_custom_backward(func, kwargs)
            if (is_custom or name_of(func) in _AUTOGRAD_API) and not self._is_over:
                raise _Noticed
            return func(*args, **kwargs)
        except Exception:
            self._has_failed = True
            raise


class _Identity(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    forward = staticmethod(lambda x: x.clone())
    setup_context = staticmethod(lambda ctx, inputs, output: None)


@cache
def _observer_works() -> bool:
    """PyTorch does not promise to show these to a mode. If it stops, nothing is vectorised."""

    def is_stopped(probe: Callable[[Any], Any]) -> bool:
        observer = _Observer(lambda inputs: [probe(*inputs)], is_recorded=True)
        try:
            _vectorised(observer.run, (1,), [torch.ones(1, device="cpu")])
        except _Noticed:
            return True
        return False

    return is_stopped(lambda x: x * x.requires_grad) and is_stopped(_Identity.apply)
