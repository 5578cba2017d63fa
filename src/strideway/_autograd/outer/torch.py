"""PyTorch as the caller."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..calls import Inner
from .torch_function import call_eagerly
from .torch_modes import untraced


def bridge(inner: Inner) -> Callable[..., Any]:
    key = inner.key

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from .torch_dynamo import call_in_graph

            return call_in_graph(key, args, kwargs)
        return untraced(call_eagerly)(inner, args, kwargs)

    # torch.compile counts recompilations by code object, and gives up after a few.
    wrapped.__code__ = wrapped.__code__.replace()
    return wrapped
