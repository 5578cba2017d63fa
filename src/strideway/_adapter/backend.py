"""A framework on one kind of device, as a target. It describes, and the planner chooses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import Protocol, Reader, Tensor
from .._model.devices import AnyStream, Device
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element


class Handover(NamedTuple):
    """How memory becomes the framework's tensor: C wraps it for `protocol`, and calls `finish`.

    With no protocol, `finish` is given the source itself.
    """

    protocol: Protocol
    finish: Callable[[Any, Device | None], Any] | None = None  # None if the wrapper is the result
    result_reader: Reader | None = None  # a tagged one, so that round trips are recognised
    current_stream: Callable[[int], AnyStream] | None = None  # of a CUDA device, by its number
    descriptor: Any = None  # NDARRAY: the NumPy dtype
    api: object = None  # EXCHANGE_API: its capsule
    label: int | None = None  # CAPSULE: the number of the dtype that the legacy capsule states
    wants_legacy: bool = False  # TENSOR: it must give a legacy capsule, even if it is read-only


class Backend(ABC):
    @abstractmethod
    def capabilities(self, setting: int) -> Capabilities: ...

    @abstractmethod
    def handover(self, dtype: DType, element: Element | None) -> Handover:
        """For a dtype that `capabilities` lists."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """Its own row-major tensor to fill, if `capabilities` says that it `allocates`."""
        raise NotImplementedError


class AdoptingBackend(Backend):
    """For a framework with fixed capabilities, and one function that takes a `Tensor`."""

    def __init__(
        self,
        capabilities: Capabilities,
        adopt: Callable[[Tensor], Any],
        result_reader: Reader | None = None,
    ) -> None:
        self._capabilities, self._adopt, self._result_reader = capabilities, adopt, result_reader

    def capabilities(self, setting: int) -> Capabilities:
        return self._capabilities

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        return Handover(Protocol.TENSOR, self._finish, self._result_reader, wants_legacy=True)

    def _finish(self, tensor: Tensor, device: Device | None) -> Any:
        return self._adopt(tensor)


class _Nowhere(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(frozenset(), exists=False)

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        raise AssertionError("the planner refuses a device that the target lacks")


NOWHERE = _Nowhere()
