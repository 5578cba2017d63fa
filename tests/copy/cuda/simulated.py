"""The simulated driver, and array libraries that run on it.

Each library has the part of CuPy's interface that Strideway uses, so the real CuPy adapter serves
it. Its kernels are queued, and its allocator hands out at once whatever was freed last.
"""

import contextlib
import ctypes as c
import functools
import gc
import importlib.util
import itertools
import sys
import tempfile
import threading
import time
import types
from pathlib import Path
from unittest import mock

import numpy as np

import strideway as sw
from strideway import _core, _frameworks
from strideway._convert import registry

from support.dlpack import compile_c

BLOCKING = ("cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize")
KERNEL = c.CFUNCTYPE(None, c.c_size_t)
_SIGNATURES = {
    "contents": (c.c_size_t, c.c_size_t),
    "arena": (c.c_size_t, c.c_int),
    "pin": (None, c.c_int, c.c_size_t, c.c_size_t),
    "new_stream": (c.c_size_t, c.c_int, c.c_int),
    "destroy_stream": (None, c.c_size_t),
    "launch": (None, c.c_int, c.c_size_t, KERNEL, c.c_size_t),
    "order": (None, c.c_int, c.c_size_t, c.c_size_t),
    "backlog": (c.c_size_t, c.c_int, c.c_size_t),
    "finish": (None, c.c_int, c.c_size_t),
    "finish_device": (None, c.c_int),
    "begin_capture": (None, c.c_size_t),
    "end_capture": (c.c_size_t, c.c_size_t),
    "replay": (None, c.c_size_t, c.c_size_t),
    "destroy_graph": (None, c.c_size_t),
    "new_context": (c.c_size_t, c.c_int),
    "use_context": (None, c.c_size_t),
    "run_by_itself": (None, c.c_double),
    "free": (None,),
    "step": (None,),
    "context_depth": (c.c_int,),
}


class Driver:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.path = f"{self._folder.name}/libcuda.so.1"
        sources = [
            Path(__file__).with_name(f"simulated_{part}.c") for part in ("driver", "kernels")
        ]
        compile_c("-shared", "-fPIC", "-pthread", "-O1", *sources, "-o", self.path)
        self._library = c.CDLL(self.path)
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(self._library, f"sim_{name}")
            function.restype, function.argtypes = result, parameters
            setattr(self, name, function)
        self._kernels, self._numbers = {}, itertools.count()
        self._run_kernel = KERNEL(lambda number: self._kernels.pop(number)())
        self._unused = [self.arena(0), self.arena(1)]

    def variable(self, name, kind=c.c_int):
        return kind.in_dll(self._library, f"sim_{name}")

    def calls(self, name):
        return self._library.sim_calls(name.encode())

    def fail(self, name, after=0, times=1):
        self._library.sim_fail(name.encode(), after, times)

    def queue(self, device, stream, kernel):
        self._kernels[number := next(self._numbers)] = kernel
        self.launch(device, stream, self._run_kernel, number)

    def take(self, device, size):
        address = self._unused[device]
        self._unused[device] += size
        return address

    def end_capture_and_launch(self, stream):
        self.replay(graph := self.end_capture(stream), stream)
        self.destroy_graph(graph)

    @contextlib.contextmanager
    def capturing(self, stream):
        self.begin_capture(stream.ptr)
        try:
            yield
        finally:
            self.end_capture_and_launch(stream.ptr)

    @contextlib.contextmanager
    def never_calls(self, *names):
        with self.counting(*names) as counts:
            yield
        assert not any(counts), dict(zip(names, counts, strict=True))

    @contextlib.contextmanager
    def counting(self, *names):
        """Yields a list, which afterwards holds how often each was called."""
        before, counts = [self.calls(name) for name in names], []
        yield counts
        counts += [self.calls(name) - was for name, was in zip(names, before, strict=True)]

    @contextlib.contextmanager
    def pinning(self, array):
        self.pin(0, array.ctypes.data, array.ctypes.data + array.nbytes)
        try:
            yield array
        finally:
            self.pin(0, 0, 0)

    @contextlib.contextmanager
    def in_another_context(self):
        """Of the first device, as a green context is."""
        self.use_context(self.new_context(0))
        try:
            yield
        finally:
            self.use_context(0)

    def settle(self):
        """Runs all work, and waits until every release that was behind it has been made."""
        for _ in range(3):  # a release may drop another result
            eventually(self._is_settled)

    def _is_settled(self):
        self.finish_device(0), self.finish_device(1)
        sw.view(b"")  # any call runs the queued releases
        return not _core.releases_pending()


