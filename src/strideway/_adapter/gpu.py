"""What an adapter provides for memory that is not the host's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _core
from .._model.devices import AnyStream, Stream
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element
from .backend import Backend, Exporter
from .memo import Getter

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
    """A framework on NVIDIA's GPUs: as a target, and as an allocator for any target."""

    current_stream: Callable[[int], AnyStream]  # by device; each conversion calls it

    @abstractmethod
    def current_device(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int, number: int) -> Any:
        """Its own array, aligned to 256, of at least so many bytes."""

    def has_device(self, number: int) -> bool:
        return True

    def stream_recorder(self) -> StreamRecorder | None:
        """If its allocator can hold a block for a stream, as by PyTorch's `record_stream`."""
        return None
