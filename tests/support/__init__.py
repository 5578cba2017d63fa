"""What the tests share. Results are judged by each framework's own account, never Strideway's."""

import contextlib
import importlib
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from packaging.version import Version

import strideway as sw

FRAMEWORKS = [name for name in ("numpy", "torch", "jax", "warp") if importlib.util.find_spec(name)]
measures_memory = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs /proc, and no sanitizer that holds freed memory",
)


class Lazy:
    """A framework, imported at first use. A test that uses a missing one is skipped."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") and attribute not in ("__version__", "_C"):
            raise AttributeError(attribute)  # pytest probes a module's globals
        if attribute == "pytestmark":
            raise AttributeError(attribute)
        return getattr(module(self._name), attribute)


def module(name):
    if name.partition(".")[0] not in FRAMEWORKS:
        pytest.skip(f"{name} is not installed")
    return importlib.import_module(name)


torch, jax, jnp, wp = map(Lazy, ("torch", "jax", "jax.numpy", "warp"))


def version(name):
    return Version(module(name).__version__).release


def needs(*names):
    return pytest.mark.skipif(not set(names) <= set(FRAMEWORKS), reason=f"needs {', '.join(names)}")


def each(parameter, *names):
    """Runs a test for each installed framework, or for those among `names`."""
    return pytest.mark.parametrize(
        parameter, [name for name in FRAMEWORKS if not names or name in names]
    )


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def placed(values, offset=0):
    """A row-major copy that starts `offset` bytes past a multiple of 256."""
    values = np.asarray(values)
    store = np.frombuffer(bytearray(values.nbytes + offset + 256), np.uint8)  # not NumPy's own
    array = np.ndarray(values.shape, values.dtype, store, -store.ctypes.data % 256 + offset)
    array[...] = values
    return array


def ramp(*shape, dtype="float32", offset=0):
    return placed(
        np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype_of(dtype)), offset
    )


def frozen(array):
    array.flags.writeable = False
    return array


def framework_of(x):
    return type(x).__module__.partition(".")[0].replace("jaxlib", "jax")


def own(framework, values):
    """A tensor of the framework's own making, aligned so that every other can share it."""
    array = placed(values)
    if framework == "torch":
        return torch.from_numpy(array).clone()
    if framework == "jax":
        return jax.device_put(array).block_until_ready()
    return wp.array(array, device="cpu", copy=False) if framework == "warp" else array


def address(x):
    if isinstance(x, np.ndarray):
        return x.ctypes.data
    if hasattr(x, "data_ptr"):
        return x.data_ptr()
    return x.unsafe_buffer_pointer() if hasattr(x, "unsafe_buffer_pointer") else x.ptr


def values(x):
    """A NumPy array with the dtype of the same name."""
    if framework_of(x) == "torch":
        dtype = dtype_of(str(x.dtype).removeprefix("torch."))
        flat = torch.empty(x.shape, dtype=x.dtype).copy_(x.detach()).reshape(-1)
        raw = flat.view(torch.uint8).numpy() if flat.numel() else np.empty(0, "uint8")
        return raw.view(dtype).reshape(x.shape)
    return x.numpy() if framework_of(x) == "warp" else np.asarray(x)


def assert_same(result, expected):
    """Bit for bit."""
    got, expected = values(result), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes(), f"{got} != {expected}"


def resident_mib():
    """Not getrusage's peak, which a child process inherits from the much larger test run."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def codes(plan):
    return [reason.code for reason in plan.reasons]


def assert_refused(x, to, code, match=None, **options):
    """Both `convert` and `explain` refuse, for that reason. Returns the message."""
    plan = sw.explain(x, to, **options)
    assert (plan.action, codes(plan)) == ("refuse", [code])
    with pytest.raises(sw.ConversionError, match=match) as caught:
        sw.convert(x, to, **options)
    assert plan.reasons[0].fix in str(caught.value)
    return str(caught.value)


@contextlib.contextmanager
def x64(enabled=True):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", enabled)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


PRELUDE = (
    "import gc, os, sys, threading, time, weakref\nimport numpy as np\nimport strideway as sw\n"
)


def child_command(code, prelude=PRELUDE):
    path = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    return [sys.executable, "-c", path + prelude + textwrap.dedent(code)]


def in_child(code, *, prelude=PRELUDE, timeout=180, check=True, **environment):
    """Runs what may crash or hang."""
    done = subprocess.run(
        child_command(code, prelude),
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **environment},
    )
    assert not check or done.returncode == 0, (
        f"exit status {done.returncode}\n{done.stderr[-3000:]}"
    )
    return done
