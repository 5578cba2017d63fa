"""A framework on one kind of device, as a target. It describes, and the planner chooses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import Protocol, Reader, Tensor
from .._model.devices import AnyStream, Device
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element

Constructor = Callable[[Any], Any]


class Exporter(NamedTuple):
    """How memory becomes the framework's tensor. C wraps it for `protocol`, and passes that to:

    1. `constructor`, or the one that `constructor_for` gave for a tensor of the same layout. If
       those are compiled or the framework's own, a conversion runs no Python of ours.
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
    constructor: Constructor | None = None
    constructor_for: Callable[[Tensor, Device | None], Constructor | None] | None = None
    context: tuple[
        Callable[[], object], ...
    ] = ()  # `constructor_for` depends on their very results


class Backend(ABC):
    # Gives None unless it would soon copy a batch that `empty` did not make.
    sends_batches: Callable[[], object] | None = None

    @abstractmethod
    def capabilities(self, setting: int) -> Capabilities: ...

    @abstractmethod
    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        """For a dtype that `capabilities` lists."""

    def undonatable(self, exporter: Exporter) -> Exporter:
        """If it `donates`, an exporter whose results it will not write into."""
        return exporter

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """Its own row-major tensor to fill, if it `allocates` or `sends_batches`."""
        raise NotImplementedError


class FixedBackend(Backend):
    """For a framework whose capabilities never change."""

    def __init__(self, capabilities: Capabilities, exporter: Callable[[DType], Exporter]) -> None:
        self._capabilities, self._exporter = capabilities, exporter

    def capabilities(self, setting: int) -> Capabilities:
        return self._capabilities

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return self._exporter(dtype)


def backend_of(capabilities: Capabilities, constructor: Callable[[Tensor], Any]) -> Backend:
    """For a framework with one function that takes a `Tensor`."""
    exporter = Exporter(Protocol.TENSOR, constructor=constructor, wants_legacy=True)
    return FixedBackend(capabilities, lambda dtype: exporter)


class _Nowhere(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(frozenset(), exists=False)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        raise AssertionError("the planner refuses a device that the target lacks")


NOWHERE = _Nowhere()
