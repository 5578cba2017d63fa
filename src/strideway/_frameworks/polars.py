"""Polars, as a source. Its `to_numpy` turns nulls into NaN and joins chunks, so both come first."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import polars as pl

from .. import _core
from .._adapter.adapter import Adapter, require_version, unique_columns
from .._errors import has_nulls, unexchangeable
from .._model import dtypes
from .._model.facts import Mark
from .._model.pieces import Piece, end_to_end
from .._model.views import StridedView

require_version("Polars", pl.__version__, "1.0")


def _check_nulls(x: Any) -> None:
    if nulls := x.null_count():
        raise has_nulls(nulls, "x = x.fill_null(value)  # or drop_nulls(); inside arrays, arr.eval")
    if isinstance(x.dtype, pl.Array) and len(x) and x.dtype.size:
        _check_nulls(x.reshape((-1,)) if not isinstance(x.dtype.inner, pl.Array) else x.explode())


def _read_booleans(x: Any) -> _core.Tensor:
    """Only Arrow's interface shows the bits. Without it, Polars unpacks them."""
    if find_spec("pyarrow"):
        from .pyarrow import read_column

        return read_column(x.to_frame().to_arrow().column(0))
    copy = _core.view(x.to_numpy())
    layout = copy.ptr, copy.shape, copy.strides, dtypes.BY_NAME["bool"].number
    return _core.describe(*layout, base=copy, marks=Mark.COPIED)


def _read(x: Any) -> _core.Tensor:
    scalar, shape = x.dtype, (len(x),)
    while isinstance(scalar, pl.Array):
        scalar, shape = scalar.inner, (*shape, scalar.size)  # type: ignore[assignment]
    dtype = dtypes.BY_NAME.get("bool" if scalar == pl.Boolean else str(scalar).lower())
    if dtype is None:
        is_list = isinstance(scalar, pl.List)
        fix = "x = x.list.to_array(n)  # if every list has n items"
        raise unexchangeable(x.dtype, fix if is_list else "cast it to numbers, or leave it out")
    chunks = x.get_chunks()
    for chunk in chunks:
        _check_nulls(chunk)
    if 0 in shape:
        return end_to_end([], shape, dtype)
    if dtype.kind == "b":
        return _read_booleans(x)
    arrays = (chunk.to_numpy(allow_copy=False) for chunk in chunks if len(chunk))
    pieces = [Piece((), StridedView.of(_core.view(array))) for array in arrays]
    return end_to_end(pieces, shape, dtype)


class Polars(Adapter):
    name = "polars"
    title = "Polars"
    is_target = False
    tables = (pl.DataFrame,)

    def reader(self, cls: type) -> _core.Reader | None:
        is_column = issubclass(cls, pl.Series)
        return _core.Reader(self, fallback=_read) if is_column else None

    def columns(self, table: Any) -> Iterable[tuple[Any, Any]]:
        return unique_columns(table.columns, table.get_columns())


ADAPTER = Polars()
