"""Turns the many spellings of `to`, `dtype` and `device` into one value each."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from .. import _frameworks
from .._adapter.adapter import Adapter
from .._adapter.memo import memoise_by
from .._core import Memo, Target
from .._errors import refusal, type_name
from .._frameworks.strideway import VIEW
from .._model import dtypes
from .._model.devices import SEVERAL, AnyStream, Device, parse_device
from .._model.facts import Element, ExactDType, LeafDType, WantedDType
from . import registry

_DTYPE_ALIASES = {
    "boolean": "bool", "half": "float16", "double": "float64", "long": "int64",
    "fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16",
    "f32": "float32", "f64": "float64",
}  # fmt: skip
_BUILTIN_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Conversion(NamedTuple):
    """A tensor and its options, as `_core.convert_each` takes them."""

    x: Any
    target: Target
    dtype: WantedDType | None
    copy: bool | None
    writable: bool | None
    stream: AnyStream | None
    contiguous: bool
    replica_of: int | None = None  # an earlier conversion, whose copy serves this one too


def target_of(adapter: Adapter, device: Device | None = None) -> Target:
    if not adapter.is_target:
        message = f"{adapter.title} is a source only"
        raise refusal("target", message, 'convert to "numpy" or "pyarrow", and build it from that')
    number = -1 if device is None or device.number is None else device.number
    return Target(
        adapter,
        setting=adapter.setting,
        has_host_devices=adapter.has_host_devices,
        device=device,
        dlpack_device=(device.type if device else 0, number),
        annotate=adapter.annotate,
        has_sharding=device is not None and device.sharding is not None,
        is_reusable=device is None or device.kind != SEVERAL,  # equal meshes may have other groups
    )


VIEW_TARGET = target_of(VIEW)


def _suggest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f' (did you mean "{close[0]}"?)' if close else ""


def _adapter_named(to: str | ModuleType) -> Adapter:
    spelled = to.__name__ if isinstance(to, ModuleType) else to
    word = spelled.strip().lower()
    adapter = registry.named(word.partition(".")[0]) or _from_namespace(
        to if isinstance(to, ModuleType) else sys.modules.get(spelled)
    )
    if adapter is None and word.partition(":")[0] in ("cpu", "cuda"):
        message = f'"{spelled}" is a device, and `to` names a framework'
        raise refusal("target", message, f'to="torch", device="{word}"  # or another framework')
    if adapter is None:
        names = [*_frameworks.KNOWN, *registry.added]
        raise refusal(
            "target",
            f'"{spelled}" is not a known framework{_suggest(word, [*_frameworks.NAMES, *names])}',
            "use one of " + ", ".join(f'"{name}"' for name in names) + ", or an array API module",
        )
    return adapter


def _from_namespace(namespace: Any) -> Adapter | None:
    return registry.for_namespace(namespace) if hasattr(namespace, "from_dlpack") else None


def _adapter_of_class(cls: type) -> Adapter:
    adapter = registry.adapter_of(cls)
    if adapter is None and hasattr(cls, "__array_namespace__"):
        adapter = _from_namespace(sys.modules.get(cls.__module__.partition(".")[0]))
    if adapter is None or adapter.dtype_from(cls):  # as np.float32 is a scalar's class
        message = f"the class {type_name(cls)} is not a framework's tensor class"
        raise refusal("target", message, 'call it as in sw.convert(x, "jax", dtype="float32")')
    return adapter


def _adapter_of_example(example: Any) -> Adapter:
    adapter = registry.adapter_of(type(example))
    if adapter is None and hasattr(type(example), "__array_namespace__"):
        adapter = _from_namespace(example.__array_namespace__())
    if adapter is None:
        raise refusal(
            "target",
            f"`to` must be a framework's name, module or tensor, not {type_name(type(example))}",
            'call it as in sw.convert(x, "jax")',
        )
    return adapter


def find_target(to: Any, device: Any = None) -> Target:
    is_named = isinstance(to, str | ModuleType | type)
    if isinstance(to, type):
        adapter = _adapter_of_class(to)
    else:
        adapter = _adapter_named(to) if is_named else _adapter_of_example(to)
    if device is not None:
        return target_of(adapter, adapter.own_device(_find_device(device)))
    return target_of(adapter, None if is_named else adapter.device_of(to))


def memoise_example(example: Any) -> Target | Memo[Target]:
    """The target of any example of this one's type."""
    adapter = _adapter_of_example(example)
    if adapter is not registry.adapter_of(type(example)):  # each may name another namespace
        return Memo(None, find_target)
    return memoise_by(find_target, adapter.placement, example)