@functools.cache
def driver():
    return Driver()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.0005)


def contents(address, shape, dtype, strides=None):
    """What a kernel sees at a device address."""
    if 0 in shape:
        return np.empty(shape, dtype)
    first = np.frombuffer((c.c_char * 16).from_address(driver().contents(address)), dtype, 1)
    strides = strides or np.empty(shape, dtype).strides
    interface = {"shape": shape, "strides": strides, "typestr": f"V{first.itemsize}", "version": 3}
    holder = types.SimpleNamespace(
        __array_interface__={**interface, "data": (first.ctypes.data, False)}
    )
    return np.asarray(holder).view(dtype)


def mirrored(library, reference):
    """The same layout on the GPU, at the same distance from an aligned address."""
    reaches = np.int64(reference.strides) * (np.int64(reference.shape) - 1).clip(0)
    start, size = -int(reaches[reaches < 0].sum()), int(abs(reaches).sum()) + reference.itemsize
    low = reference.ctypes.data - start
    lead, store = low % 256, c.string_at(low, size if reference.size else 0)
    memory = library.asarray(np.frombuffer(bytes(lead) + store, "u1")).data.mem
    pointer = library.cuda.MemoryPointer(memory, lead + start)
    return library.ndarray(reference.shape, reference.dtype, pointer, reference.strides)


