"""Devices, by DLPack's numbers and by the names that people give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

HOST, CUDA, METAL, ROCM, ONEAPI = 1, 2, 8, 10, 14
MESH = 254  # stands for several devices
UNREACHABLE = 255  # stands for any device that DLPack has no number for
SEVERAL = "several"  # the kind of a Device that is a sharding

_TYPES = {"cpu": HOST, "cuda": CUDA, "metal": METAL, "rocm": ROCM, "oneapi": ONEAPI}
_KINDS = {number: kind for kind, number in _TYPES.items()} | {4: "opencl", 7: "vulkan"}
_ALIASES = {"gpu": "cuda", "mps": "metal", "xpu": "oneapi"}
# Pinned memory is the host's, and managed memory is CUDA's.
_RELABELLED = {3: HOST, 11: HOST, 13: CUDA}


class Device(NamedTuple):
    kind: str
    number: int | None = None  # None for any
    native: Any = None
    committed: bool = True  # False where the framework may still move the tensor
    sharding: Any = None  # the framework's, if it is over this one device and says more than that

    @property
    def type(self) -> int:
        return MESH if self.kind == SEVERAL else _TYPES.get(self.kind, UNREACHABLE)


class Stream(NamedTuple):
    """A CUDA stream. Where nothing need be kept, its handle stands for it."""

    handle: int
    owner: object = None  # destroying this object would destroy the stream
    is_proxy: bool = False  # the producer works on another, which it has not named
    # For a framework that computes on a stream that it does not name: makes this one wait for it.
    join: Callable[[], None] | None = None


AnyStream = Stream | int
LEGACY_STREAM = 1


def plain_type(device_type: int) -> int:
    return _RELABELLED.get(device_type, device_type)


def plain_kind(kind: str) -> str:
    return _ALIASES.get(kind, kind)


def kind_of(device_type: int) -> str:
    return _KINDS.get(device_type, f"dlpack-device-{device_type}")


def device_name(device_type: int, number: int) -> str:
    return "cpu" if device_type == HOST else f"{kind_of(device_type)}:{number}"


def parse_device(text: str) -> Device | None:
    kind, colon, number = text.strip().lower().partition(":")
    kind = plain_kind(kind)
    if kind not in (*_TYPES, "tpu", "meta") or (colon and not number.isdecimal()):
        return None
    return Device(kind, int(number) if colon else None) if len(number) < 9 else None