def _find_device(device: Any) -> Device:
    if isinstance(device, Device):
        return device
    if isinstance(device, str):
        found = parse_device(device)
    else:
        answers = (each.device_from(device) for each in registry.related_to(type(device)))
        found = next(filter(None, answers), None)
    if found is None:
        raise refusal("target-device", f"{device!r} is not a device", 'device="cpu"')
    return found


def place(x: Any, adapter: Adapter, asked: Device | None) -> tuple[Device | None, bool]:
    """For the target's own tensor: the result's device, and whether `x` is elsewhere."""
    here = adapter.device_of(x)
    if asked is None or here is None:
        return asked or here, False
    if asked.kind == SEVERAL:
        return asked, not _is_same_sharding(here.native, asked.native)
    numbers = {here.number, asked.number} - {None}
    is_resharded = asked.sharding is not None and asked.sharding != here.sharding
    return asked, here.kind != asked.kind or len(numbers) > 1 or is_resharded


def memoise_place(x: Any, adapter: Adapter, asked: Device | None) -> object:
    """`place` and whether the result needs restoring, for any tensor of this one's type."""

    def compute(x: Any) -> tuple[Device | None, bool, bool]:
        device, moves = place(x, adapter, asked)
        has_sharding = device is not None and device.sharding is not None
        return device, moves, has_sharding or adapter.is_weakly_typed(x)

    return memoise_by(compute, adapter.placement, x)


def _is_same_sharding(here: Any, asked: Any) -> bool:
    """A mesh without placements is met by any."""
    if isinstance(here, tuple) and isinstance(asked, tuple) and asked[1] is None:
        return bool(here[0] == asked[0])
    return bool(here == asked)


def find_dtype(dtype: Any) -> WantedDType:
    wanted = _dtype_named(dtype) if isinstance(dtype, str) else _dtype_from_object(dtype)
    if wanted is None:
        hint = _suggest(dtype, dtypes.BY_NAME) if isinstance(dtype, str) else ""
        raise refusal(
            "dtype",
            f"{dtype!r} is not a dtype that Strideway can produce{hint}",
            'name a numeric type in this machine\'s byte order, such as dtype="float32"',
        )
    return wanted


@lru_cache(maxsize=256)  # since the plan cache knows a dtype by its identity
def for_one_leaf(
    scalar: dtypes.DType, element: Element | None, is_exact: bool = False
) -> LeafDType:
    return (ExactDType if is_exact else LeafDType)(scalar, element)


def _dtype_named(spelled: str) -> WantedDType | None:
    prefix, _, word = spelled.strip().rpartition(".")
    name = _DTYPE_ALIASES.get(word.lower(), word.lower())
    if name in dtypes.BY_NAME:
        return WantedDType(dtypes.BY_NAME[name])
    # "torch.float" is not "float", and letter case matters in NumPy's codes.
    home = _frameworks.NAMES.get(prefix.partition(".")[0].lower()) if prefix else "numpy"
    return _frameworks.load(home).dtype_from(word) if home else None


def _dtype_from_object(dtype: Any) -> WantedDType | None:
    classes = (type(dtype), dtype) if isinstance(dtype, type) else (type(dtype),)
    if classes[-1] is dtype and dtype in _BUILTIN_DTYPES:
        return WantedDType(dtypes.BY_NAME[_BUILTIN_DTYPES[dtype]])
    related = (each for cls in classes for each in registry.related_to(cls))
    return next(filter(None, (each.dtype_from(dtype) for each in related)), None)


def find_flag(name: str, value: Any) -> bool:
    """Accepts 0, 1 and NumPy's booleans. A string such as "false" would be true."""
    if getattr(value, "ndim", 0) == 0 and value in (0, 1):
        return bool(value)
    raise refusal("option", f"{name} must be True, False or None, not {value!r}", f"{name}=None")
