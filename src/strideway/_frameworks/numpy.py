"""NumPy, through its C API.

That API, unlike NumPy's DLPack, carries read-only arrays in every version, any byte order and
stride, and the types of ml_dtypes, and gives writable results from legacy producers.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from .. import _core
from .._adapter.adapter import Adapter, Like, require_version, wanted_by_name
from .._adapter.backend import NOWHERE, Backend, Exporter
from .._adapter.guards import Guard
from .._adapter.masks import refuse_masked
from .._model import dtypes
from .._model.devices import HOST, Device
from .._model.dtypes import DType
from .._model.facts import Access, Capabilities, Element, Mark, WantedDType

require_version("NumPy", np.__version__, "1.26")

MAX_RANK = 32 if np.__version__.startswith("1.") else 64
_STANDARD = {dtype.name: np.dtype(dtype.name) for dtype in dtypes.ALL if dtype.is_standard}


def _introduce(descriptors: Iterable[np.dtype[Any]]) -> None:
    _core.load_numpy({each.num: dtypes.BY_NAME[each.name].number for each in descriptors})


# C has two names for some types, such as a long double of 8 bytes, and NumPy a number for each.
_C_TYPES = tuple(map(np.dtype, "iIlLqQgG"))
_introduce((*_STANDARD.values(), *(each for each in _C_TYPES if each.name in _STANDARD)))


@cache
def _every_descriptor() -> dict[str, np.dtype[Any]]:
    import ml_dtypes  # which can take a second, so only for a dtype that needs it

    names = (name for name in dtypes.BY_NAME if name not in _STANDARD)
    others = {
        name: np.dtype(getattr(ml_dtypes, name)) for name in names if hasattr(ml_dtypes, name)
    }
    _introduce(others.values())
    return _STANDARD | others


class _Descriptors(Mapping[str, "np.dtype[Any]"]):
    def __getitem__(self, name: str) -> np.dtype[Any]:
        return _STANDARD[name] if name in _STANDARD else _every_descriptor()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_every_descriptor())

    def __len__(self) -> int:
        return len(_every_descriptor())


DESCRIPTORS = _Descriptors()


def read_array(x: Any) -> _core.Tensor:
    if x.dtype.name not in _STANDARD and "ml_dtypes" in sys.modules:
        _every_descriptor()
    return _core.read_ndarray(x)


def _read_subclass(x: Any) -> _core.Tensor:
    tensor = read_array(x)
    refuse_masked(x)
    return tensor


def read_scalar(x: Any) -> _core.Tensor:
    tensor = read_array(np.array(x))
    number = dtypes.BY_NAME[tensor.dtype].number
    return _core.describe(tensor.ptr, (), None, number, base=tensor, marks=Mark.COPIED)


def align_allocations(alignment: int) -> Callable[[], object]:
    """For the current context, as NumPy scopes its allocator. Returns what undoes it."""
    internals = sys.modules.get("numpy._core.multiarray") or sys.modules.get(
        "numpy.core.multiarray"
    )
    advises_huge_pages = getattr(internals, "_get_madvise_hugepage", lambda: True)()
    before = _core.set_numpy_allocator(_core.numpy_allocator(alignment, advises_huge_pages))
    return partial(_core.set_numpy_allocator, before)


class _NumPyHost(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(
            DESCRIPTORS.keys(),
            max_rank=MAX_RANK,
            takes_split_items=True,
            says_read_only=True,
            takes_loose_booleans=True,
        )

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return Exporter(_core.Protocol.NDARRAY, descriptor=DESCRIPTORS[dtype.name])


class NumPy(Adapter):
    name = "numpy"
    title = "NumPy"
    is_array_library = True
    follows_aligned = True

    def reader(self, cls: type) -> _core.Reader | None:
        if issubclass(cls, np.generic):
            spec = _core.ReadSpec(_core.Protocol.NDARRAY, via=np.array, marks=Mark.COPIED)
            return _core.Reader(None, spec, fallback=read_scalar)
        if not issubclass(cls, np.ndarray):
            return None
        if cls is np.ndarray:
            return _core.Reader(self, _core.ReadSpec(_core.Protocol.NDARRAY), fallback=read_array)
        has_no_mask = Guard(_core.Call(getattr, ..., "mask", None), None)
        spec = _core.ReadSpec(_core.Protocol.NDARRAY, guards=(has_no_mask,))
        return _core.Reader(self, spec, fallback=_read_subclass)

    def new_backend(self, device_type: int) -> Backend:
        return _NumPyHost() if device_type == HOST else NOWHERE

    def describe(self, x: Any) -> Like | None:
        if isinstance(x, np.generic):
            dtype = self.dtype_from(x.dtype)
            return dtype and Like((), dtype, None, itemgetter(()))
        return super().describe(x)

    def dtype_and_access(self, x: Any) -> tuple[DType, Access]:
        access = Access.WRITABLE if x.flags.writeable else Access.READ_ONLY
        return dtypes.foreign(x.dtype.name), access

    def device_of(self, x: Any) -> Device | None:
        return Device("cpu")

    def placement(self, x: Any) -> tuple[()]:
        return ()

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        try:
            descriptor = np.dtype(spelled)
        except (TypeError, ValueError, SyntaxError):
            return None
        return wanted_by_name(descriptor.name) if descriptor.isnative else None


ADAPTER = NumPy()
