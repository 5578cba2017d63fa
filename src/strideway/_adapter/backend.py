"""A framework on one kind of device, as a target. It describes, and the planner chooses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import Protocol, Reader, Tensor
from .._model.devices import AnyStream, Device
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element

Adopter = Callable[[Any], Any]


class Handover(NamedTuple):
    """How memory becomes the framework's tensor. C wraps it for `protocol`, and passes that to:

    1. `adopt`, or the function that `adopter_for` gave for a tensor of the same layout. If those
       are compiled or the framework's own, a conversion runs no Python of ours.
    2. `finish`, with the device, if there is no such function or it fails. For ARROW it is given a
       `Tensor`, and with no protocol the source itself.

    With none of them, the wrapper is the result.
    """

    protocol: Protocol
    finish: Callable[[Any, Device | None], Any] | None = None
    result_reader: Reader | None = None  # a tagged one, so that round trips are recognised
    current_stream: Callable[[int], AnyStream] | None = None  # of a CUDA device, by its number
    descriptor: Any = None  # NDARRAY: the NumPy dtype
    api: object = None  # EXCHANGE_API: its capsule
    label: int | None = None  # CAPSULE: the number of the dtype that the legacy capsule states
    wants_legacy: bool = False  # TENSOR: it must give a legacy capsule, even if it is read-only
    adopt: Adopter | None = None
    adopter_for: Callable[[Tensor, Device | None], Adopter | None] | None = None
    context: tuple[Callable[[], object], ...] = ()  # `adopter_for` depends on their very results


class Backend(ABC):
    @abstractmethod
    def capabilities(self, setting: int) -> Capabilities: ...

    @abstractmethod
    def handover(self, dtype: DType, element: Element | None) -> Handover:
        """For a dtype that `capabilities` lists."""

    def prefers_own_memory(self) -> bool:
        """Whether, although it can share, it would soon copy a batch that `empty` did not make."""
        return False

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """Its own row-major tensor to fill, if it `allocates` or prefers its own memory."""
        raise NotImplementedError


class FixedBackend(Backend):
    """For a framework whose capabilities never change."""

    def __init__(self, capabilities: Capabilities, handover: Callable[[DType], Handover]) -> None:
        self._capabilities, self._handover = capabilities, handover

    def capabilities(self, setting: int) -> Capabilities:
        return self._capabilities

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        return self._handover(dtype)


def adopting(capabilities: Capabilities, adopt: Callable[[Tensor], Any]) -> Backend:
    """For a framework with one function that takes a `Tensor`."""
    handover = Handover(Protocol.TENSOR, adopt=adopt, wants_legacy=True)
    return FixedBackend(capabilities, lambda dtype: handover)


class _Nowhere(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(frozenset(), exists=False)

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        raise AssertionError("the planner refuses a device that the target lacks")


NOWHERE = _Nowhere()
