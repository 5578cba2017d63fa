"""The writes that have a CUDA tensor on either side. No other module of this package makes one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from .. import _core
from .._adapter.gpu import CudaBackend
from .._convert.registry import adapter_of
from .._copy import pieces
from .._copy.cuda import copies as gpu_copies
from .._copy.cuda import memory, stages, streams, writes
from .._copy.cuda.passes import backends_for
from .._copy.cuda.streams import DeviceStream, is_on_gpu, stream_of
from .._core import Purpose, Target, Tensor
from .._errors import ConversionError
from .._inspect import copies
from .._model.devices import CUDA, HOST, AnyStream, Device
from .._model.facts import Access, Mark
from .._model.views import Shape, StridedView
from .._plan.planner import Decision
from . import write as host
from .write import Write, located, view_of

_Step = Callable[[], list[DeviceStream] | None]  # which gives the streams to wait for


def _first_source(write: Write) -> Tensor:
    return write.source[0] if isinstance(write.source, tuple) else write.source


def is_download(write: Write) -> bool:
    return _is_on_host(write.destination) and is_involved(write)


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.__dlpack_device__()[0] == HOST


def is_involved(write: Write) -> bool:
    return not (_is_on_host(write.destination) and _is_on_host(_first_source(write)))


def _backends(write: Write) -> list[CudaBackend]:
    return backends_for(write.decision.facts.target, *map(adapter_of, write.classes))


def new_batch(
    shape: Shape, first: Tensor, decision: Decision, target: Target, classes: set[type]
) -> Tensor:
    """Row-major memory of `decision.dtype` for a stack whose first item is on a GPU."""
    backends = backends_for(target.adapter, *map(adapter_of, classes))
    number, like = first.__dlpack_device__()[1], StridedView(0, shape, (), decision.dtype)
    able = [backend for backend in backends if backend.has_device(number)]
    return memory.create(like, able, number, 1, zeroed=False)


def staged(write: Write) -> Write:
    """As `write.staged`: the source is read now, into new row-major memory of the right dtype."""
    first = _first_source(write)
    if _is_on_host(first):
        return _with_plain_source(write, _on_host(write))
    like = StridedView(0, write.destination.shape, (), write.decision.dtype)
    buffer = memory.create(like, _backends(write), first.__dlpack_device__()[1], 1, zeroed=False)
    prepare([write._replace(destination=buffer)], None)()
    return _with_plain_source(write, buffer)


def _with_plain_source(write: Write, source: Tensor) -> Write:
    decision = _core.plan_write(source, Purpose.COPY_INTO, write.decision.dtype.number)
    return write._replace(source=source, decision=decision, is_packed=False)


def _on_host(write: Write) -> Tensor:
    """All the rows of a host source in one buffer, so that one upload moves them."""
    if not write.decision.facts.marks & Mark.IN_PIECES:
        return host.staged(write).only_source
    rows = tuple(
        pieces.copy(write.decision, each.only_source, None, None) for each in write.by_item()
    )
    if isinstance(write.source, Tensor):
        return rows[0]
    return host.staged(write._replace(source=rows)).only_source


def downloaded(write: Write) -> Iterator[Write]:
    """For a host destination. What the driver cannot write there is left to the host's engine."""
    for each in write.by_item():
        destination = view_of(each.destination)
        try:
            source = _ordered(each.only_source, each.decision)
            is_direct = not destination.marks and destination.is_row_major
            if is_direct and stages.is_plain(source, destination.dtype):
                yield each._replace(source=source.tensor())
            else:
                yield _with_plain_source(each, _copied(each, source, None, None).tensor())
        except ConversionError as error:
            located(error, each.path, each.item)
            raise


