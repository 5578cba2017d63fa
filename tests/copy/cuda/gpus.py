"""One way to drive each framework on a GPU, so that a scene can be played on any pair of them."""

import contextlib
import functools

import numpy as np
import pytest
import simulated

from strideway._copy import cuda

CYCLES = 50_000_000  # long enough for the host to run ahead


class CuPyLike:
    is_mutable = has_streams = True

    def __init__(self, name, module):
        self.name, self.cp = name, module

    def array(self, values):
        return self.cp.asarray(values)

    def address(self, x):
        return x.data.ptr

    def fill(self, x, value):
        x.fill(value)

    def clone(self, x):
        return x.astype(x.dtype)

    def get(self, x):
        return x.get()


class Simulated(CuPyLike):
    def side_stream(self):
        return self.cp.cuda.Stream()

    def delay(self):
        """Nothing runs until it is waited for."""

    def finish(self):
        simulated.driver().finish(0, self.cp.cuda.get_current_stream(0).ptr)


class CuPy(CuPyLike):
    def side_stream(self):
        return self.cp.cuda.Stream(non_blocking=True)

    def delay(self):
        spin = "long long end = clock64() + cycles; while (clock64() < end); y = 0;"
        self.cp.ElementwiseKernel("int64 cycles", "int8 y", spin)(CYCLES, self.cp.empty(1, "int8"))

    def finish(self):
        self.cp.cuda.get_current_stream().synchronize()


class Torch:
    is_mutable = has_streams = True

    def __init__(self, name, module):
        self.name, self.torch = name, module

    def array(self, values):
        return self.torch.tensor(values, device="cuda")

    def address(self, x):
        return x.data_ptr()

    def fill(self, x, value):
        x.fill_(value)

    def clone(self, x):
        return x.clone()

    def get(self, x):
        return x.cpu().numpy()

    @contextlib.contextmanager
    def side_stream(self):
        with self.torch.cuda.stream(stream := self.torch.cuda.Stream()):
            yield stream

    def delay(self):
        self.torch.cuda._sleep(CYCLES)

    def finish(self):
        self.torch.cuda.current_stream().synchronize()


class Warp:
    is_mutable = has_streams = True

    def __init__(self, name, module):
        self.name, self.wp = name, module

    def array(self, values):
        return self.wp.array(values, device="cuda:0")

    def address(self, x):
        return x.ptr

    def fill(self, x, value):
        x.fill_(value)

    def clone(self, x):
        return self.wp.clone(x)

    def get(self, x):
        return x.numpy()

    def side_stream(self):
        return self.wp.ScopedStream(self.wp.Stream("cuda:0"), sync_enter=False)

    def delay(self):
        busy = self.wp.empty(1 << 28, dtype=self.wp.float32, device="cuda:0")
        for _ in range(30):
            busy.fill_(1.0)

    def finish(self):
        self.wp.synchronize_stream(self.wp.get_stream("cuda:0"))


class Jax:
    is_mutable = has_streams = False

    def __init__(self, name, module):
        self.name, self.jax = name, module

    def array(self, values):
        return self.jax.device_put(values, self.jax.devices("gpu")[0]) + 0

    def address(self, x):
        return x.unsafe_buffer_pointer()

    def clone(self, x):
        return x + 0

    def get(self, x):
        return np.asarray(x)

    def side_stream(self):
        return contextlib.nullcontext()

    def delay(self):
        busy = self.array(np.zeros((4096, 4096), "float32"))
        for _ in range(20):
            busy = busy @ busy

    def finish(self):
        self.array(np.zeros(1, "float32")).block_until_ready()


REAL = {"torch": Torch, "jax": Jax, "cupy": CuPy, "warp": Warp}
SIMULATED = ("alpha", "beta")


@functools.cache
def _driver_summary():
    return cuda.driver_summary()


def on_gpu(name):
    if name in SIMULATED:
        return Simulated(name, simulated.library(name))
    if "not usable" in _driver_summary():
        pytest.skip("needs an NVIDIA GPU")
    gpu = REAL[name](name, pytest.importorskip(name))
    try:
        gpu.array(np.zeros(1, "float32"))
    except Exception:
        pytest.skip(f"needs a build of {name} with CUDA")
    return gpu
