"""What an adapter provides for memory that is not the host's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _core
from .._model import dtypes
from .._model.devices import AnyStream, Stream
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element, Mark
from .._model.views import StridedView
from .backend import Backend, Exporter
from .memo import Getter

# Every framework that has one of these can find its least and greatest value.
ORDERED = frozenset(
    {"int8", "int16", "int32", "int64", "uint8", "float16", "bfloat16", "float32", "float64"}
)
LAZY = Mark.NEGATED | Mark.CONJUGATED

# Takes a tensor, its device's number, and the handle of the framework's current stream. True means
# that the allocator will not reuse the tensor's memory ahead of the work on that stream.
StreamRecorder = Callable[[Any, int, int], bool]


def stream_finder(*steps: Getter, handle: str) -> Callable[[int], AnyStream]:
    """The steps lead from a device's number to its current stream, which has that attribute."""
    return partial(_core.call_getter, (*steps, partial(_core.held_stream, Stream, handle)))


class PassThrough(Backend):
    """On a device that Strideway cannot drive, the two frameworks speak DLPack to each other."""

    def __init__(
        self, from_dlpack: Callable[[Any], Any], capabilities: Callable[[int], Capabilities]
    ) -> None:
        self._from_dlpack, self._capabilities = from_dlpack, capabilities

    def capabilities(self, setting: int) -> Capabilities:
        return self._capabilities(setting)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return Exporter(_core.Protocol.NONE, self._import)

    def _import(self, x: Any, device: object) -> Any:
        # A leaf that requires grad converts detached, and its own export refuses it.
        is_leaf = getattr(x, "requires_grad", False) and hasattr(x, "detach")
        return self._from_dlpack(x.detach() if is_leaf else x)


class CudaBackend(Backend):
    """A framework on NVIDIA's GPUs: as a target, and as one that makes copies for any target.

    It works on its own current stream. Since what it is given and what it returns both pass through
    `convert`, it never orders anything itself.
    """

    name: str  # of the framework
    namespace: Any  # has stack, where, isfinite, isnan and zeros_like
    current_stream: Callable[[int], AnyStream]  # by device; each conversion calls it
    compiles = False  # each new layout costs a compilation, so others are asked first

    @abstractmethod
    def current_device(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int, number: int) -> Any:
        """Its own array, aligned to 256, of at least so many bytes."""

    @abstractmethod
    def can_copy(self, view: StridedView, dtype: DType) -> bool: ...

    @abstractmethod
    def copy(self, view: StridedView, dtype: DType) -> Any:
        """Its own new row-major array, with any lazy change applied. A cast is not checked."""

    def can_assign(self, destination: StridedView, source: StridedView) -> bool:
        """Both hold integers of one size, and the destination has no reversed axis."""
        return False

    def assign(self, destination: StridedView, source: StridedView) -> None:
        raise NotImplementedError

    def has_device(self, number: int) -> bool:
        return True

    def stream_recorder(self) -> StreamRecorder | None:
        """If its allocator can hold a block for a stream, as by PyTorch's `record_stream`."""
        return None

    def array_over(self, view: StridedView) -> Any:
        return _core.convert(view.tensor(), self.name, copy=False, writable=False)

    def can_check(self, dtype: DType) -> bool:
        return dtypes.part_of(dtype).name in ORDERED

    def extremes(self, view: StridedView) -> Any:
        """A few of the values, among which is one that overflows a cast if any does."""
        xp, x = self.namespace, self.array_over(view)
        ends = [x.min(), x.max()]
        if view.dtype.kind == "f" and not xp.isfinite(xp.stack(ends)).all():
            # A NaN hides the infinities, and an infinity hides the largest numbers.
            for hides in (xp.isnan(x), ~xp.isfinite(x)):
                rest = xp.where(hides, xp.zeros_like(ends[0]), x)
                ends += [rest.min(), rest.max()]
        return xp.stack(ends)


def casts_faithfully(source: DType, result: DType) -> bool:
    """Whether the frameworks agree with the host's engine, wherever that does not raise."""
    if source == result:
        return True
    odd = {"complex32", "bcomplex32", "float8_e8m0fnu"} & {source.name, result.name}
    # They go by way of float32, and rounding twice can turn a value that fits into infinity.
    rounds_twice = result.kind == "f" and result.size < 4 <= source.size
    return not odd and not (
        rounds_twice and source.name != "float32" and dtypes.may_overflow(source, result)
    )
