"""A caller that has no gradients to carry, such as NumPy: its tensors are only converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import convert
from ..arguments import begin
from ..calls import Inner, Op
from ..views import reshaped


def bridge(inner: Inner) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        call, tensors = begin(inner, (), args, kwargs)
        results = inner.run(Op(call), tensors, [])
        if inner.lacks_scalars and call.expected:
            pairs = zip(results, call.expected.specs, strict=True)
            results = [reshaped(x, spec.shape) for x, spec in pairs]
        return call.rebuild([convert(x, inner.outer) for x in results])

    return wrapped
