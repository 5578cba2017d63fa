"""A table's numbers are converted, and its other columns are named."""

import datetime

import numpy as np
import pytest

import strideway as sw

COLUMNS = {"x": [1.0, 2.0], "name": ["a", None], "day": [datetime.datetime(2020, 1, 1)] * 2}
TABLES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


@pytest.mark.parametrize("library", TABLES)
def test_they_are_left_behind_with_a_fix(library):
    table = getattr(pytest.importorskip(library), TABLES[library])(COLUMNS)
    with pytest.warns(sw.UnconvertedWarning, match="2 leaves"):
        result = sw.convert(table, "numpy")
    assert result["x"].tolist() == [1, 2] and len(result["name"]) == 2
    skipped = sw.explain(table, "numpy").skipped
    assert list(skipped) == ["name", "day"]
    for path, reason in skipped.items():
        exec(reason.fix, names := {"x": result[path], "np": np})
        assert not sw.explain([names["x"]], "numpy").skipped


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_column_of_numbers_with_nulls_still_raises(library):
    table = getattr(pytest.importorskip(library), TABLES[library])({"x": [1, None]})
    with pytest.raises(sw.ConversionError, match=r"at 'x'.*null"):
        sw.convert(table, "numpy")
