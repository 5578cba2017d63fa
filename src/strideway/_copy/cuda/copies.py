"""Carries out a copy that starts or ends on a GPU."""

from __future__ import annotations

from ... import _core
from ..._adapter.adapter import Adapter
from ..._adapter.gpu import CudaBackend
from ..._config import config
from ..._core import StreamState
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, AnyStream, Device
from ..._model.dtypes import DType
from ..._model.facts import Access, Mark
from ..._model.views import StridedView
from ..._plan.planner import Decision
from . import memory, streams
from .passes import Pass, backends_of
from .stages import Stage, find_stages
from .streams import stream_of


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
    if find_stages(view, dtype, facts, backends) is None:
        raise memory.no_backend(
            f"{facts.dtype.name} must be rewritten as row-major {dtype.name} on the GPU"
        )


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
        number = None if facts.result_device == HOST else self._destination()
        if not source.nbytes:
            like = source.packed(dtype=self.dtype)
            if number is None:
                return self._allocate_on_host(like, self.dtype).tensor()
            return memory.nothing(like, number)
        self.is_captured = number is not None and self._is_in_a_capture(number)
        self._require_no_capture(number)
        backends = [] if facts.device_type == HOST else self._backends_on(stream_of(source).number)
        stages = find_stages(source, self.dtype, facts, backends)
        if stages is None:
            raise self._no_backend(stream_of(source).number)
        view = source
        for stage in stages:
            view = self._run_stage(view, stage, number)
        if facts.device_type == HOST and len(stages) == 1:
            self._wait_for_upload(view)
        elif facts.device_type == CUDA and number is not None:
            self._hold_back_writes(view)
        return view.tensor()

    def _destination(self) -> int:
        if self.device and self.device.number is not None:
            return self.device.number
        if self.facts.device_type == CUDA:
            return stream_of(self.source).number
        return next((backend.current_device() for backend in backends_of(self.facts)), 0)

    def _is_in_a_capture(self, number: int) -> bool:
        target = self.facts.target
        assert isinstance(target, Adapter)
        backend, stream = target.backend(CUDA), self.stream
        if stream is None and isinstance(backend, CudaBackend):
            stream = backend.current_stream(number)
        involved = [] if stream is None else [(number, stream)]
        if self.facts.device_type == CUDA:
            involved.append(stream_of(self.source))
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

    def _require_no_capture(self, number: int | None) -> None:
        """For the copies that a graph cannot hold."""
        source = self.source
        if self.facts.device_type == HOST:
            if self.is_captured:
                what = "the graph would read host memory that nothing keeps alive"
                raise streams.blocks_in_capture(what, "move it to the GPU before the capture")
        elif number is None:
            what = "a copy to the host must wait for the GPU"
            fix = "copy after the capture"
            streams.require_live(*stream_of(source), what, fix)
        elif dtypes.may_overflow(source.dtype, self.dtype):
            what = f"the host must see that each {source.dtype.name} value fits {self.dtype.name}"
            if self.is_captured:
                raise streams.blocks_in_capture(what, "cast it in its own framework")
            streams.require_live(*stream_of(source), what, "cast it first")

    def _wait_for_upload(self, result: StridedView) -> None:
        """The source may be refilled at once, and the driver reads pinned memory only later."""
        may_change = self.facts.access is not Access.IMMUTABLE and self.facts.writable is not False
        if self.facts.copy or (may_change and _core.cuda_locate(self.source.address) is not None):
            _core.cuda_finish(*stream_of(result))

    def _hold_back_writes(self, result: StridedView) -> None:
        """The next write to the source, through any view, must not overtake the copy."""
        if self.facts.access is Access.IMMUTABLE:
            return
        source = stream_of(self.source)
        _core.cuda_order(stream_of(result), source)
        if self.facts.copy and streams.is_proxy(source.stream):
            what = "the producer's stream is unknown, so copy=True must wait for the copy"
            streams.require_live(*source, what, "copy=None")
            _core.cuda_finish(*source)

    def _run_stage(self, view: StridedView, stage: Stage, number: int | None) -> StridedView:
        if stage.device_pass:
            return self._run_pass(view, stage.device_pass)
        if stage.kind == "download":
            return self._download(view)
        if stage.kind == "host pass":
            return self._on_host(view, self.dtype)
        assert number is not None
        return self._transfer(view, number)

    def _run_pass(self, view: StridedView, step: Pass) -> StridedView:
        backend, number = step.backend, stream_of(view).number
        if backend is None:
            return self._transfer(view, number)._replace(marks=view.marks)
        if step.word_size:
            words = view.as_words(step.word_size)
            assert words is not None
            made = memory.tensor_of(backend, backend.copy(words, words.dtype), number)
            return view.packed(made)._replace(marks=view.marks & ~Mark.BYTE_SWAPPED)
        if dtypes.may_overflow(view.dtype, step.dtype):
            self._check_values(view, backend)
        made = memory.tensor_of(backend, backend.copy(view, step.dtype), number)
        return view.packed(made, step.dtype)

    def _check_values(self, view: StridedView, backend: CudaBackend) -> None:
        """Rounding keeps order, so the host's engine need only judge the extremes."""
        reals = view.forwards().split(dtypes.part_of(view.dtype))
        found = memory.tensor_of(backend, backend.extremes(reals), stream_of(view).number)
        self._on_host(self._download(StridedView.of(found)), dtypes.part_of(self.dtype))

    def _transfer(self, view: StridedView, number: int) -> StridedView:
        if not (backends := self._backends_on(number)):
            raise self._no_backend(number)
        out = memory.allocate(backends[0], view, number)
        _core.cuda_copy(out.tensor(), view.tensor())
        return out

    def _download(self, view: StridedView) -> StridedView:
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
