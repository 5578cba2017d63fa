"""Chooses which loaded frameworks make a copy on a GPU. Nothing here touches memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import _frameworks
from ..._adapter.adapter import Adapter
from ..._adapter.gpu import LAZY, CudaBackend
from ..._model import dtypes
from ..._model.devices import CUDA
from ..._model.dtypes import DType
from ..._model.facts import Facts, Mark
from ..._model.views import StridedView


class Pass(NamedTuple):
    """One sweep over the memory. Most copies are one; a layout that a cast cannot read adds one."""

    backend: CudaBackend | None  # None for the driver's plain copy
    dtype: DType
    word_size: int = 0  # set if it moves bytes without reading them as values


def backends_for(*frameworks: object) -> list[CudaBackend]:
    """The frameworks of the conversion itself, then any other that costs nothing to start."""
    involved = [each for each in frameworks if isinstance(each, Adapter)]
    backends = (each.backend(CUDA) for each in (*involved, *_frameworks.loaded_helpers()))
    return [each for each in dict.fromkeys(backends) if isinstance(each, CudaBackend)]


def backends_of(facts: Facts) -> list[CudaBackend]:
    return backends_for(facts.target, facts.source)


def find_passes(
    view: StridedView, dtype: DType, backends: Sequence[CudaBackend]
) -> list[Pass] | None:
    backends = sorted(backends, key=lambda backend: backend.compiles)
    if Mark.BYTE_SWAPPED not in view.marks and (direct := _value_passes(view, dtype, backends)):
        return direct
    first = _byte_pass(view, backends)
    rest = _value_passes(view.packed()._replace(marks=view.marks & LAZY), dtype, backends)
    return None if first is None or rest is None else [first, *rest]


def _byte_pass(view: StridedView, backends: Sequence[CudaBackend]) -> Pass | None:
    if view.is_row_major and Mark.BYTE_SWAPPED not in view.marks:
        return Pass(None, view.dtype, 1) if backends else None
    for backend in backends:
        for size in (8, 4, 2, 1):
            if (words := view.as_words(size)) and backend.can_copy(words, words.dtype):
                return Pass(backend, view.dtype, size)
    return None


def _value_passes(
    view: StridedView, dtype: DType, backends: Sequence[CudaBackend]
) -> list[Pass] | None:
    # A lazy change goes first and alone, so that a cast is checked on the true values.
    results = [view.dtype] * bool(view.marks & LAZY) + [dtype] * (dtype != view.dtype)
    passes = []
    for result in results:
        is_checked = dtypes.may_overflow(view.dtype, result)
        able = (
            backend
            for backend in backends
            if backend.can_copy(view, result) and (not is_checked or backend.can_check(view.dtype))
        )
        if (backend := next(able, None)) is None:
            return None
        passes.append(Pass(backend, result))
        view = view.packed(dtype=result)
    return passes
