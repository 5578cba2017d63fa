"""Pickles each framework's tensor as its raw elements, and what its type has beside them.

A reducer answers None for a tensor that would lose something this way, or is not in host memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from .. import _core
from .._errors import ConversionError
from .._model import dtypes
from .._process.signals import reraise_interrupt

Reduced = tuple[Any, ...]
Stored = tuple[Any, ...]  # the arguments of a pickled Tensor


def reduce(x: Any) -> Reduced | None:
    """As `__reduce_ex__(5)` would answer."""
    reducer = reducer_of(type(x))
    try:
        return reducer(x) if reducer else None
    except ConversionError:  # sparse, of objects, of structs and so on
        return None


def reducer_of(cls: type) -> Callable[[Any], Reduced | None] | None:
    """Subclasses have none, since they may mean anything."""
    package = _PACKAGES.get(str(cls.__module__).partition(".")[0])
    return _REDUCERS[package] if package and cls in classes_of(package) else None


@cache
def classes_of(package: str) -> tuple[type, ...]:
    module = import_module(package)
    if package == "torch":
        return module.Tensor, module.nn.Parameter
    if package == "jax":
        # The public way to the class is to make an array, which would start a backend.
        arrays = getattr(sys.modules.get("jax._src.array"), "ArrayImpl", None)
        return (arrays or type(module.device_put(0)),)
    return (getattr(module, {"numpy": "ndarray", "warp": "array", "strideway": "Tensor"}[package]),)


def _stored(x: Any) -> Stored:
    stored: Stored = _core.convert(x, "strideway").__reduce_ex__(5)[1]
    return stored


def _load(stored: Stored, to: str, writable: bool | None, dtype: Any = None) -> Any:
    return _core.convert(_core.Tensor(*stored), to, writable=writable, dtype=dtype)


def _reduce_tensor(x: _core.Tensor) -> Reduced | None:
    return (_load, (_stored(x), "strideway", not x.readonly)) if x.device == "cpu" else None


def _reduce_numpy(x: Any) -> Reduced | None:
    dtype = dtypes.BY_NAME.get(x.dtype.name)
    if not dtype or not x.dtype.isnative or x.dtype.metadata:
        return None
    # NumPy's own ways keep a column-major or broadcast layout, and suit only its own dtypes.
    if dtype.is_standard and not x.flags.c_contiguous:
        return None
    return _load, (_stored(x), "numpy", x.flags.writeable)


def _reduce_torch(x: Any) -> Reduced | None:
    if not x.is_cpu:
        return None
    is_parameter = type(x) is import_module("torch").nn.Parameter
    arguments = _stored(x.detach()), is_parameter, x.requires_grad
    grad = x.grad if x.is_leaf or x.retains_grad else None
    return _load_torch, arguments, (grad, vars(x)), None, None, _restore_torch


def _load_torch(stored: Stored, is_parameter: bool, requires_grad: bool) -> Any:
    tensor = _load(stored, "torch", True)
    if is_parameter:
        return import_module("torch").nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _restore_torch(tensor: Any, state: tuple[Any, dict[str, Any]]) -> None:
    grad, attributes = state
    if grad is not None:
        if grad.dtype != tensor.dtype:  # newer versions allow it, when asked
            tensor.grad_dtype = grad.dtype
        tensor.grad = grad
    vars(tensor).update(attributes)


def _reduce_jax(x: Any) -> Reduced | None:
    if x.is_deleted() or [device.platform for device in x.sharding.device_set] != ["cpu"]:
        return None
    if x.weak_type and not _can_weaken():
        return None
    return _load_jax, (_stored(x), x.weak_type)


def _load_jax(stored: Stored, weak_type: bool) -> Any:
    import jax

    # Whatever this process's mode, since narrowing would change the values on their way through.
    with (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64(
        True
    ):
        array = _load(stored, "jax", None)
    return _weakened(array) if weak_type else array


def _weakened(array: Any) -> Any:
    """JAX has no public way to say that an array promotes as a Python number does."""
    array.aval = array.aval.update(weak_type=True)
    return array


@cache
def _can_weaken() -> bool:
    try:
        array = _weakened(_core.convert(memoryview(bytes(4)).cast("f"), "jax"))
        return bool(array.weak_type) and import_module("jax.dtypes").result_type(array, "e") == "e"
    except Exception as error:  # a private entry point can change in any way
        reraise_interrupt(error)
        return False


def _reduce_warp(x: Any) -> Reduced | None:
    if x.device is None or not x.device.is_cpu:
        return None
    stored, dtype = _stored(x), x.dtype
    if "<locals>" in dtype.__qualname__:  # made by a call such as wp.types.vector(5, float)
        if getattr(dtype, "_wp_generic_type_str_", None) not in _WARP_MAKERS:
            return None
        dtype = dtype._wp_generic_type_str_, dtype._shape_, dtype._wp_scalar_type_
    return _load_warp, (stored, dtype, x.grad)


_WARP_MAKERS: dict[str, Callable[[Any, tuple[int, ...], Any], Any]] = {
    "vec_t": lambda types, shape, scalar: types.vector(shape[0], scalar),
    "mat_t": lambda types, shape, scalar: types.matrix(shape, scalar),
    "quat_t": lambda types, shape, scalar: types.quaternion(scalar),
    "transform_t": lambda types, shape, scalar: types.transformation(scalar),
}


@cache  # each call makes a new class, which is a new key for the plan cache
def _warp_dtype(kind: str, shape: tuple[int, ...], scalar: Any) -> Any:
    return _WARP_MAKERS[kind](import_module("warp").types, shape, scalar)


def _load_warp(stored: Stored, dtype: Any, grad: Any) -> Any:
    array = _load(stored, "warp", True, _warp_dtype(*dtype) if isinstance(dtype, tuple) else dtype)
    if grad is not None:
        array.grad = grad
    return array


def nbytes_of(x: Any) -> int:
    """Of a tensor of any class that has a reducer, or a subclass, without waiting for it."""
    if hasattr(x, "capacity"):  # Warp's, which for a slice is that of the whole
        return int(x.size * import_module("warp").types.type_size_in_bytes(x.dtype))
    try:
        return 0 if getattr(x, "is_meta", False) else int(x.nbytes)
    except (RuntimeError, AttributeError) as error:  # sparse or traced
        reraise_interrupt(error)
        return 0


_REDUCERS: dict[str, Callable[[Any], Reduced | None]] = {
    "strideway": _reduce_tensor,
    "numpy": _reduce_numpy,
    "torch": _reduce_torch,
    "jax": _reduce_jax,
    "warp": _reduce_warp,
}
_PACKAGES = {**{name: name for name in _REDUCERS}, "jaxlib": "jax"}
