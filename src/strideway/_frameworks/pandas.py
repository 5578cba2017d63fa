"""pandas, as a source. A nullable column is read as its own type, never by way of float."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from .. import _core
from .._adapter.adapter import Adapter, require_version, unique_columns
from .._errors import has_nulls, refusal, unexchangeable
from .._model import dtypes
from .._model.facts import Access, Mark

require_version("pandas", pd.__version__, "2.2")

_NULLABLE = pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray


def _values_of(x: Any) -> Any:
    if isinstance(x.dtype, pd.SparseDtype):
        raise refusal("not-dense", "it is sparse, not dense", "x = x.sparse.to_dense()")
    if isinstance(x.dtype, pd.CategoricalDtype):
        raise unexchangeable(
            "category", "x = x.astype(x.dtype.categories.dtype)  # or take its codes"
        )
    if isinstance(getattr(x, "array", x), _NULLABLE):
        return x.to_numpy(dtype=x.dtype.numpy_dtype)
    plain = x.dtype.numpy_dtype if isinstance(x, pd.arrays.NumpyExtensionArray) else x.dtype
    if isinstance(plain, np.dtype) and plain.name in dtypes.BY_NAME:
        return x.to_numpy()
    raise unexchangeable(x.dtype, "cast it to numbers, or leave the column out")


def _read(x: Any) -> _core.Tensor:
    if isinstance(x, pd.MultiIndex):
        raise unexchangeable("of a MultiIndex", "x = x.to_frame()")
    own = getattr(x, "array", x)
    is_arrow = isinstance(own, pd.arrays.ArrowExtensionArray)
    is_numeric = isinstance(own, _NULLABLE) or (is_arrow and own.dtype.kind in "biuf")
    if is_numeric and (nulls := int(own.isna().sum())):
        raise has_nulls(nulls, "x = x.fillna(value)  # pandas' fill_null; or x.dropna()")
    if is_arrow:
        from .pyarrow import read_column

        return read_column(own.__arrow_array__())
    values = _values_of(x)
    # While a second Series exists, copy-on-write keeps later assignments out of this memory.
    base = values, x.copy(deep=False) if isinstance(x, pd.Series) else None
    layout = values.ctypes.data, values.shape, values.strides
    marks = Mark.NONE if values.dtype.isnative else Mark.BYTE_SWAPPED
    number = dtypes.BY_NAME[values.dtype.name].number
    return _core.describe(*layout, number, base=base, access=Access.READ_ONLY, marks=marks)


class Pandas(Adapter):
    name = title = "pandas"
    is_target = False
    tables = (pd.DataFrame,)

    def reader(self, cls: type) -> _core.Reader | None:
        is_column = issubclass(cls, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray))
        return _core.Reader(self, fallback=_read) if is_column else None

    def columns(self, table: Any) -> Iterable[tuple[Any, Any]]:
        return unique_columns(table.columns, (column for _, column in table.items()))


ADAPTER = Pandas()
