"""Whether two tensors can see each other's writes."""

from __future__ import annotations

from itertools import product, starmap

from .. import _core
from .._model.facts import Mark
from .._model.pieces import memory_of, pieces_of

_Span = tuple[tuple[int, int], int, int, _core.Tensor]


def may_share_memory(a: object, b: object) -> bool:
    """Whether two tensors, of any frameworks, overlap in their address ranges.

    Like NumPy's function it compares bounds, so `x[::2]` and `x[1::2]` may share.

    >>> x = np.ones(3)
    >>> sw.may_share_memory(x, sw.convert(x, "torch"))
    True
    >>> sw.may_share_memory(x, sw.convert(x, "torch", copy=True))
    False
    """
    # The first's owners stay alive, or a temporary export's address could be used again.
    return any(starmap(_overlap, product(_spans(a), _spans(b))))


def _overlap(a: _Span, b: _Span) -> bool:
    (device_a, low_a, high_a, _), (device_b, low_b, high_b, _) = a, b
    return device_a == device_b and low_a < high_b and low_b < high_a


def _spans(x: object) -> list[_Span]:
    span = _core.span(x)
    if pieces := pieces_of(whole := span[-1]):
        return list(map(_core.span, map(memory_of, pieces.pieces)))
    if _core.marks_of(whole) & Mark.MAPPED:
        return [_core.span(part) for part, *_ in _core.parts_of(whole)]
    return [span]
