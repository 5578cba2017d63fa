"""Copies and compares PyTorch tensors, which may be in a graph or inside `torch.func`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Reason
from .._inspect import copies
from . import clones
from .specs import spec_of
from .tolerance import differs


def _whole_batch(x: Any) -> Any:
    """Inside `vmap` a tensor has the size of one row."""
    if hasattr(torch.func, "debug_unwrap"):
        return torch.func.debug_unwrap(x)
    while torch._C._functorch.is_functorch_wrapped_tensor(x):  # as in 2.5
        x = torch._C._functorch.get_unwrapped(x)
    return x


def record(reason: Reason, x: Any) -> None:
    """Lists `x` as a copy in `sw.watch`, unless it is a compiler's tensor without values."""
    if copies.observers and type(whole := _whole_batch(x)) is torch.Tensor:
        clones.record(reason, whole.numel() * whole.element_size())


def clone(x: Any, reason: Reason = clones.INPUT) -> Any:
    copy = x.clone()
    record(reason, copy)
    return copy


def dense(gradient: Any) -> Any:
    return gradient if gradient.layout is torch.strided else gradient.to_dense()


def stack(rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Joins the results of one call for each row."""
    stacked = [torch.stack(column) for column in zip(*rows, strict=True)]
    for x in stacked:
        record(clones.STACKED, x)
    return stacked


def tensors_differ(new: Any, old: Any, *, same_kernels: bool) -> Any:
    """A boolean scalar, for tensors of one shape."""
    if not old.numel():
        return old.new_zeros((), dtype=torch.bool)
    dtype, wide = spec_of(old).dtype, old.dtype if old.itemsize > 2 else torch.float32
    new, old = new.detach().to(wide), old.detach().to(wide)
    return differs(torch, new, old, dtype, same_kernels=same_kernels)
