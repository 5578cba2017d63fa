"""A JAX thread that still computes while `exit` unloads its libraries crashes the process."""

import sys

import pytest

from support import in_child, needs

pytestmark = [pytest.mark.slow, needs("jax")]

START = """
import os, sys, jax, jax.numpy as jnp, numpy as np
"""
# The C library runs this command after the interpreter has gone.
COUNT_SURVIVORS = """
import ctypes
before = set(os.listdir("/proc/self/task"))
jax.devices()
threads = " ".join(set(os.listdir("/proc/self/task")) - before)
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
command = libc.strdup(f"cd /proc/$PPID/task; ls -d {threads} | wc -l".encode())
libc["__cxa_atexit"](libc.system, ctypes.c_void_p(command), None)
array, host = jnp.ones((64, 64)), np.ones((64, 64), "float32")
"""


def surviving_threads(code):
    return int(in_child(code, prelude=START + COUNT_SURVIVORS).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_jax_stops_its_threads_as_it_would_alone():
    alone = surviving_threads("")
    assert alone < surviving_threads("ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))")
    assert alone == surviving_threads("""
        import strideway as sw
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        sharding = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
        kept = [
            sw.convert(array, "numpy"),
            sw.convert(array, "jax", dtype="float16"),
            sw.convert(host, array),
            sw.convert(sw.convert({"a": host}, "jax", copy=True), "numpy"),
            sw.convert(host, "jax", device=jax.devices()[-1]),
            sw.convert(sw.convert(host, "jax", device=sharding), "numpy"),
            sw.convert(sw.to_shared_memory(array), "jax"),
            sw.explain(host, array),
            sw.stack([array, array], "jax"),
            sw.copy_into(host, array),
        ]
        sw.convert(array.astype("bfloat16"), "numpy")
    """)


def test_exit_waits_for_results_and_passes_over_deleted_ones():
    code = """
        import atexit
        atexit.register(lambda: print(all(each.is_ready() for each in results)))
        import strideway as sw

        array, deleted = jnp.ones((800, 800)), jnp.ones(2)
        shared = sw.convert(array.astype("bfloat16"), "numpy")
        deleted.delete()
        results = [array @ array for _ in range(20)]
    """
    done = in_child(code, prelude=START)
    assert done.stdout == "True\n" and "Traceback" not in done.stderr


def test_exit_waits_for_work_whose_results_were_dropped():
    code = """
        import atexit, time

        def how_busy():
            start = time.process_time()
            time.sleep(0.2)
            print(time.process_time() - start)

        atexit.register(how_busy)
        import strideway as sw

        array = jnp.ones((1500, 1500))
        shared = sw.convert(array.astype("bfloat16"), "numpy")
        for _ in range(20):
            array @ array
    """
    done = in_child(code, prelude=START)
    assert float(done.stdout) < 0.02 and "Traceback" not in done.stderr


def test_exit_starts_no_backend():
    code = """
        import atexit
        from jax._src.xla_bridge import backends_are_initialized
        atexit.register(lambda: print(backends_are_initialized()))
        import strideway._frameworks.jax
    """
    assert in_child(code, prelude=START).stdout == "False\n"


def test_a_forked_child_does_not_wait_for_its_parents_work():
    code = """
        import atexit, signal
        atexit.register(lambda: child and os._exit(0))  # what JAX itself does later may crash
        import strideway as sw

        array = sw.convert(np.ones((800, 800), "float32"), "jax")
        results = [array @ array for _ in range(20)]
        if child := not os.fork():
            signal.alarm(20)
        else:
            print(os.wait()[1])
    """
    assert in_child(code, prelude=START).stdout == "0\n"


def test_a_forked_worker_that_imports_strideway_does_not_wait():
    """Newer versions of Python run exit hooks in a forked worker."""
    code = """
        import multiprocessing, signal

        def work():
            signal.alarm(20)
            import strideway._frameworks.jax

        array = jnp.ones((800, 800))
        results = [array @ array for _ in range(20)]
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        print(worker.exitcode)
    """
    assert in_child(code, prelude=START).stdout == "0\n"
