"""JAX and PyTorch on the simulated driver, each with the habits that its source shows.

Strideway's real backends serve them. Only what would reach the real framework's GPU is replaced.
"""

import contextlib
import ctypes as c
import importlib.util
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import simulated

import strideway as sw
from strideway import _core, _frameworks
from strideway._adapter import dlpack
from strideway._adapter.adapter import Adapter
from strideway._adapter.backend import NOWHERE
from strideway._adapter.guards import OnGpu
from strideway._model import dtypes
from strideway._model.devices import CUDA

from support import dlpack as capsules

_DELETE = c.CFUNCTYPE(None, c.c_void_p)  # which lets go of the GIL, as XLA has when it deletes
_rename = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))
_USED = b"used_dltensor"


class Xla:
    """XLA's GPU client, before it learnt to hold a foreign input while its work runs.

    It computes and allocates on one stream that it never names. It drops an input as soon as the
    work is queued, makes any stream that it exports to wait for an event of its own, and does not
    donate a buffer that has an external reference.
    """

    platform, local_hardware_id = "gpu", 0  # it is its own device

    def __init__(self):
        self.kernels = simulated.new_library("xla")
        self.compute, self.imports = self.kernels.cuda.Stream(), self.kernels.cuda.Stream()
        self.markers = 0

    def get_stream_for_external_ready_events(self):
        return self.imports.ptr

    @contextlib.contextmanager
    def _computing(self):
        with self.kernels.cuda.Stream(ptr=self.compute.ptr):
            yield

    def array(self, values):
        with self._computing():
            return XlaArray(self, self.kernels.asarray(values))

    def run(self, x, dtype=None, *, donate=False):
        """A jitted copy."""
        if donate and x.references:
            raise RuntimeError("Donation requested for buffer with external reference")
        with self._computing():
            return XlaArray(self, x.buffer.astype(dtype or x.buffer.dtype))

    def marker(self):
        self.markers += 1
        return self.array(np.uint8(0))

    def import_(self, tensor, device, committed, unordered=None):
        capsule = (unordered or tensor).__dlpack__(stream=self.imports.ptr)
        simulated.driver().order(0, self.imports.ptr, self.compute.ptr)
        cuda = self.kernels.cuda
        memory = cuda.UnownedMemory(tensor.ptr, tensor.nbytes, _Foreign(capsule), 0)
        buffer = self.kernels.ndarray(tensor.shape, tensor.dtype, cuda.MemoryPointer(memory, 0))
        return XlaArray(self, buffer)


class _Foreign:
    def __init__(self, capsule):
        self._managed = capsules.inside(capsule)
        _rename(capsule, _USED)

    def __del__(self):
        _DELETE(self._managed.deleter)(c.addressof(self._managed))


class _ExternalReference:
    def __init__(self, array):
        self.array = array
        array.references += 1

    def __del__(self):
        self.array.references -= 1


class XlaArray:
    def __init__(self, client, buffer):
        self.client, self.buffer, self.references = client, buffer, 0

    def get(self):
        simulated.driver().finish(0, self.client.compute.ptr)
        return self.buffer.seen_by_a_kernel().copy()

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream == -1:
            raise RuntimeError("CUDA_ERROR_INVALID_HANDLE")
        if stream is None:
            simulated.driver().finish(0, self.client.compute.ptr)
        else:
            simulated.driver().order(0, self.client.compute.ptr, stream)
        buffer = self.buffer
        dtype = dtypes.BY_NAME[buffer.dtype.name].number
        layout = buffer.data.ptr, buffer.shape, buffer.strides, dtype
        exported = _core.describe(*layout, base=_ExternalReference(self), device=(CUDA, 0))
        return exported.__dlpack__(stream=-1)


@contextlib.contextmanager
def xla():
    """The framework "xla", whose backend is JAX's."""
    from strideway._frameworks.jax import cuda, reading

    client = Xla()

    class Backend(cuda.JaxCuda):
        name = "xla"

        def allocate(self, nbytes, number):
            return client.array(np.zeros(nbytes, "uint8"))

    class XlaAdapter(Adapter):
        name = title = "xla"
        types = (XlaArray,)
        immutable = True

        def reader(self, cls):
            if cls is not XlaArray:
                return None
            gpu = OnGpu(0, export=XlaArray.__dlpack__)
            spec = _core.ReadSpec(_core.Protocol.CAPSULE, gpu=gpu)
            return _core.Reader(self, spec, fallback=dlpack.read_dlpack, immutable=True)

        def new_backend(self, device_type):
            return Backend(None) if device_type == CUDA else NOWHERE

    replaced = {
        "gpus": lambda: {0: client},
        "gpu_numbered": lambda number: client,
        "default_device": lambda: client,
        "adopt": client.import_,
        "importer": lambda: lambda like, *place: _core.Call(client.import_, ..., *place),
        "_marker_program": lambda device: client.marker,
    }
    second_handle = lambda: lambda array: XlaArray(client, array.buffer)  # noqa: E731
    with (
        mock.patch.multiple(cuda, **replaced),
        mock.patch.object(reading, "second_handle", second_handle),
    ):
        sw.register(XlaAdapter())
        try:
            yield client
        finally:
            simulated.driver().settle()


@contextlib.contextmanager
def caching_allocator(library):
    """Gives a library PyTorch's `record_stream`, and PyTorch's backend's use of it."""

    def current_stream(number):
        handle = library.cuda.get_current_stream(number).ptr
        is_external = handle in torch.external_streams
        return types.SimpleNamespace(cuda_stream=handle, stream_id=handle if is_external else 3)

    def record_stream(x, stream):
        memory = x.data.mem
        if hasattr(memory, "recorded") and stream.cuda_stream != memory.stream:
            memory.recorded.add(stream.cuda_stream)

    def untyped_storage(x):
        return types.SimpleNamespace(resizable=lambda: hasattr(x.data.mem, "recorded"))

    torch = types.SimpleNamespace(
        allocator="native",
        external_streams=set(),
        Tensor=types.SimpleNamespace(record_stream=record_stream, untyped_storage=untyped_storage),
        cuda=types.SimpleNamespace(
            current_stream=current_stream, get_allocator_backend=lambda: torch.allocator
        ),
    )
    source = Path(_frameworks.__file__).with_name("torch") / "cuda.py"
    spec = importlib.util.spec_from_file_location("strideway._frameworks.torch.cuda", source)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, torch=torch):
        spec.loader.exec_module(module)
    recorder = module.TorchCuda.stream_recorder
    with mock.patch.object(library.adapter.CuPyCuda, "stream_recorder", recorder):
        _core.forget_lookups()
        yield torch
