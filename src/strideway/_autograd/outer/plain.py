"""A caller that has no gradients to carry, such as NumPy: its tensors are only converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._convert.options import find_target
from ..._core import convert
from ..arguments import begin
from ..calls import Inner, Op
from ..views import reshaped


def bridge(inner: Inner) -> Callable[..., Any]:
    # A result has no other owner, so an immutable framework on either side needs no copy of it.
    has_immutable = inner.traces or find_target(inner.outer).adapter.immutable
    writable = False if has_immutable else None

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        call, tensors = begin(inner, (), args, kwargs)
        results = inner.run(Op(call), tensors, [])
        if inner.lacks_scalars and call.expected:
            pairs = zip(results, call.expected.specs, strict=True)
            results = [reshaped(x, spec.shape) for x, spec in pairs]
        return call.rebuild([convert(x, inner.outer, writable=writable) for x in results])

    return wrapped
