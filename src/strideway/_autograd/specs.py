"""Shapes and dtypes, spelled alike for every framework."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._convert.options import find_dtype
from .._core import convert
from .._model import dtypes


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def is_differentiable(self) -> bool:
        return dtypes.BY_NAME[self.dtype].kind in "fc"


@lru_cache(maxsize=1024, typed=True)
def _translate(dtype: Any) -> tuple[tuple[int, ...], str]:
    scalar, element = find_dtype(dtype)
    return (element.shape if element else ()), scalar.name


def spec_of(x: Any) -> Spec:
    """A Warp vector or matrix counts as trailing axes."""
    axes, dtype = _translate(x.dtype)
    return Spec((*x.shape, *axes), dtype)


def dummy_values(spec: Spec) -> Any:
    """Values that few functions reject: indices of zero, and distinct numbers between 0 and 1."""
    if spec.is_differentiable:
        values = np.random.default_rng(0).random(spec.shape, "float32") / 2 + 0.25
    else:
        values = np.full(spec.shape, spec.dtype == "bool")
    return convert(np.asarray(values), "numpy", dtype=spec.dtype)
