"""Rewrites a list of writes so that their order cannot matter."""

from __future__ import annotations

from .. import _core
from .._core import Tensor
from .._errors import Reason, refusal
from .._inspect import copies
from .._model import dtypes
from .._model.facts import Mark
from .._model.views import StridedView
from . import gpu
from .write import Write, located, run, staged, view_of

_READ_FIRST = Reason(
    "source-overlaps",
    "the source overlaps a destination, so it is first read into memory of its own",
    "write into memory that holds no source",
)


def resolve(writes: list[Write]) -> list[Write]:
    """Drops what would be written twice or onto itself, and reads first what is written over."""
    needless, endangered = set[int](), set[int]()
    for first, second, is_source in _core.overlaps_among(writes):
        if is_source:
            endangered.add(second)
        elif not needless.intersection((first, second)):
            first, second = sorted((first, second))
            _check_agreement(writes[first], writes[second])
            if _is_same(writes[first].destination, writes[second].destination):
                needless.add(second)
    if not (needless or endangered):
        return writes
    needless.update(i for i in endangered if _is_same(writes[i].destination, writes[i].source))
    return [
        _read_first(write) if index in endangered else write
        for index, write in enumerate(writes)
        if index not in needless
    ]


def _is_same(a: Tensor | tuple[Tensor, ...], b: Tensor | tuple[Tensor, ...]) -> bool:
    """Whether the two are one view of one memory."""
    if isinstance(a, tuple) or isinstance(b, tuple):
        return isinstance(a, tuple) and isinstance(b, tuple) and all(map(_is_same, a, b))
    return a is b or _identity(a) == _identity(b)


def _identity(tensor: Tensor) -> object:
    if _core.marks_of(tensor) & Mark.IN_PIECES:  # its address is a placeholder
        return id(tensor)
    return view_of(tensor)._replace(base=None), tensor.device


def _read_first(write: Write) -> Write:
    write = gpu.staged(write) if gpu.is_involved(write) else staged(write)
    copies.record(_READ_FIRST, write.destination.nbytes)
    return write


def _check_agreement(a: Write, b: Write) -> None:
    """Raises unless the two would leave the same bytes wherever their destinations meet."""
    are_tied = _is_same(a.destination, b.destination)
    if are_tied and _is_same(a.source, b.source):
        return
    first, second = _values(a), _values(b)
    if not are_tied:
        second = _overwritten(a._replace(source=first), b._replace(source=second))
    if _core.same_bytes(first, second):
        return
    relation = "is the same memory as" if are_tied else "shares memory with"
    message = f"the destination {relation} that at '{a.path}', and their sources differ"
    fix = "give both the same values, or leave one out of both trees"
    raise located(refusal("destination-tied", message, fix), b.path)


def _values(write: Write) -> Tensor:
    """What is to be written, row-major and on the host."""
    if gpu.is_involved(write):
        return _core.convert(gpu.staged(write).only_source, "strideway", device="cpu")
    source = write.source
    if isinstance(source, Tensor) and source.dtype == write.destination.dtype != "bool":
        view = view_of(source)
        if view.is_row_major and not view.marks:
            return source
    return staged(write).only_source


def _overwritten(first: Write, second: Write) -> Tensor:
    """What the first destination would hold after both writes, tried out on a stand-in."""
    views = view_of(first.destination), view_of(second.destination)
    low = min(view.span().address for view in views)
    high = max(view.span().address + view.span().nbytes for view in views)
    memory = _core.allocate((high - low,), dtypes.BY_NAME["uint8"].number, 64)

    def stand_in(view: StridedView) -> Tensor:
        return view._replace(address=view.address - low + memory.ptr, base=memory).tensor()

    for write, view in zip((first, second), views, strict=True):
        run([write._replace(destination=stand_in(view), is_packed=False)])
    return staged(first._replace(source=stand_in(views[0]), is_packed=False)).only_source
