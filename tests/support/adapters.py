"""Every installed adapter, and ways to make and judge its tensors without Strideway.

The fallbacks serve any framework, so a new adapter needs nothing here.
"""

import importlib
import importlib.util

import numpy as np

import strideway as sw
from strideway import _frameworks
from strideway._convert import options

from . import address as core_address
from . import dtype_of, torch, wp
from . import values as core_values

NAMESPACES = ["array_api_strict"]  # targets that have no adapter of their own
SOURCE_ONLY = ["pandas", "polars"]
ADAPTERS = [
    name
    for name in (*_frameworks.KNOWN, *NAMESPACES)
    if name != "cupy" and importlib.util.find_spec(name)  # CuPy has no host memory
]
TARGETS = [name for name in ADAPTERS if name not in SOURCE_ONLY]


def target(name):
    return importlib.import_module(name) if name in NAMESPACES else name


def limits(name):
    framework = options.find_target(target(name)).adapter
    return framework.capabilities()


def package_of(x):
    return type(x).__module__.partition(".")[0].replace("jaxlib", "jax")


def _arrow_items(x):
    x = getattr(x, "storage", x)
    return _arrow_items(x.flatten()) if hasattr(x.type, "list_size") else x


def values(x):
    package = package_of(x)
    if package == "pyarrow":
        shape = (len(x), *getattr(x.type, "shape", ()))
        return _arrow_items(x).to_numpy(zero_copy_only=False).reshape(shape)
    if package == "paddle":
        name = x.dtype.name.lower()
        return (
            (x.astype("float32") if "float8" in name or name == "bfloat16" else x)
            .numpy()
            .astype(dtype_of(name))
        )
    if package == "mlx" and "bfloat16" in str(x.dtype):
        return np.array(x.astype(importlib.import_module("mlx.core").float32)).astype(
            dtype_of("bfloat16")
        )
    if package == "tvm_ffi":
        dtype = dtype_of(sw.view(x).dtype)  # its own name for a complex type raises
        strides = tuple(stride * dtype.itemsize for stride in x.strides)
        interface = {"shape": tuple(x.shape), "strides": strides, "typestr": f"V{dtype.itemsize}"}
        interface["data"] = x.data_ptr() or 256, True
        return np.array(type("Held", (), {"__array_interface__": interface})()).view(dtype)
    if package in NAMESPACES:
        return np.from_dlpack(x)
    return np.asarray(x.numpy()) if package == "tensorflow" else core_values(x)


def address(x):
    package = package_of(x)
    if package == "pyarrow":
        items = _arrow_items(x)
        return items.buffers()[1].address + items.offset * items.type.bit_width // 8
    if package in ("pandas", "polars"):
        return x.to_numpy().ctypes.data
    if package == "mlx":
        mx = importlib.import_module("mlx.core")
        return np.asarray(x.view(mx.uint16) if x.dtype == mx.bfloat16 else x).ctypes.data
    if package == "tensorflow":
        x = importlib.import_module(package).experimental.dlpack.to_dlpack(x)
        return torch.utils.dlpack.from_dlpack(x).data_ptr()
    if hasattr(x, "__array_namespace__") and package in NAMESPACES:
        return np.from_dlpack(x).ctypes.data
    return core_address(x)


def doubled(x):
    """Computed by the framework; None if it does not compute."""
    if package_of(x) == "pyarrow":
        items = _arrow_items(x)
        return (
            importlib.import_module("pyarrow.compute")
            .add(items, items)
            .to_numpy()
            .reshape(values(x).shape)
        )
    return values(x + x) if hasattr(x, "__add__") and package_of(x) != "warp" else None


def made_by(name, x):
    """The framework's own tensor with the values of `x`, and its layout where it can have that.

    None if it cannot hold them. The caller keeps `x` alive.
    """
    library = importlib.import_module("mlx.core" if name == "mlx" else name)
    is_plain, packed = x.dtype.isbuiltin == 1, np.array(x, order="C")
    if name in SOURCE_ONLY:
        fits = is_plain and x.dtype.kind != "c" and x.dtype != "float16"
        fits &= x.ndim == 1 or (name == "polars" and x.ndim > 1 and x.size > 0)
        return (
            (library.Series(x, copy=False) if name == "pandas" else library.Series(packed))
            if fits
            else None
        )
    has = limits(name)
    if x.dtype.name not in has.dtypes or x.dtype.name in has.narrowed:
        return None
    if not has.min_rank <= x.ndim <= has.max_rank or (name == "warp" and not x.ndim):
        return None
    is_aligned = x.ctypes.data % x.itemsize == 0
    if name == "numpy":
        return x
    if name == "torch":
        x = x if is_aligned and min(x.strides, default=0) >= 0 else packed
        if is_plain:
            return torch.from_numpy(x)
        return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))
    if name == "warp" and is_aligned:
        dtype = getattr(wp, x.dtype.name)
        return wp.array(
            ptr=x.ctypes.data, dtype=dtype, shape=x.shape, strides=x.strides, device="cpu"
        )
    if name == "jax":
        return library.device_put(packed)
    if name == "tensorflow":
        return library.constant(packed)
    if name == "mlx" and is_plain:
        flipped = library.array(
            packed[::-1].copy() if x.ndim else packed,
            getattr(library, x.dtype.name.replace("bool", "bool_")),
        )
        return flipped[::-1] if x.ndim else flipped
    if name == "pyarrow" and x.ndim == 1:
        return library.array(np.concatenate([x[:1], x]))[min(len(x), 1) :]
    if name in ("paddle", "tvm_ffi", *NAMESPACES) and is_plain and is_aligned:
        return library.from_dlpack(
            packed if name == "paddle" and min(x.strides, default=0) < 0 else x
        )
    return sw.convert(x, target(name), copy=True)
