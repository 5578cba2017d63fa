"""One way to drive each framework on a GPU, so that a check can run on any pair of them."""

from __future__ import annotations

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

DELAY_SECONDS = 0.1  # far longer than the host needs to run ahead and do its harm
_LARGE = 64 << 20  # elements of the buffer that keeps a GPU busy


class GpuFramework(ABC):
    """Its work goes to its current stream on the first GPU. Only `get` and `finish` wait."""

    name: str
    is_mutable = True

    def __init__(self) -> None:
        self.library: Any = import_module(self.name)
        self._repeats = 0
        self._large: Any = None

    @abstractmethod
    def array(self, values: NDArray[Any]) -> Any: ...

    @abstractmethod
    def full(self, size: int, value: float) -> Any:
        """A float32 vector, which a kernel fills."""

    @abstractmethod
    def clone(self, x: Any) -> Any: ...

    @abstractmethod
    def get(self, x: Any) -> NDArray[Any]: ...

    @abstractmethod
    def address(self, x: Any) -> int: ...

    @abstractmethod
    def side_stream(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def finish(self) -> None: ...

    # The rest of these are only for a framework that is mutable, or only for one that is not.

    def fill(self, x: Any, value: float) -> None:
        x.fill_(value)

    def pinned(self, size: int) -> Any:
        """A float32 vector in pinned host memory."""
        raise NotImplementedError

    def captured(self, work: Callable[[], Any]) -> Any:
        """Captures `work` in a graph, launches that, and waits for it."""
        raise NotImplementedError

    def donate(self, x: Any) -> bool:
        """Whether a step that asks for the array's memory got it."""
        raise NotImplementedError

    def from_dlpack(self, x: Any) -> Any:
        return self.library.from_dlpack(x)

    def keep_busy(self) -> None:
        if self._large is None:
            self._large = self.full(_LARGE, 0)
        self.fill(self._large, 0)

    def delay(self) -> None:
        """Queues about `DELAY_SECONDS` of work, however fast the GPU is."""
        if not self._repeats:
            self.keep_busy()
            self.finish()
            start = time.perf_counter()
            for _ in range(10):
                self.keep_busy()
            self.finish()
            self._repeats = 1 + int(10 * DELAY_SECONDS / (time.perf_counter() - start))
        for _ in range(self._repeats):
            self.keep_busy()


class Torch(GpuFramework):
    name = "torch"

    def array(self, values: NDArray[Any]) -> Any:
        return self.library.from_numpy(values).cuda()

    def full(self, size: int, value: float) -> Any:
        return self.library.full((size,), float(value), device="cuda")

    def clone(self, x: Any) -> Any:
        return x.clone()

    def get(self, x: Any) -> NDArray[Any]:
        return np.asarray(x.cpu())

    def address(self, x: Any) -> int:
        return int(x.data_ptr())

    def side_stream(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self.library.cuda.stream(self.library.cuda.Stream())
        return context

    def finish(self) -> None:
        self.library.cuda.current_stream().synchronize()

    def pinned(self, size: int) -> Any:
        return self.library.empty(size, pin_memory=True)

    def captured(self, work: Callable[[], Any]) -> Any:
        cuda = self.library.cuda
        with cuda.graph(graph := cuda.CUDAGraph()):
            result = work()
        graph.replay()
        self.finish()
        return result


class CuPy(GpuFramework):
    name = "cupy"

    def array(self, values: NDArray[Any]) -> Any:
        return self.library.asarray(values)

    def full(self, size: int, value: float) -> Any:
        self.fill(x := self.library.empty(size, "float32"), value)
        return x

    def fill(self, x: Any, value: float) -> None:
        x.fill(value)

    def clone(self, x: Any) -> Any:
        return x.astype(x.dtype)

    def get(self, x: Any) -> NDArray[Any]:
        return np.asarray(x.get())

    def address(self, x: Any) -> int:
        return int(x.data.ptr)

    def side_stream(self) -> AbstractContextManager[Any]:
        stream: AbstractContextManager[Any] = self.library.cuda.Stream(non_blocking=True)
        return stream

    def finish(self) -> None:
        self.library.cuda.get_current_stream().synchronize()

    def pinned(self, size: int) -> Any:
        return np.frombuffer(self.library.cuda.alloc_pinned_memory(4 * size), "float32", size)

    def captured(self, work: Callable[[], Any]) -> Any:
        with self.side_stream() as stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
            graph.launch(stream)
            self.finish()
        return result


class Warp(GpuFramework):
    name = "warp"

    def array(self, values: NDArray[Any]) -> Any:
        dtype = self.library.dtype_from_numpy(values.dtype)
        return self.library.array(values, dtype=dtype, device="cuda:0")

    def full(self, size: int, value: float) -> Any:
        return self.library.full(size, float(value), dtype=self.library.float32, device="cuda:0")

    def clone(self, x: Any) -> Any:
        return self.library.clone(x)

    def get(self, x: Any) -> NDArray[Any]:
        self.finish()  # it downloads on the default stream
        return np.asarray(x.numpy())

    def address(self, x: Any) -> int:
        return int(x.ptr)

    def side_stream(self) -> AbstractContextManager[Any]:
        stream = self.library.Stream("cuda:0")
        scope: AbstractContextManager[Any] = self.library.ScopedStream(stream, sync_enter=False)
        return scope

    def finish(self) -> None:
        self.library.synchronize_stream(self.library.get_stream("cuda:0"))

    def pinned(self, size: int) -> Any:
        return self.library.empty(size, dtype=self.library.float32, device="cpu", pinned=True)

    def captured(self, work: Callable[[], Any]) -> Any:
        with self.library.ScopedCapture("cuda:0") as capture:
            result = work()
        self.library.capture_launch(capture.graph)
        self.finish()
        return result


class Jax(GpuFramework):
    name = "jax"
    is_mutable = False

    def __init__(self) -> None:
        super().__init__()
        jax = self.library
        self._numpy = import_module("jax.numpy")
        self._device = jax.devices("gpu")[0]
        self._step = jax.jit(self._numpy.negative, donate_argnums=0)

    def array(self, values: NDArray[Any]) -> Any:
        return self.library.device_put(values, self._device)

    def full(self, size: int, value: float) -> Any:
        return self._numpy.full(size, value, "float32")

    def clone(self, x: Any) -> Any:
        return self._numpy.copy(x)

    def get(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def address(self, x: Any) -> int:
        return int(x.unsafe_buffer_pointer())

    def side_stream(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def finish(self) -> None:
        self.full(1, 0).block_until_ready()

    def donate(self, x: Any) -> bool:
        self._step(x)
        return bool(x.is_deleted())

    def from_dlpack(self, x: Any) -> Any:
        return self._numpy.from_dlpack(x)

    def keep_busy(self) -> None:
        """In long steps, since it lets the host queue only a few dozen."""
        if self._large is None:
            self._large = self._numpy.zeros((4096, 4096), "float32")
        self._numpy.matmul(self._large, self._large, precision="highest")


@contextlib.contextmanager
def side_streams(*frameworks: GpuFramework) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in frameworks:
            stack.enter_context(each.side_stream())
        yield


# By the package that must be installed. A child process builds each from its name.
FRAMEWORKS = {each.name: f"{__name__}:{each.__name__}" for each in (Torch, Jax, CuPy, Warp)}
