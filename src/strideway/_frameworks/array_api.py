"""Any other namespace that has `from_dlpack`, as a target.

Nothing is known of it, so it is given only aligned, row-major memory. Whether it shares, and which
dtypes it keeps, are found by trying.
"""

from __future__ import annotations

from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, backend_of
from .._adapter.protocols import read_any, spec
from .._errors import refusal, summary_of
from .._model.devices import HOST, Device
from .._model.dtypes import BY_NAME, STANDARD
from .._model.facts import Capabilities, Trait
from .._process.signals import reraise_interrupt

_ALIGNMENT = 64


def _sample(name: str) -> _core.Tensor:
    return _core.allocate((2, 8), BY_NAME[name].number, _ALIGNMENT, zeroed=True)


def example_from(namespace: Any) -> Any:
    try:
        return namespace.from_dlpack(_sample("float32"))
    except Exception as error:
        reraise_interrupt(error)
        message = f"{namespace.__name__}.from_dlpack refuses a plain tensor ({summary_of(error)})"
        raise refusal("target", message, "describe the library with sw.register", error) from error


class ArrayApi(Adapter):
    def __init__(self, namespace: Any, example: Any) -> None:
        self.name = self.title = namespace.__name__.lower().replace(".", "_")
        self.types = (type(example),)
        self._namespace = namespace
        self._host = getattr(example, "device", None)  # where its imports of host memory are
        kept = filter(self._keeps, sorted(STANDARD))
        self.native_dtypes = {name: getattr(namespace, name) for name in kept}

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, self.types):
            return None
        return _core.Reader(self, spec(cls), fallback=read_any)

    def new_backend(self, device_type: int) -> Backend:
        if device_type != HOST:
            return NOWHERE
        capabilities = Capabilities(
            frozenset(self.native_dtypes),
            max_rank=32,
            alignment=_ALIGNMENT,
            copied_layouts=Trait.STRIDED,
            shares=self._shares(),
        )
        return backend_of(capabilities, self._namespace.from_dlpack)

    def device_from(self, device: Any) -> Device | None:
        if type(device) is not type(self._host):
            return None
        return Device("cpu" if device == self._host else str(device))

    def _keeps(self, name: str) -> bool:
        try:
            result = self._namespace.from_dlpack(_sample(name))
            return bool(result.dtype == getattr(self._namespace, name) and result.shape == (2, 8))
        except Exception as error:  # a third party may refuse in any way
            reraise_interrupt(error)
            return False

    def _shares(self) -> bool:
        sample = _sample("float32")
        try:
            return _core.view(self._namespace.from_dlpack(sample)).ptr == sample.ptr
        except (
            Exception
        ) as error:  # if it cannot be seen to share, a copy is the safe thing to promise
            reraise_interrupt(error)
            return False
