"""Serves a `Framework`, the public description of a library, as an adapter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _core
from .._adapter import dlpack, protocols
from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, backend_of
from .._adapter.framework import Framework
from .._model.devices import HOST
from .._model.dtypes import BY_NAME
from .._model.facts import Capabilities, Trait

_COPIED_LAYOUTS = {
    "row-major": Trait.STRIDED,
    "positive": Trait.REVERSED | Trait.OVERLAPPING,
    "any": Trait.OVERLAPPING,
}


class Plugin(Adapter):
    def __init__(self, described: Framework) -> None:
        _check(described)
        self._described = described
        self.name = self.title = described.name
        self.types, self.immutable = described.types, described.immutable
        self.native_dtypes = described.dtypes if isinstance(described.dtypes, Mapping) else {}
        self.is_target = type(described).adopt is not Framework.adopt

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, self.types):
            return None
        is_exposed = getattr(self._described.expose, "__func__", None) is Framework.expose
        spec = protocols.spec(cls) if is_exposed else None
        return _core.Reader(self, spec, fallback=self._read, immutable=self.immutable)

    def _read(self, x: Any) -> object:
        exposed = self._described.expose(x)
        if isinstance(exposed, _core.Tensor):
            return exposed
        if dlpack.is_capsule(type(exposed)):
            return _core.read_capsule(exposed, x)
        if exposed is x or isinstance(exposed, self.types):
            return protocols.read_any(exposed)
        return _core.read_raw(exposed)

    def new_backend(self, device_type: int) -> Backend:
        described = self._described
        if device_type != HOST or not self.is_target:
            return NOWHERE
        capabilities = Capabilities(
            frozenset(described.dtypes),
            max_rank=described.max_rank,
            alignment=described.alignment,
            copied_layouts=_COPIED_LAYOUTS[described.strides],
            is_immutable=described.immutable,
        )
        return backend_of(capabilities, described.adopt)


def _check(described: Framework) -> None:
    """Finds a mistake in a description before any conversion depends on it."""
    name, types = getattr(described, "name", None), described.types
    demands = {
        "name must be a word in lower case, without dots": (
            isinstance(name, str) and name == name.strip().lower() != "" and "." not in name
        ),
        "types must be a tuple of its tensor classes": (
            isinstance(types, tuple)
            and all(isinstance(each, type) and each is not object for each in types)
        ),
        f"dtypes must be among {', '.join(BY_NAME)}": set(described.dtypes) <= set(BY_NAME),
        "alignment must be a power of two, up to 256": described.alignment
        in [1 << n for n in range(9)],
        f"strides must be one of {list(_COPIED_LAYOUTS)}": described.strides in _COPIED_LAYOUTS,
        "max_rank must be an integer": isinstance(described.max_rank, int),
    }
    for demand, is_met in demands.items():
        if not is_met:
            raise ValueError(f"{type(described).__name__}.{demand}")
