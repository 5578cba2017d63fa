"""Finds out whether a function can run inside `torch.func` and still do what it does outside.

Inside `torch.vmap` a tensor says that it requires no gradient, a custom backward pass sees the sum
of all rows, and one row's exception is every row's. So the function is watched as it runs, and is
stopped as soon as it could notice.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from ..._process.signals import reraise_interrupt

_T = TypeVar("_T")

_AUTOGRAD_API = frozenset(
    {
        "_base", "_version", "backward", "data", "detach_", "grad", "grad_fn", "is_leaf",
        "register_hook", "register_post_accumulate_grad_hook", "requires_grad", "requires_grad_",
        "retain_grad", "retains_grad",
    }
)  # fmt: skip


class NeedsAutograd(Exception):
    """The function does something that only plain autograd is sure to get right."""


def _name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else name


def _has_custom_backward(func: Any, kwargs: dict[str, Any]) -> bool:
    """Inside `torch.func` an `autograd.Function` is called as an operator too."""
    module = getattr(func, "__module__", None) or ""
    is_operator = module.startswith(("torch.ops", "torch._ops"))
    return (is_operator and not module.endswith(".aten")) or bool(kwargs.get("scale_grad_by_freq"))


class Observer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, *, allows_custom_backward: bool, allows_no_grad: bool) -> None:
        super().__init__()
        self._allows_custom_backward, self._allows_no_grad = allows_custom_backward, allows_no_grad
        self._has_failed = False

    def run(self, function: Callable[[], _T]) -> _T:
        with self:
            results = function()
        if self._has_failed:  # and the function caught the exception
            raise NeedsAutograd
        return results

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            if (
                _name_of(func) in _AUTOGRAD_API
                or not (self._allows_no_grad or torch.is_grad_enabled())
                or (not self._allows_custom_backward and _has_custom_backward(func, kwargs))
            ):
                raise NeedsAutograd
            return func(*args, **kwargs)
        except Exception:
            self._has_failed = True
            raise


class _Identity(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    forward = staticmethod(lambda x: x.clone())
    setup_context = staticmethod(lambda ctx, inputs, output: None)


def _is_stopped(function: Callable[[Any], Any]) -> bool:
    observer = Observer(allows_custom_backward=False, allows_no_grad=False)
    try:
        with torch.enable_grad():
            torch.vmap(lambda x: observer.run(lambda: function(x)))(torch.ones(1, device="cpu"))
    except NeedsAutograd:
        return True
    return False


@cache
def observer_works() -> bool:
    """PyTorch does not promise to show these to a mode. If it stops, nothing is vectorised."""
    probes = (lambda x: x * x.requires_grad, _Identity.apply, torch.no_grad()(torch.sin))
    try:
        return all(map(_is_stopped, probes)) and not _is_stopped(torch.sin)
    except Exception as error:
        reraise_interrupt(error)
        return False
