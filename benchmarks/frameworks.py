"""The benchmark's matrix: each installed framework's own way to make a tensor and import one."""

import importlib
import importlib.util
import itertools
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = ("float32", "bfloat16", "int64", "bool")
SHAPES = ((32,), (4, 8), (2, 2, 2, 4))


class Framework(NamedTuple):
    module: ModuleType
    tensor: Callable  # its own, from a NumPy array's values
    importers: tuple[Callable, ...]  # the first that gives the right result is the peer


def _numpy(np):
    def tensor(values):
        """Aligned as the others' tensors are, so that every route can share it."""
        store = np.empty(values.nbytes + 64, "uint8")
        array = np.ndarray(values.shape, values.dtype, store, -store.ctypes.data % 64)
        array[...] = values
        return array

    return Framework(np, tensor, (np.from_dlpack,))


def _torch(torch):
    def tensor(values):
        return torch.tensor(values.tolist(), dtype=getattr(torch, values.dtype.name))

    return Framework(torch, tensor, (torch.from_dlpack,))


def _jax(jax):
    def tensor(values):
        return jax.numpy.array(values, copy=True).block_until_ready()

    return Framework(jax, tensor, (jax.numpy.from_dlpack,))


def _warp(wp):
    def tensor(values):
        return wp.array(values, dtype=getattr(wp, values.dtype.name), device="cpu")

    wp.init()
    return Framework(wp, tensor, (wp.from_dlpack,))


def _tensorflow(tf):
    from_capsule = tf.experimental.dlpack.from_dlpack
    return Framework(tf, tf.constant, (lambda x: from_capsule(x.__dlpack__()),))


def _paddle(paddle):
    def tensor(values):
        return paddle.to_tensor(values.tolist(), dtype=values.dtype.name)

    return Framework(paddle, tensor, (paddle.from_dlpack,))


def _mlx(_):
    mx = importlib.import_module("mlx.core")

    def tensor(values):
        return mx.array(values.tolist(), getattr(mx, values.dtype.name.replace("bool", "bool_")))

    return Framework(mx, tensor, (mx.from_dlpack,))


def _pyarrow(pa):
    tensors = pa.FixedShapeTensorArray

    def tensor(values):
        own = _numpy(np).tensor(values)
        return pa.array(own) if own.ndim == 1 else tensors.from_numpy_ndarray(own)

    def constructor(x):
        if not isinstance(x, np.ndarray):  # it would walk any other tensor in Python
            x = np.asarray(x)
        return pa.array(x) if x.ndim == 1 else tensors.from_numpy_ndarray(x)

    by_dlpack = (getattr(cls, "from_dlpack", None) for cls in (pa.Array, tensors))
    return Framework(pa, tensor, (*filter(None, by_dlpack), constructor))


def _tvm_ffi(tvm_ffi):
    def tensor(values):
        """It has no tensors of its own making."""
        maker = "torch" if values.dtype.name == "bfloat16" else "numpy"
        return tvm_ffi.from_dlpack(framework(maker).tensor(values))

    return Framework(tvm_ffi, tensor, (tvm_ffi.from_dlpack,))


_LOADERS = {
    loader.__name__[1:]: loader
    for loader in (_numpy, _torch, _jax, _warp, _tensorflow, _paddle, _mlx, _pyarrow, _tvm_ffi)
}
INSTALLED = [name for name in _LOADERS if importlib.util.find_spec(name)]
PAIRS = list(itertools.permutations(INSTALLED, 2))


@cache
def framework(name):
    return _LOADERS[name](importlib.import_module(name))


def values_of(dtype, shape):
    return (np.arange(np.prod(shape)) % 3).reshape(shape).astype(getattr(ml_dtypes, dtype, dtype))


def sources(name):
    """The values and the tensor, for each dtype and shape that the framework can hold."""
    for values in itertools.starmap(values_of, itertools.product(DTYPES, SHAPES)):
        try:
            yield values, framework(name).tensor(values)
        except (AttributeError, TypeError, ValueError, NotImplementedError, ModuleNotFoundError):
            continue


def spellings(name):
    """The ways to name a target."""
    example = framework(name).tensor(values_of("float32", (2,)))
    return {
        "string": name,
        "module": framework(name).module,
        "class": type(example),
        "example": example,
    }


def peer_for(name, x, is_right):
    """The target's own call for `x`, or None if it has none that works."""
    for importer in framework(name).importers:
        try:
            if is_right(importer(x)):
                return partial(importer, x)
        except Exception:  # each refuses in its own way
            continue
    return None