def prepare(all_writes: list[Write], stream: AnyStream | None) -> Callable[[], None]:
    """Raises if any of the writes would fail. Nothing is written until the result is called.

    The planner has accepted both sides of each, and no source overlaps a destination.
    """
    steps: list[_Step] = []
    for write in filter(lambda write: write.destination.nbytes, all_writes):
        is_one = isinstance(write.source, Tensor) and not write.is_packed
        if _is_on_host(_first_source(write)) and (
            not is_one or write.decision.facts.marks & Mark.IN_PIECES
        ):
            _note_staging(write.destination.nbytes)
            write = staged(write)._replace(is_private=True)
        for each in write.by_item():
            try:
                steps.append(_step_for(each, stream))
            except ConversionError as error:
                located(error, each.path, each.item)
                raise
    return partial(_take, steps)


def _take(steps: list[_Step]) -> None:
    unfinished = [each for step in steps for each in step() or ()]
    for stream in {(each.number, each.handle): each for each in unfinished}.values():
        _core.cuda_finish(*stream)


def _step_for(write: Write, stream: AnyStream | None) -> _Step:
    source = _ordered(write.only_source, write.decision)
    if _is_on_host(write.destination):  # `downloaded` has left only plain ones
        what, fix = "a copy to the host must wait for the GPU", "copy after the capture"
        streams.require_live(*stream_of(source), what, fix)
        return partial(_core.cuda_copy, write.destination, source.tensor())

    if source.dtype.kind == "b" and not is_on_gpu(source) and not write.is_private:
        source = source._replace(marks=Mark.LOOSE_BOOLEANS)  # so the engine makes each 0 or 1
    destination, source = writes.in_memory_order(_ordered(write.destination, None), source)
    on = writes.writing_stream(destination, stream)
    find = partial(writes.find_assignment, destination, stream=on, backends=_backends(write))
    access = _core.plan_write(write.only_source, Purpose.COPY_INTO).facts.access
    found = find(source, source_may_change=access is not Access.IMMUTABLE and not write.is_private)
    if found is None:
        # The driver can write a row-major destination from wherever the source is.
        stays = destination.is_row_major and not is_on_gpu(source)
        source = _copied(write, source, None if stays else on.number, on.stream)
        found = find(source, source_may_change=False)
    if found is None:
        raise memory.no_backend("the destination has gaps, so it must be written by a kernel")
    return found.queue


def _ordered(tensor: Tensor, decision: Decision | None) -> StridedView:
    """Its view, with a stream on which it holds its values."""
    marks = Mark(_core.marks_of(tensor))
    if marks & Mark.IN_PIECES:  # the shards of several GPUs
        assert decision is not None
        as_it_is = decision._replace(dtype=decision.facts.dtype)
        return view_of(pieces.copy(as_it_is, tensor, None, None))
    if Mark.NO_STREAM not in marks:
        return view_of(tensor)
    waited_on = streams.wait_for_device(tensor.__dlpack_device__()[1], 0)
    return view_of(tensor)._replace(base=_core.cuda_share(tensor, waited_on))


def _copied(
    write: Write, source: StridedView, number: int | None, stream: AnyStream | None
) -> StridedView:
    """Row-major and of the destination's dtype, on that GPU or else on the host."""
    tensor = source.tensor(marked=True)
    if number is None and not is_on_gpu(source):
        _note_staging(write.destination.nbytes)
        into = write._replace(destination=tensor, source=tensor)  # which gives only the shape
        return view_of(host.staged(into).only_source)
    device_type, own_number = tensor.__dlpack_device__()
    first, *others = [*filter(None, map(adapter_of, write.classes)), write.decision.facts.target]
    facts = write.decision.facts._replace(
        target=first,
        source=next((each for each in others if each is not first), None),
        marks=source.marks,
        device_type=device_type,
        destination=HOST if number is None else CUDA,
        moves=device_type == HOST or number != own_number,
    )
    decision = write.decision._replace(facts=facts)
    result = gpu_copies.copy(
        decision, tensor, None if number is None else Device("cuda", number), stream
    )
    if copies.observers:
        before = stages.staging_of(_core.planned_as(tensor, decision))
        _note_staging(result.nbytes + (before[1] if before else 0))
    return view_of(result)


def _note_staging(nbytes: int) -> None:
    if copies.observers:
        copies.record(stages.staging_reason(nbytes, "on their way"), nbytes)
