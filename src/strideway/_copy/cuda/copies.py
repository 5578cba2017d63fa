"""Carries out a copy that starts or ends on a GPU."""

from __future__ import annotations

from ... import _core
from ..._adapter.adapter import Adapter
from ..._adapter.gpu import CudaBackend
from ..._config import config
from ..._core import StreamState
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, AnyStream, Device, Stream
from ..._model.dtypes import DType
from ..._model.facts import Access, Mark
from ..._model.views import StridedView
from ..._plan.planner import Decision
from . import memory, streams
from .passes import Pass, backends_of, find_passes

# Up to this, fetching the gaps too is cheaper than a pass on the device.
_MOST_FETCHED_PER_BYTE = 2


def copy(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> _core.Tensor:
    """The result is row-major, and says which stream it is ready on."""
    return _Copy(decision, StridedView.of(source, decision.facts.marks), device, stream).run()


def check(decision: Decision, view: StridedView, device: Device | None) -> None:
    """Raises what `copy` would, if the devices and the loaded frameworks cannot do it."""
    facts, dtype = decision.facts, decision.dtype
    if facts.result_device == HOST:
        return
    if device and device.number is not None:
        memory.check_device(device.number)
    if not view.nbytes:
        return
    if not (backends := backends_of(facts)):
        raise memory.no_backend("the tensor must be copied on the GPU")
    may_use_host = facts.device_type == HOST or dtypes.may_overflow(facts.dtype, dtype)
    if not may_use_host and not find_passes(view, dtype, backends):
        raise memory.no_backend(
            f"{facts.dtype.name} must be rewritten as row-major {dtype.name} on the GPU"
        )


def _number_of(view: StridedView) -> int:
    assert view.base is not None
    return view.base.__dlpack_device__()[1]


def _stream_of(view: StridedView) -> AnyStream:
    assert view.base is not None
    return _core.stream_of(view.base) or 0


def _is_plain(view: StridedView, dtype: DType) -> bool:
    return view.is_row_major and not view.marks and view.dtype == dtype


class _Copy:
    def __init__(
        self,
        decision: Decision,
        source: StridedView,
        device: Device | None,
        stream: AnyStream | None,
    ) -> None:
        self.decision, self.facts, self.dtype = decision, decision.facts, decision.dtype
        self.source, self.device, self.stream = source, device, stream
        self.is_captured = False

    def run(self) -> _core.Tensor:
        source, facts = self.source, self.facts
        check(self.decision, source, self.device)
        if facts.result_device == HOST:
            return self._download(source).tensor()
        number = self._destination()
        if not source.nbytes:
            return memory.nothing(source.packed(dtype=self.dtype), number)
        self.is_captured = self._is_in_a_capture(number)
        if facts.device_type == HOST:
            return self._upload(source, number).tensor()

        moves = number != _number_of(source)
        result = source if moves and _is_plain(source, self.dtype) else self._rewrite(source)
        if moves:
            result = self._transfer(result, number)
        tensor = result.tensor()
        self._hold_back_writes(tensor)
        return tensor

    def _destination(self) -> int:
        if self.device and self.device.number is not None:
            return self.device.number
        if self.facts.device_type == CUDA:
            return _number_of(self.source)
        return next((backend.current_device() for backend in backends_of(self.facts)), 0)

    def _is_in_a_capture(self, number: int) -> bool:
        target = self.facts.target
        assert isinstance(target, Adapter)
        backend, stream = target.backend(CUDA), self.stream
        if stream is None and isinstance(backend, CudaBackend):
            stream = backend.current_stream(number)
        involved = [] if stream is None else [(number, stream)]
        if self.facts.device_type == CUDA:
            involved.append((_number_of(self.source), _stream_of(self.source)))
        return any(_core.cuda_stream_state(*each) == StreamState.CAPTURING for each in involved)

    def _backends_on(self, number: int) -> list[CudaBackend]:
        """A copy made outside a graph would miss the values that the graph computes."""
        wanted = StreamState.CAPTURING if self.is_captured else StreamState.LIVE
        return [
            backend
            for backend in backends_of(self.facts)
            if backend.has_device(number)
            and _core.cuda_stream_state(number, backend.current_stream(number)) == wanted
        ]

    def _no_backend(self, number: int) -> Exception:
        if not self.is_captured:
            return memory.no_backend(f"the tensor must be copied on cuda:{number}")
        what = "the copy would be made by a framework that is on another stream"
        return streams.blocks_in_capture(what, "make the capturing stream its current one")

    def _hold_back_writes(self, result: _core.Tensor) -> None:
        """The next write to the source, through any view, must not overtake the copy."""
        source, stream = self.source, _stream_of(self.source)
        if self.facts.access is Access.IMMUTABLE:
            return
        assert source.base is not None
        _core.cuda_order(result, source.base)
        if self.facts.copy and isinstance(stream, Stream) and stream.is_proxy:
            what = "the producer's stream is unknown, so copy=True must wait for the copy"
            streams.require_live(_number_of(source), stream, what, "copy=None")
            _core.cuda_finish(_number_of(source), stream)

    def _rewrite(self, view: StridedView) -> StridedView:
        """On the view's own device."""
        is_checked = dtypes.may_overflow(view.dtype, self.dtype)
        if is_checked:
            what = f"the host must see that each {view.dtype.name} value fits {self.dtype.name}"
            if self.is_captured:
                raise streams.blocks_in_capture(what, "cast it in its own framework")
            streams.require_live(_number_of(view), _stream_of(view), what, "cast it first")
        passes = find_passes(view, self.dtype, self._backends_on(_number_of(view)))
        if passes is None and is_checked:  # which may block, and so may use the host's engine
            return self._transfer(self._download(view), _number_of(view))
        if passes is None:
            raise self._no_backend(_number_of(view))
        for each in passes:
            view = self._run_pass(view, each)
        return view

    def _run_pass(self, view: StridedView, step: Pass) -> StridedView:
        backend, number = step.backend, _number_of(view)
        if backend is None:
            return self._transfer(view, number)._replace(marks=view.marks)
        if step.word_size:
            words = view.as_words(step.word_size)
            assert words is not None
            made = memory.taken_from(backend, backend.copy(words, words.dtype), number)
            return view.packed(made)._replace(marks=view.marks & ~Mark.BYTE_SWAPPED)
        if dtypes.may_overflow(view.dtype, step.dtype):
            self._check_values(view, backend)
        made = memory.taken_from(backend, backend.copy(view, step.dtype), number)
        return view.packed(made, step.dtype)

    def _check_values(self, view: StridedView, backend: CudaBackend) -> None:
        """Rounding keeps order, so the host's engine need only judge the extremes."""
        reals = view.forwards().split(dtypes.part_of(view.dtype))
        found = memory.taken_from(backend, backend.extremes(reals), _number_of(view))
        self._on_host(self._fetch(StridedView.of(found)), dtypes.part_of(self.dtype))

    def _transfer(self, view: StridedView, number: int) -> StridedView:
        if not (backends := self._backends_on(number)):
            raise self._no_backend(number)
        out = memory.allocate(backends[0], view, number)
        _core.cuda_copy(out.tensor(), view.tensor())
        return out

    def _upload(self, view: StridedView, number: int) -> StridedView:
        if self.is_captured:
            what = "the graph would read host memory that nothing keeps alive"
            raise streams.blocks_in_capture(what, "move it to the GPU before the capture")
        # The driver reads pinned memory later, and on some systems any memory.
        is_pinned = _core.cuda_locate(view.address) is not None
        may_change = self.facts.access is not Access.IMMUTABLE and self.facts.writable is not False
        if self.facts.copy or (is_pinned and may_change) or not _is_plain(view, self.dtype):
            view = self._on_host(view, self.dtype)
        return self._transfer(view, number)

    def _download(self, view: StridedView) -> StridedView:
        if not view.nbytes:
            return self._allocate_on_host(view, self.dtype)
        what = "a copy to the host must wait for the GPU"
        streams.require_live(_number_of(view), _stream_of(view), what, "copy after the capture")
        if view.span().nbytes > _MOST_FETCHED_PER_BYTE * view.nbytes:
            backends = self._backends_on(_number_of(view))
            packing = find_passes(view._replace(marks=Mark.NONE), view.dtype, backends)
            if packing:
                packed = self._run_pass(view._replace(marks=Mark.NONE), packing[0])
                view = packed._replace(marks=view.marks)
        fetched = self._fetch(view)
        return fetched if _is_plain(fetched, self.dtype) else self._on_host(fetched, self.dtype)

    def _fetch(self, view: StridedView) -> StridedView:
        """The same layout, on the host."""
        span = view.span()
        out = self._allocate_on_host(span, span.dtype)
        _core.cuda_copy(out.tensor(), span.tensor())
        return view._replace(address=out.address + view.address - span.address, base=out.base)

    def _allocate_on_host(self, like: StridedView, dtype: DType) -> StridedView:
        alignment = max(config.cpu_align, self.decision.capabilities.alignment, 16)
        return StridedView.of(_core.allocate(like.shape, dtype.number, alignment))

    def _on_host(self, view: StridedView, dtype: DType) -> StridedView:
        out = self._allocate_on_host(view, dtype)
        _core.copy_into(out.tensor(), view.tensor(marked=True), self.decision)
        return out
