"""The simulated libraries as frameworks that the checks for a real GPU can drive."""

import contextlib
import os

import numpy as np
import simulated

from strideway._cli.gpu import frameworks


class Alpha(frameworks.CuPy):
    name = "alpha"

    def __init__(self):
        self.library = simulated.library(self.name)

    def side_stream(self):
        return self.library.cuda.Stream()

    def delay(self):
        """Nothing runs until it is waited for."""

    def finish(self):
        simulated.driver().finish(0, self.library.cuda.get_current_stream(0).ptr)

    def from_dlpack(self, x):
        stream = self.library.cuda.get_current_stream(0).ptr or 1
        if not hasattr(x, "tensor"):  # only JAX's stand-in speaks DLPack
            x.__dlpack__(stream=stream)
            return x.buffer
        memory = self.library.cuda.UnownedMemory(x.tensor.ptr, x.tensor.nbytes, x, 0)
        pointer = self.library.cuda.MemoryPointer(memory, 0)
        return self.library.ndarray(x.tensor.shape, x.tensor.dtype, pointer)

    def pinned(self, size):
        self._pinned = memory = np.empty(size, "float32")
        simulated.driver().pin(0, memory.ctypes.data, memory.ctypes.data + memory.nbytes)
        return memory

    def captured(self, work):
        violations = simulated.driver().variable("violations")
        with self.side_stream() as stream:
            with simulated.driver().capturing(stream):
                result = work()
            self.finish()
        if violations.value:
            violations.value = 0
            raise RuntimeError("the capture was invalidated")
        return result


class Beta(Alpha):
    name = "beta"


class Xla(frameworks.GpuFramework):
    name, is_mutable = "xla", False

    def __init__(self, client):
        self.client = client

    def array(self, values):
        return self.client.array(values)

    def full(self, size, value):
        return self.array(np.full(size, value, "float32"))

    def clone(self, x):
        return self.client.run(x)

    def get(self, x):
        return x.get()

    def address(self, x):
        return x.buffer.data.ptr

    def side_stream(self):
        return contextlib.nullcontext()

    def delay(self):
        """As above."""

    def finish(self):
        simulated.driver().finish(0, self.client.compute.ptr)

    def donate(self, x):
        return not x.references

    def from_dlpack(self, x):
        return self.client.import_(x.tensor, self.client, True, unordered=x)


class TorchOnTheHost(frameworks.Torch):
    def full(self, size, value):
        return self.library.full((size,), float(value))

    def pinned(self, size):
        return self.library.empty(size)

    def finish(self):
        """Its work is done at once."""


# For a child process of the command, which builds each from its name.

_simulation = contextlib.ExitStack()


def alpha():
    _simulation.enter_context(simulated.simulation())
    return Alpha()


def broken():
    raise RuntimeError("Torch not compiled with CUDA enabled")


def crashing_beta():
    beta = Beta()
    beta.pinned = lambda size: os.abort()
    return beta
