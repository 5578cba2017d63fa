"""Random views of one buffer, so that a test can look at every byte around them."""

import numpy as np
from hypothesis import strategies as st

from support import dtype_of
from support.layouts import DTYPES

shapes = st.lists(st.sampled_from([1, 2, 3, 5, 9, 4, 0]), max_size=3).map(tuple)
dtypes = st.sampled_from(DTYPES)
_MOST_BYTES = 9**3 * 8 * 16 + 64  # that a view can span
_NOISE = np.resize(np.array([1, 0, 0, 1, 1, 1, 0], "uint8"), _MOST_BYTES)


def casts_to(name):
    """The dtypes whose small whole numbers a fill takes into this one."""
    barred = ("complex", "float") if name == "bool" else () if "complex" in name else ("complex",)
    return st.sampled_from([each for each in DTYPES if not any(word in each for word in barred)])


def noise():
    """Bytes that are valid, and small, in every dtype."""
    return _NOISE.copy()


@st.composite
def layouts(draw, shape, name, broadcasts=False):
    """A function that gives a view of a buffer: stepped, reversed, permuted, off alignment."""
    dtype = dtype_of(name)
    if dtype.kind in "iufc" and dtype.char in "hilHILefdFD" and draw(st.integers(0, 5)) == 5:
        dtype = dtype.newbyteorder()
    offset = draw(st.sampled_from([0, dtype.itemsize, 1, 16, 48]))
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in draw(st.permutations(range(len(shape))))[::-1]:
        factor = draw(st.sampled_from([1, 1, 2, -1, -2, 0][: 6 if broadcasts else 5]))
        strides[axis] = step * factor
        offset += max(0, -strides[axis] * (shape[axis] - 1))
        step *= max(1, abs(factor) * shape[axis])
    return lambda buffer: np.ndarray(shape, dtype, buffer, offset, strides)


def filled(view, start=0):
    """With values that every dtype holds exactly."""
    view[...] = ((start + np.arange(view.size)) % 7).reshape(view.shape).astype(view.dtype)
    return view


def cast(values, dtype):
    """By way of a standard type, since ml_dtypes cannot cast between all of its own."""
    return values.astype("complex128" if values.dtype.kind == "c" else "float64").astype(dtype)
