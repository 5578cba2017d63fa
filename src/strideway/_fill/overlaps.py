"""Rewrites a list of writes so that their order cannot matter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import _core
from .._convert.registry import cached_adapter_of
from .._core import Structure, Tensor
from .._errors import Reason, refusal
from .._inspect import copies
from .._model import dtypes
from .._model.devices import CUDA
from .._model.facts import Access, Mark
from .._model.views import StridedView
from .._plan.paths import located

Write = tuple[Tensor, Tensor, int]  # a destination, its source, and the number of their leaf

_READ_FIRST = Reason(
    "source-overlaps",
    "the source overlaps a destination, so it is first read into memory of its own",
    "write into memory that holds no source",
)


def resolve(
    writes: list[Write],
    tied: list[tuple[int, int]] | None,
    clusters: list[list[int]] | None,
    overwritten: list[int] | None,
    structure: Structure | None,
    owners: list[Any],
) -> list[Write]:
    """Drops what would be written twice or onto itself, and reads first what is written over.

    `tied` pairs a write with an earlier one of the same destination, each cluster has destinations
    that share some bytes, and `overwritten` has the writes whose sources meet a destination.
    """
    needless = set()
    for first, second in tied or ():
        _check_tied(writes[first], writes[second], structure)
        needless.add(second)
    for cluster in clusters or ():
        _check_cluster([writes[each] for each in sorted(cluster)], structure)
    resolved = dict(enumerate(writes))
    for index in set(overwritten or ()) - needless:
        destination, source, leaf = writes[index]
        if identity_of(destination) == identity_of(source):
            needless.add(index)
        else:
            resolved[index] = (
                destination,
                staged(source, destination.dtype, owners, structure, leaf),
                leaf,
            )
            copies.record(_READ_FIRST, destination.nbytes)
    return [write for index, write in resolved.items() if index not in needless]


def identity_of(tensor: Tensor) -> object:
    """It is equal for two views of the same elements."""
    marks = _core.marks_of(tensor)
    if marks & Mark.IN_PIECES:  # its address is a placeholder
        return tuple((identity_of(part), *place) for part, *place in _core.parts_of(tensor))
    layout = tensor.ptr, tensor.shape, tensor.strides, tensor.dtype, tensor.device
    return (*layout, marks & Mark.UNAPPLIED) if tensor.nbytes else id(tensor)


def staged(
    source: Tensor,
    dtype: str,
    owners: Iterable[Any] | None,
    structure: Structure | None = None,
    leaf: int = 0,
) -> Tensor:
    """A row-major copy. Given `owners`, it stays on its GPU, in memory of their frameworks."""
    device_type, number = source.__dlpack_device__()
    if device_type == CUDA and owners is not None:
        from .._cuda import memory

        backends = memory.allocators(*map(cached_adapter_of, set(map(type, owners))))
        copy = memory.allocate(backends, source.shape, dtypes.BY_NAME[dtype], number)
    else:
        copy = _core.allocate(source.shape, dtypes.BY_NAME[dtype].number, 64)
    _core.Fill([(copy, source, leaf)], structure).run()
    return _core.marked(copy, Mark.NONE, Access.IMMUTABLE)  # nobody else has it


def _values(source: Tensor, dtype: str, structure: Structure | None, leaf: int) -> Tensor:
    """What is to be written, row-major and on the host."""
    is_plain = not _core.marks_of(source) & (Mark.UNAPPLIED | Mark.IN_PIECES)
    is_ready = is_plain and source.device == "cpu" and source.dtype == dtype != "bool"
    if is_ready and StridedView.of(source).is_row_major:
        return source
    return staged(source, dtype, None, structure, leaf)


def _check_tied(first: Write, second: Write, structure: Structure | None) -> None:
    check_same_values(first[1], second[1], first[0].dtype, first[2], second[2], structure)


def check_same_values(
    a: Tensor, b: Tensor, dtype: str, first: int, second: int, structure: Structure | None
) -> None:
    """For the sources of two leaves that are tied, and have that dtype."""
    if identity_of(a) == identity_of(b):
        return
    if not _core.same_bytes(
        _values(a, dtype, structure, first), _values(b, dtype, structure, second)
    ):
        raise _disagreement("is the same memory as", first, second, structure)


def _check_cluster(writes: list[Write], structure: Structure | None) -> None:
    """Tries the writes on a stand-in, one after another. Each must still be there at the end."""
    spans = [_core.span(destination)[1:3] for destination, _, _ in writes]
    low, high = min(each[0] for each in spans), max(each[1] for each in spans)
    memory = _core.allocate((high - low,), dtypes.BY_NAME["uint8"].number, 64)
    stand_ins = []
    for destination, source, leaf in writes:
        view = StridedView.of(destination, Mark(_core.marks_of(destination)))
        view = view._replace(address=view.address - low + memory.ptr, base=memory)
        stand_ins.append(view.tensor(marked=True))
        _core.Fill([(stand_ins[-1], source, leaf)], structure).run()
    for index, (write, stand_in) in enumerate(zip(writes, stand_ins, strict=True)):
        expected = _values(write[1], stand_in.dtype, structure, write[2])
        if not _core.same_bytes(expected, staged(stand_in, stand_in.dtype, None)):
            start, end = spans[index]
            later = range(len(writes) - 1, index, -1)
            other = next(at for at in later if spans[at][0] < end and start < spans[at][1])
            raise _disagreement("shares memory with", write[2], writes[other][2], structure)


def _disagreement(relation: str, first: int, second: int, structure: Structure | None) -> Exception:
    assert structure  # since there are two leaves
    paths = structure.paths
    message = f"the destination {relation} that at '{paths[first]}', and their sources differ"
    fix = "give both the same values, or leave one out of the source"
    return located(refusal("destination-tied", message, fix), paths[second])
