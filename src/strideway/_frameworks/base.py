"""What an adapter provides. It describes its framework, and leaves every choice to the planner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .. import _core, _dtypes
from .._dtypes import DType
from .._errors import ConversionError, error_from, refusal
from .._facts import Access, Capabilities, Device, Element, WantedDType
from .._wording import off_host

_DEVICE_KINDS = ("cpu", "cuda", "gpu", "rocm", "mps", "metal", "xpu", "tpu", "meta")


class Handover(NamedTuple):
    """How memory becomes the framework's tensor.

    The C core wraps the memory in a carrier: a `Tensor` for None, a legacy capsule for a dtype's
    number, a NumPy array for a NumPy dtype, and the framework's tensor for its exchange API.
    """

    carrier: object = None
    finish: Callable[[Any, Device | None], Any] | None = None
    result_reader: _core.Reader | None = None  # a tagged one, so that round trips are recognised


class Framework(ABC):
    name: str  # as `to` spells it
    title: str  # as prose spells it
    setting: Callable[[], int] | None = None  # read on each call, and passed to `capabilities`
    follows_aligned = False  # sw.aligned() governs its allocations
    has_host_devices = False  # its tensors in host memory can be on different devices

    @abstractmethod
    def reader(self, cls: type) -> _core.Reader | None:
        """How to read instances of `cls`, or None if they are not this framework's tensors."""

    @abstractmethod
    def capabilities(self, setting: int) -> Capabilities:
        """Called only when the framework is the target."""

    @abstractmethod
    def handover(self, dtype: DType, element: Element | None) -> Handover:
        """For a dtype that `capabilities` lists."""

    def hook_allocator(self) -> None:  # noqa: B027
        """Makes host allocations follow `block_alignment`. May be called many times."""

    def glance(self, x: Any) -> tuple[DType, Access]:
        """What can be said of a tensor that could not be read."""
        return _dtypes.foreign(str(x.dtype).rpartition(".")[2]), Access.WRITABLE

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        """Translates one of the framework's dtype objects, or its own name for one."""
        return None

    def device_from(self, device: Any) -> Device | None:
        """Translates one of the framework's device objects."""
        return None

    def device_of(self, x: Any) -> Device | None:
        """Where one of its tensors is; None if that is not yet settled."""
        return Device("cpu")

    def own_device(self, device: Device) -> Device:
        """Checks that the framework has a device that was asked for, and fills in `native`."""
        return device


def guard(
    question: object,
    expected: object,
    *,
    given: tuple[object, ...] | None = None,
    dtypes: Iterable[DType] = _dtypes.ALL,
) -> tuple[object, tuple[object, ...] | None, object, int]:
    """Sends a tensor of one of `dtypes` to the careful reader unless the answer is `expected`.

    `question` is a method or property of the tensor's class, or a function of what is `given`.
    """
    return question, given, expected, sum(1 << dtype.number for dtype in dtypes)


def wanted_by_name(name: str) -> WantedDType | None:
    return WantedDType(_dtypes.BY_NAME[name]) if name in _dtypes.BY_NAME else None


def parse_device(text: str) -> Device | None:
    kind, colon, number = text.strip().lower().partition(":")
    if kind not in _DEVICE_KINDS or (colon and not number.isdecimal()):
        return None
    return Device("cuda" if kind == "gpu" else kind, int(number) if colon else None)


def not_on_host(device: object) -> ConversionError:
    return error_from(ConversionError, [off_host(str(device))])


def unexchangeable(dtype: object, fix: str) -> ConversionError:
    return refusal("dtype", f"the dtype {dtype} cannot be exchanged with other frameworks", fix)


def require_version(title: str, version: str, oldest: str) -> None:
    from packaging.version import Version

    if Version(version).release < Version(oldest).release:
        message = f"{title} {version} is older than {oldest}, the oldest that Strideway supports"
        raise refusal("not-installed", message, f"upgrade {title}")
