"""All of these could hang or abort, so each runs in a child process."""

import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import FRAMEWORKS, child_command, in_child, needs

EXITS = int(os.environ.get("STRIDEWAY_EXITS", "4"))
CONSUMED = """
from support.dlpack import Producer, library

producer = Producer(np.ones(4))
managed = library().consume(sw.view(producer).__dlpack__(max_version=(1, 0)))
"""


def test_release_from_a_foreign_thread_while_the_gil_is_held():
    in_child(
        CONSUMED
        + """
library().delete_on_foreign_thread(managed)
sw.view(b"a")
while not producer.deleted:  # the reaper may have taken it first
    time.sleep(0.001)
assert producer.deleted == 1
""",
        timeout=60,
    )


@pytest.mark.parametrize("forked", [False, True])
def test_the_queue_drains_with_no_further_call_and_the_main_thread_waiting(forked):
    in_child(
        CONSUMED
        + f"""
def release_and_wait():
    library().delete_on_foreign_thread(managed)
    while not producer.deleted:
        time.sleep(0.001)

def run():
    thread = threading.Thread(target=release_and_wait)
    thread.start()
    thread.join()

run()
if {forked}:
    producer = Producer(np.ones(4))
    managed = library().consume(sw.view(producer).__dlpack__(max_version=(1, 0)))
    if not os.fork():
        import signal
        signal.alarm(30)
        run()
        os._exit(0)
    assert os.wait()[1] == 0
""",
        timeout=60,
    )


def test_a_deleter_after_the_interpreter_is_gone():
    in_child(CONSUMED + "library().delete_after_exit(managed)", timeout=60)


def test_eight_threads_convert_while_adapters_load():
    in_child(f"""
        import importlib
        from concurrent.futures import ThreadPoolExecutor

        targets = {[*FRAMEWORKS, "strideway"]}
        for name in targets:
            importlib.import_module(name)
        barrier = threading.Barrier(8)
        common = np.arange(1 << 19, dtype="float32").reshape(512, -1)

        def work(index):
            barrier.wait()
            for turn in range(300):
                small = np.full((turn % 7 + 1, 3), index, "int32")[:, :: turn % 2 + 1]
                x = common.T if turn % 50 == 49 else small
                x.flags.writeable = turn % 3 > 0
                there = sw.convert({{"x": x}}, targets[(index + turn) % len(targets)])
                assert np.array_equal(sw.convert(there["x"], "numpy"), x)
                if turn % 64 == index:
                    sw._core.forget_routes()

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    """)


def test_one_capsule_offered_to_eight_threads_is_consumed_once():
    in_child("""
        from concurrent.futures import ThreadPoolExecutor
        from support.dlpack import Export

        def take(capsule):
            try:
                return sw.convert(capsule, "numpy", copy=True).all()
            except sw.ConversionError:
                return False

        array = np.ones(1 << 16)
        with ThreadPoolExecutor(8) as pool:
            for _ in range(100):
                export = Export(array)
                assert sum(pool.map(take, [export.capsule()] * 8)) == export.deleted == 1
    """)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    in_child("sw.convert(b'a', 'numpy'); assert not sys._is_gil_enabled()")


def test_fork_during_a_threaded_copy():
    in_child("""
        import signal
        x = np.arange(1 << 20, dtype="float32").reshape(1024, -1).T
        sw.convert(x, "numpy", copy=True)
        stop = threading.Event()

        def churn():
            while not stop.is_set():
                sw.convert(x, "numpy", copy=True)

        thread = threading.Thread(target=churn)
        thread.start()
        try:
            for _ in range(20):
                if not os.fork():
                    signal.alarm(30)
                    os._exit(not np.array_equal(sw.convert(x, "numpy", copy=True), x))
                assert os.wait()[1] == 0
        finally:
            stop.set()
    """)


@pytest.mark.slow
@needs("jax")
def test_exit_with_jax_work_pending():
    command = child_command(f"""
        import jax
        step = jax.jit(lambda x: (x @ x).sum())
        def source(index):
            owned = sw.convert(np.ones((256, 256), "float32"), "numpy", copy=True)
            return sw.convert(owned, "warp") if {"warp" in FRAMEWORKS} and index % 2 else owned
        kept = [step(sw.convert(source(index), "jax", copy=False)) for index in range(200)]
    """)
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(
            lambda _: subprocess.run(command, capture_output=True, timeout=180), range(EXITS)
        )
        assert [run.returncode for run in runs] == [0] * EXITS
