"""How long a source is held: long enough for the consumer, and no longer than need be."""

import sys
import sysconfig
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
import stand_ins
from simulated import BLOCKING, eventually

import strideway as sw

from support import needs, ramp
from support.dlpack import Producer, library

ONES, ZEROS = np.ones(64, "float32"), np.zeros(64, "float32")
MOST_HELD = 16 + 2  # the limit, the latest to be dropped, and the one in use


@pytest.fixture
def xla(driver):
    pytest.importorskip("jax")
    with stand_ins.xla() as client:
        yield client


@pytest.fixture
def torch_like(alpha):
    with stand_ins.caching_allocator(alpha) as torch:
        yield torch


def reuse_what_is_free(driver, library):
    """Gives a release that does not wait its chance, and overwrites whatever it has freed."""
    for _ in range(20):
        driver.finish(0, 0)
        time.sleep(0.001)
        sw.view(b"")
    reused = [library.asarray(ZEROS) for _ in range(4)]
    driver.finish(0, 0)
    return reused


@pytest.mark.parametrize(
    "how", ["shared", "copied", "copied into JAX's memory", "given a stream", "in a tree"]
)
def test_a_source_outlives_the_work_that_jax_has_only_queued(driver, alpha, xla, how):
    before, x = alpha.live, alpha.asarray(ONES)
    convert = {
        "shared": lambda x: sw.convert(x, "xla"),
        "copied": lambda x: sw.convert(x[::-1], "xla"),
        "copied into JAX's memory": lambda x: sw.convert(sw.view(x[::-1]), "xla"),
        "given a stream": lambda x: sw.convert(x, "xla", stream=1),
        "in a tree": lambda x: sw.convert({"x": x}, "xla")["x"],
    }[how]
    result = xla.run(convert(x))
    del x
    driver.finish(0, xla.imports.ptr)
    reuse_what_is_free(driver, alpha)
    assert (result.get() == 1).all()
    eventually(lambda: driver.finish(0, xla.imports.ptr) or alpha.live == before)


def test_one_marker_serves_a_tree_that_jax_drops(driver, alpha, xla):
    sw.convert([alpha.asarray(ONES) for _ in range(200)], "xla")
    driver.settle()
    assert 1 <= xla.markers < 50


def test_a_source_is_leaked_if_jax_cannot_say_when_it_is_done(driver, alpha, xla, monkeypatch):
    monkeypatch.setattr(xla, "marker", lambda: 1 / 0)
    producer = Producer(ramp(4), device_type=2, data=driver.arena(0))
    monkeypatch.setattr("sys.unraisablehook", lambda report: reports.append(report.exc_type))
    reports = []
    sw.convert(producer, "xla")
    with pytest.raises(sw.ConversionError, match="could not be waited for"):
        sw.synchronize()
    assert producer.deleted == 0
    assert reports == [ZeroDivisionError]


@needs("jax")
def test_the_marker_is_a_program_that_real_jax_runs_under_any_setting():
    import jax

    from strideway._frameworks.jax import cuda

    cpu = jax.devices("cpu")[-1]
    with jax.transfer_guard("disallow"), jax.disable_jit():
        first, second = (cuda._marker_program(cpu)() for _ in range(2))
    assert first.devices() == {cpu} and first is not second


def most_held_in_a_loop(producer, step, turns=200):
    """The simulated GPU runs nothing until it is waited for, so the host is always ahead."""
    before, held = producer.live, []
    for _ in range(turns):
        step()
        held.append(producer.live - before)
    return max(held)


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_on_one_stream_the_allocator_gets_its_block_back_at_once(
    driver, alpha, beta, torch_like, on_a_side_stream
):
    stream, copies = alpha.cuda.Stream() if on_a_side_stream else alpha.cuda.Stream(ptr=0), []

    def step():
        x = sw.convert(alpha.asarray(np.float32([len(copies)])), "beta")
        copies.append(x.astype("float32"))

    with stream, beta.cuda.Stream(ptr=stream.ptr):
        with driver.never_calls(*BLOCKING, "cuEventRecord"):
            assert most_held_in_a_loop(alpha, step) == 0
        assert [each.get()[0] for each in copies] == list(range(200))


