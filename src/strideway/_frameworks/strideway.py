"""Strideway's own `Tensor`, as a source, as a target, and as the result of `view`."""

from __future__ import annotations

from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, Exporter, FixedBackend
from .._core import Protocol, Reader, ReadSpec, Tensor
from .._model.devices import CUDA, HOST
from .._model.dtypes import BY_NAME
from .._model.facts import Capabilities


class Strideway(Adapter):
    name = "strideway"
    title = "Strideway"

    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities

    def reader(self, cls: type) -> Reader | None:
        return Reader(self, ReadSpec(Protocol.TENSOR)) if cls is Tensor else None

    def new_backend(self, device_type: int) -> Backend:
        if device_type not in (HOST, CUDA):
            return NOWHERE
        return FixedBackend(self._capabilities, lambda dtype: Exporter(Protocol.TENSOR))


_ANY_LAYOUT = Capabilities(frozenset(BY_NAME), says_read_only=True, takes_loose_booleans=True)
ADAPTER = Strideway(_ANY_LAYOUT)
VIEW = Strideway(_ANY_LAYOUT._replace(takes_split_items=True, only_describes=True))