def new_library(name):
    library = types.ModuleType(name)
    state = threading.local()
    pool = {}  # by device and size

    class Device:
        def __init__(self, id):
            self.id = id

        def __enter__(self):
            self._before, state.device = get_device(), self.id

        def __exit__(self, *_):
            state.device = self._before

    def get_device():
        return getattr(state, "device", 0)

    class Stream:
        def __init__(self, *, blocking=False, ptr=None):
            self.device, self._is_own = get_device(), ptr is None
            self.ptr = driver().new_stream(self.device, blocking) if ptr is None else ptr

        def __cuda_stream__(self):
            return 0, self.ptr

        def __enter__(self):
            self._before = vars(state).get(self.device)
            vars(state)[self.device] = self
            return self

        def __exit__(self, *_):
            vars(state)[self.device] = vars(self).pop("_before")

        def __del__(self):
            if self._is_own:
                driver().destroy_stream(self.ptr)

    def get_current_stream(device):
        return vars(state).get(device) or types.SimpleNamespace(ptr=0)

    class Memory:
        def __init__(self, size):
            self.device_id, size = get_device(), -(-size // 256) * 256
            # As in the real allocators, a block is reused only on the stream that it was made for.
            self.stream = get_current_stream(self.device_id).ptr
            self._spares = pool.setdefault((self.device_id, size, self.stream), [])
            self.recorded = set()  # the other streams that `record_stream` has named
            self.ptr = self._spares.pop() if self._spares else driver().take(self.device_id, size)
            library.live += 1

        def __del__(self):
            for other in self.recorded:
                driver().order(self.device_id, other, self.stream)
            self._spares.append(self.ptr)
            library.live -= 1

    class UnownedMemory:
        def __init__(self, ptr, size, owner, device_id):
            self.ptr, self._owner, self.device_id = ptr, owner, device_id

    class MemoryPointer:
        def __init__(self, mem, offset):
            self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def launch(function, *arrays):
        """A kernel holds addresses, and no reference to the memory."""
        device, views = get_device(), [each.seen_by_a_kernel() for each in arrays]
        assert all(each.data.device_id == device for each in arrays), "the wrong device is current"
        driver().queue(device, get_current_stream(device).ptr, lambda: function(*views))

    def compute(function, *arrays):
        with np.errstate(all="ignore"):
            like = np.asarray(function(*(np.zeros(each.shape, each.dtype) for each in arrays)))
        result = ndarray(like.shape, like.dtype)

        def kernel(out, *inputs):
            with np.errstate(all="ignore"):
                out[...] = function(*inputs)

        launch(kernel, result, *arrays)
        return result

    class ndarray:
        __slots__ = ("__weakref__", "data", "dtype", "shape", "strides")

        def __init__(self, shape, dtype, memptr=None, strides=None):
            like = np.empty(shape, dtype)
            self.shape, self.dtype, self.strides = like.shape, like.dtype, strides or like.strides
            self.data = memptr or MemoryPointer(Memory(like.nbytes), 0)

        @property
        def device(self):
            return Device(self.data.device_id)

        def seen_by_a_kernel(self):
            return contents(self.data.ptr, self.shape, self.dtype, self.strides)

        def viewed(self, change):
            """What NumPy's `change` makes of it, without reading it."""
            before = self.seen_by_a_kernel()
            after = change(before)
            offset = self.data.ptr - self.data.mem.ptr + after.ctypes.data - before.ctypes.data
            pointer = MemoryPointer(self.data.mem, offset)
            return ndarray(after.shape, after.dtype, pointer, after.strides)

        def __getitem__(self, index):
            return self.viewed(lambda x: x[index])

        def fill(self, value):
            launch(lambda x: x.fill(value), self)

        def get(self):
            with self.device:
                copy = self.astype(self.dtype)
            driver().finish(self.device.id, get_current_stream(self.device.id).ptr)
            return copy.seen_by_a_kernel().copy()

        def astype(self, dtype, order="C", copy=True):
            return compute(lambda x: x.astype(dtype), self)

    def asarray(values):
        values = np.array(values)
        result = ndarray(values.shape, values.dtype)
        launch(lambda out: np.copyto(out, values), result)
        return result

    ndarray.__module__ = Device.__module__ = name
    vars(library).update(
        __version__="14.0.0",
        live=0,
        ndarray=ndarray,
        empty=ndarray,
        asarray=asarray,
        cuda=types.SimpleNamespace(
            Device=Device,
            Stream=Stream,
            UnownedMemory=UnownedMemory,
            MemoryPointer=MemoryPointer,
            get_current_stream=get_current_stream,
            runtime=types.SimpleNamespace(is_hip=False, getDevice=get_device),
        ),
    )
    return library


@functools.cache
def library(name):
    """A library, and a copy of the CuPy adapter that serves it under that name."""
    made = new_library(name)
    spec = importlib.util.find_spec("strideway._frameworks.cupy")
    adapter = importlib.util.module_from_spec(spec)
    import strideway._adapter.gpu
    import strideway._frameworks.numpy  # noqa: F401  (or the patch would unload it again)

    with mock.patch.dict(sys.modules, cupy=made):
        spec.loader.exec_module(adapter)
    adapter.CuPy.name = adapter.CuPy.title = adapter.CuPyCuda.name = name
    adapter.CuPy.types = (made.ndarray,)
    made.adapter = adapter
    return made


@functools.cache
def _load_kernels():
    """Their self-test waits for the GPU, which would show in whichever test came first."""
    for device in "cuda:0", "cuda:1":
        sw.convert(np.zeros(1), "alpha", device=device).get()


@contextlib.contextmanager
def simulation():
    """Afterwards nothing may have broken a rule of the driver's, and nothing may be left."""
    libraries = library("alpha"), library("beta")
    _core.use_cuda_driver(driver().path)
    violations = driver().variable("violations")
    violations.value = 0
    before = [each.live for each in libraries]
    try:
        # On a machine with a GPU, the real frameworks must not be asked for memory.
        with (
            mock.patch.object(_frameworks, "loaded_allocators", list),
            mock.patch.object(registry, "added", {}),
        ):
            for each in libraries:
                sw.register(each.adapter.ADAPTER)
            _load_kernels()
            yield driver()
    finally:
        driver().fail("")
        gc.collect(1)
        driver().settle()
        if [each.live for each in libraries] != before:
            gc.collect()
            driver().settle()
        _core.forget_lookups()
        _core.use_cuda_driver(None)
    assert violations.value == 0
    assert driver().context_depth() == 0