def test_a_block_of_another_stream_is_not_reused_early(driver, alpha, beta, torch_like):
    x = alpha.asarray(ONES)
    driver.finish(0, 0)
    with alpha.cuda.Stream() as stream, beta.cuda.Stream(ptr=stream.ptr):
        copy = sw.convert(x, "beta").astype("float32")
    del x
    reuse_what_is_free(driver, alpha)
    driver.finish(0, stream.ptr)
    assert (copy.get() == 1).all()


@pytest.mark.parametrize("doubt", ["borrowed memory", "another allocator", "a borrowed stream"])
def test_an_allocator_that_may_not_keep_the_order_is_not_relied_on(
    driver, alpha, beta, torch_like, doubt
):
    with alpha.cuda.Stream() as stream, beta.cuda.Stream(ptr=stream.ptr):
        x = alpha.asarray(ONES)
        alive = weakref.ref(x.data.mem)
        if doubt == "borrowed memory":
            memory = alpha.cuda.UnownedMemory(x.data.ptr, 256, x, 0)
            x = alpha.ndarray(x.shape, x.dtype, alpha.cuda.MemoryPointer(memory, 0))
            del memory
        torch_like.allocator = "pluggable" if doubt == "another allocator" else "native"
        torch_like.external_streams = {stream.ptr} if doubt == "a borrowed stream" else ()
        sw.convert(x, "beta").fill(0)
        del x
        assert alive()
        sw.synchronize()
        assert not alive()


@pytest.mark.parametrize("options", [{}, {"copy": True}], ids=str)
@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_a_loop_is_flat_however_far_the_host_is_ahead(alpha, beta, on_a_side_stream, options):
    with beta.cuda.Stream() if on_a_side_stream else beta.cuda.Stream(ptr=0):
        step = lambda: sw.convert(alpha.asarray(ONES), "beta", **options).fill(0)  # noqa: E731
        assert most_held_in_a_loop(alpha, step) <= MOST_HELD


def test_a_loop_into_or_out_of_jax_is_flat(alpha, xla):
    into = lambda: xla.run(sw.convert(alpha.asarray(ONES), "xla"))  # noqa: E731
    out_of = lambda: sw.convert(xla.array(ONES), "alpha").fill(0)  # noqa: E731
    assert most_held_in_a_loop(alpha, into, 100) <= MOST_HELD
    assert most_held_in_a_loop(xla.kernels, out_of, 100) <= MOST_HELD


def test_a_loop_of_large_tensors_holds_few(driver, beta):
    large = np.broadcast_to(np.float32(0), 20 << 20)
    producer = Producer(large, device_type=2, data=driver.arena(0), strides=(1,))
    for _ in range(20):
        sw.convert(producer, "beta")[:1].astype("float32")
        assert producer.exported - producer.deleted <= 2


def test_the_host_may_stay_one_whole_tree_ahead(driver, alpha, beta):
    tree = [alpha.asarray(ONES) for _ in range(100)]
    with driver.never_calls(*BLOCKING):
        for _ in range(2):
            sw.convert(tree, "beta")[0].fill(0)


def test_a_stream_does_not_wait_for_what_another_holds(driver, alpha, beta):
    with beta.cuda.Stream():
        for _ in range(40):
            sw.convert(alpha.asarray(ONES), "beta").fill(0)
    with driver.never_calls(*BLOCKING):
        sw.convert(alpha.asarray(ONES), "beta").fill(0)


@pytest.mark.parametrize("options", [{}, {"copy": True}], ids=str)
def test_jax_can_donate_what_was_viewed_after_synchronize(alpha, xla, options):
    state = xla.array(ONES)
    for _ in range(30):
        seen = sw.convert(state, "alpha", **options).astype("float32")
        with pytest.raises(RuntimeError, match="external reference"):
            xla.run(state, donate=True)
        sw.synchronize()
        state = xla.run(state, donate=True)
        assert (seen.seen_by_a_kernel() == 1).all()


