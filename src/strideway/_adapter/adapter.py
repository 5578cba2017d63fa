"""What an adapter provides. It describes its framework, and leaves every choice to the planner."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import Reader, read_raw
from .._errors import refusal
from .._model import dtypes
from .._model.devices import HOST, Device
from .._model.dtypes import DType
from .._model.facts import Access, Capabilities, WantedDType
from .._model.views import Shape
from . import dlpack
from .backend import NOWHERE, Backend
from .memo import Getter

if TYPE_CHECKING:
    from .sharding import Sharding

EXTRA_STATE = "_extra_state"  # ends the name of a module's own state in a state dict


class Like(NamedTuple):
    """What `restore` is to make for one leaf."""

    shape: Shape
    dtype: WantedDType
    device: Device | None
    finish: Callable[[Any], Any] | None = None  # makes the leaf from a plain tensor
    identity: object = None  # if any, it is equal for leaves that are tied


class Adapter:
    """One framework. `reader` is how its tensors come in, and a `Backend` how they go out."""

    name: str  # what `to` calls it
    title: str  # as prose spells it
    types: tuple[type, ...] = ()  # its tensor classes; a built-in adapter is found without them
    tables: tuple[type, ...] = ()  # classes that are trees of columns
    modules: tuple[type, ...] = ()  # classes that `module_loader` takes
    native_dtypes: Mapping[str, Any] = {}  # its own dtype objects, by name
    setting: Callable[[], int] | None = None  # read on each call, and passed to `capabilities`
    # Gives a result what its memory does not say: `annotate(result, source, device)`. It is called
    # if the device has a sharding, or the source is weakly typed. A foreign source is None.
    annotate: Callable[[Any, Any, Device | None], Any] | None = None
    is_target = True
    immutable = False  # its tensors are never written
    follows_aligned = False  # sw.aligned() governs its allocations
    has_host_devices = False  # its tensors in host memory can be on different devices
    is_array_library = False  # its tensors are plain strided arrays, with a reshape method
    shards = False  # it has tensors that lie on several devices, and `sharding`

    def reader(self, cls: type) -> Reader | None:
        """How to read instances of `cls`, or None if they are not this framework's tensors."""
        raise NotImplementedError

    def new_backend(self, device_type: int) -> Backend:
        """Asked once for each kind of device, and only when a tensor is to go there."""
        return NOWHERE

    @cache  # noqa: B019  (adapters live for good)
    def backend(self, device_type: int) -> Backend:
        return self.new_backend(device_type)

    def capabilities(self, device_type: int = HOST) -> Capabilities:
        """Under the framework's present setting."""
        return self.backend(device_type).capabilities(self.setting() if self.setting else 0)

    def columns(self, table: Any) -> Iterable[tuple[Any, Any]]:
        raise NotImplementedError

    def sharding(self) -> Sharding:
        raise NotImplementedError

    def hook_allocator(self) -> None:
        """Makes host allocations follow `block_alignment`. May be called many times."""

    def note_writes(self, tensors: list[Any]) -> None:
        """Called just before Strideway writes into some of its tensors."""

    def finish_reading(self, is_borrowed: Callable[[], bool]) -> None:
        """If it is asynchronous, waits for queued work that may read memory which it borrowed."""

    def check_may_detach(self) -> None:
        """Raises if a batch of its own should have had a gradient, as its items do."""

    def module_loader(self, module: Any) -> Any:
        raise NotImplementedError

    def describe(self, x: Any) -> Like | None:
        """For one of its tensors, which may be abstract. It reads no values."""
        if not self.reader(type(x)):
            return None
        tensor = read_raw(x)
        own = self.dtype_from(x.dtype) if hasattr(x, "dtype") else None
        dtype = own or WantedDType(dtypes.BY_NAME[tensor.dtype])
        place = tensor.ptr, tensor.shape, tensor.strides, tensor.dtype, tensor.device
        may_be_tied = tensor.nbytes and not tensor.readonly
        return Like(tensor.shape, dtype, self.device_of(x), identity=place if may_be_tied else None)

    def as_numbers(self, x: Any) -> Any:
        """One of its tensors, or the plain tensor behind one that is opaque, as a random key is."""
        return x

    def dtype_and_access(self, x: Any) -> tuple[DType, Access]:
        """What can be said of a tensor that could not be read."""
        dtype = getattr(x, "dtype", None)
        known = None if dtype is None else self.dtype_from(dtype)
        access = Access.IMMUTABLE if self.immutable else Access.WRITABLE
        return known.scalar if known else dtypes.foreign(str(dtype).rpartition(".")[2]), access

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        """Translates one of the framework's dtype objects, or its own name for one."""
        natives = self.native_dtypes.items()
        names = (name for name, own in natives if type(own) is type(spelled) and own == spelled)
        return wanted_by_name(next(names, ""))

    def device_from(self, device: Any) -> Device | None:
        """Translates one of the framework's device objects."""
        return None

    def device_of(self, x: Any) -> Device | None:
        """Where one of its tensors is; None if that is not yet settled."""
        return dlpack.device_of(x)

    def is_weakly_typed(self, x: Any) -> bool:
        """Whether one of its tensors takes the dtype of what it is combined with."""
        return False

    def placement(self, x: Any) -> Sequence[Getter] | None:
        """The getters that settle `device_of` and `is_weakly_typed`; None if there are none."""
        is_by_dlpack = type(self).device_of is Adapter.device_of
        return (methodcaller("__dlpack_device__"),) if is_by_dlpack else None

    def own_device(self, device: Device) -> Device:
        """Checks that the framework has a device that was asked for, and fills in `native`."""
        return device


def wanted_by_name(name: str) -> WantedDType | None:
    return WantedDType(dtypes.BY_NAME[name]) if name in dtypes.BY_NAME else None


def require_version(title: str, version: str, oldest: str) -> None:
    from packaging.version import Version

    if Version(version).release < Version(oldest).release:
        message = f"{title} {version} is older than {oldest}, the oldest that Strideway supports"
        raise refusal("not-installed", message, f"upgrade {title}")


def unique_columns(names: Iterable[Any], columns: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
    found: dict[Any, Any] = {}
    for name, column in zip(names, columns, strict=True):
        if name in found:
            raise refusal("tree", f"the table has two columns called {name!r}", "rename one")
        found[name] = column
    return found.items()
