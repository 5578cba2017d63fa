"""Whether two tensors can see each other's writes."""

from __future__ import annotations

from . import _core


def may_share_memory(a: object, b: object) -> bool:
    """Whether two tensors, of any frameworks, overlap in their address ranges.

    Like NumPy's function it compares bounds, so `x[::2]` and `x[1::2]` may share.

    >>> sw.may_share_memory(x, sw.convert(x, "torch"))
    True
    """
    # The first owner stays alive, or a temporary export's address could be used again.
    device_a, low_a, high_a, _owner_a = _core.span(a)
    device_b, low_b, high_b, _owner_b = _core.span(b)
    return device_a == device_b and low_a < high_b and low_b < high_a