def test_synchronize_follows_a_release_that_drops_another_result(driver, alpha, beta):
    first = Producer(ramp(4), device_type=2, data=driver.arena(0))
    with beta.cuda.Stream():
        second = alpha.asarray(ONES)
        second.data.mem.keeps = sw.convert(first, "beta")
        second.data.mem.keeps.astype("float32")
    sw.convert(second, "beta").fill(0)
    del second
    sw.synchronize()
    assert first.deleted == 1


def test_synchronize_leaves_alone_a_result_that_is_alive(driver, alpha, beta):
    result = sw.convert(alpha.asarray(ONES), "beta")
    with driver.never_calls(*BLOCKING):
        sw.synchronize()
    assert (result.get() == 1).all()


def test_synchronize_refuses_to_wait_for_a_capture(driver, alpha, beta):
    before = alpha.live
    with beta.cuda.Stream() as stream, driver.capturing(stream):
        sw.convert(alpha.asarray(ONES), "beta")
        with pytest.raises(sw.ConversionError, match="while a graph is captured"):
            sw.synchronize()
    sw.synchronize()
    assert alpha.live == before


def test_synchronize_reports_a_failure_of_the_driver(driver, alpha, beta):
    sw.convert(alpha.asarray(ONES), "beta").fill(0)
    driver.fail("cuEventSynchronize")
    with pytest.raises(sw.ConversionError, match="cuEventSynchronize returned"):
        sw.synchronize()


def test_synchronize_may_be_called_by_a_release_and_by_many_threads(driver, alpha, beta):
    def on_release():
        # Without the GIL it can come inside a simulated kernel, which would then wait for itself.
        callers = (
            frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe())
        )
        if "simulated" not in callers:
            sw.synchronize()

    def work():
        with beta.cuda.Stream():
            for _ in range(30):
                x = alpha.asarray(ONES)
                ended = weakref.finalize(x.data.mem, on_release)
                sw.convert(x, "beta").fill(0)
                del x
                sw.synchronize()
                late.append(ended.alive)

    late, threads = [], [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    # Without the GIL, another thread's collection may be the one that runs a finaliser.
    assert len(late) == 90 and (not any(late) or sysconfig.get_config_var("Py_GIL_DISABLED"))


def test_synchronize_needs_no_gpu_for_a_release_from_a_foreign_thread():
    producer = Producer(ramp(4))
    for turn in range(1, 50):
        managed = library().consume(sw.view(producer).__dlpack__(max_version=(1, 0)))
        library().delete_on_foreign_thread(managed)
        sw.synchronize()
        assert producer.deleted == turn


@needs("jax")
def test_synchronize_makes_jax_let_go_of_host_memory():
    producer = Producer(ramp(64))
    for turn in range(1, 20):
        sw.convert(producer, "jax").block_until_ready()
        sw.synchronize()
        assert producer.deleted == turn


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("options", [{}, {"copy": True}], ids=str)
def test_a_jax_array_converts_during_a_capture(driver, alpha, xla, blocking, options):
    x, stream = xla.array(ramp(4)), alpha.cuda.Stream(blocking=blocking)
    with stream:
        with driver.capturing(stream):
            captured = sw.convert(x, "alpha", **options).astype("float32")
        assert captured.get().tolist() == [1, 2, 3, 4]


def test_a_producer_on_a_forked_stream_of_the_capture_is_joined(driver, alpha, beta):
    class Forked(Producer):
        def __dlpack__(self, *, stream=None):
            driver.order(0, fork.ptr, stream)
            return self.capsule()

    x, fork = alpha.asarray(ONES), alpha.cuda.Stream()
    producer = Forked(ONES, device_type=2, data=x.data.ptr)
    driver.settle()
    with beta.cuda.Stream() as stream:
        with driver.capturing(stream):  # whose end counts a stream that was left unjoined
            driver.order(0, stream.ptr, fork.ptr)
            with fork:
                x.fill(7)
            copies = [sw.convert(producer, "beta").astype("float32") for _ in range(2)]
        assert all((each.get() == 7).all() for each in copies)


def test_a_jax_array_reaches_the_host_during_anothers_capture(driver, alpha, xla):
    x = xla.array(ramp(4))
    with driver.capturing(stream := alpha.cuda.Stream()):
        assert sw.convert(x, "numpy", device="cpu").tolist() == [1, 2, 3, 4]
    del stream
