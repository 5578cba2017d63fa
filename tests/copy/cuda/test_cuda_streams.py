"""Order, release and graph capture, seen from inside the simulated driver."""

import contextlib
import ctypes as c
import sys
import sysconfig
import threading
import time
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from simulated import BLOCKING, eventually

import strideway as sw
from strideway import _core

from support import assert_refused, ramp
from support.dlpack import Export, Producer, capsule_pointer, inside, library


def described(x):
    return {"array": np.empty(x.shape, x.dtype), "data": x.data.ptr, "device_type": 2}


class OnStream(Producer):
    """A third party's tensor, which orders the consumer's stream as the standard asks."""

    def __init__(self, driver, x, stream, **changes):
        super().__init__(**{**described(x), **changes})
        self.driver, self.x, self.stream, self.asked = driver, x, stream, []

    def __dlpack__(self, *, stream=None):
        self.asked.append(stream)
        self.driver.order(0, self.stream.ptr, stream)
        return self.capsule()


def with_interface(x, **changes):
    interface = {"shape": x.shape, "typestr": x.dtype.str, "data": (x.data.ptr, False)}
    return types.SimpleNamespace(
        x=x, __cuda_array_interface__={**interface, "version": 3, **changes}
    )


def test_nothing_is_done_for_one_stream_and_the_host_never_waits(driver, alpha, beta):
    x = alpha.asarray(ramp(4))
    with driver.never_calls("cuEventRecord", "cuStreamWaitEvent", "cuStreamIsCapturing"):
        same = sw.convert(x, "beta")
    with driver.never_calls(*BLOCKING), beta.cuda.Stream():
        others = [
            sw.convert(x[::2], "beta", **each) for each in ({}, {"copy": True}, {"dtype": "f8"})
        ]
        others.append(sw.convert(ramp(4)[::2], "beta", device="cuda"))
        assert driver.backlog(0, 0) > 0
        assert [each.get().tolist() for each in others] == [[1, 3]] * 4
    assert same.data.ptr == x.data.ptr


@pytest.mark.parametrize("target", ["alpha", "beta", "strideway"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda stream: stream,
        lambda stream: stream.ptr,
        lambda stream: np.uint64(stream.ptr),
        lambda stream: types.SimpleNamespace(cuda_stream=stream.ptr),
        lambda stream: types.SimpleNamespace(ptr=stream.ptr, synchronize=None),
    ],
)
def test_the_stream_given_is_the_one_that_waits(driver, alpha, beta, target, spell):
    x, stream = alpha.asarray(ramp(4)), beta.cuda.Stream()
    result = sw.convert({"x": x, "host": "abc"}, target, stream=spell(stream))["x"]
    driver.finish(0, stream.ptr)
    assert x.seen_by_a_kernel().tolist() == [1, 2, 3, 4] and (result is x) == (target == "alpha")
    del result
    driver.settle()


def test_a_trees_stream_spares_its_host_leaves(alpha, beta):
    tree = {"gpu": alpha.asarray(ramp(2)), "host": ramp(2)}
    result = sw.convert(tree, "strideway", stream=beta.cuda.Stream())
    assert [each.device for each in result.values()] == ["cuda:0", "cpu"]
    assert_refused(tree["gpu"], "numpy", "stream", device="cpu", stream=1)
    with pytest.raises(sw.ConversionError, match="is not a CUDA stream"):
        sw.convert(tree, "strideway", stream=result["gpu"])


@pytest.mark.parametrize("is_given", [True, False])
def test_a_stream_lives_until_the_release(driver, alpha, beta, is_given):
    stream = beta.cuda.Stream()
    source, alive = (
        sw.convert(alpha.asarray(ramp(4)), "strideway", stream=stream.ptr),
        weakref.ref(stream),
    )
    with contextlib.nullcontext() if is_given else stream:
        result = sw.convert(source, "beta", stream=stream if is_given else None)
    del stream, source
    driver.settle()
    assert alive()
    del result
    driver.settle()
    assert not alive()


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="the converting thread releases"
)
def test_a_release_on_the_background_thread_is_pending_until_it_ends(driver, alpha, beta):
    started, ended = threading.Event(), threading.Event()
    source = alpha.asarray(ramp(4))
    weakref.finalize(source.data.mem, lambda: (started.set(), time.sleep(0.05), ended.set()))
    with beta.cuda.Stream():
        sw.convert(source, "beta").fill(0)
    del source
    driver.finish_device(0)
    assert started.wait(30)
    driver.settle()
    assert ended.is_set()


def test_the_release_comes_by_itself_once_the_work_is_done(driver, alpha, beta):
    producer = OnStream(driver, alpha.asarray(ramp(4)), alpha.cuda.Stream())
    with beta.cuda.Stream() as stream:
        sw.convert(producer, "beta").fill(0)
    time.sleep(0.02)
    assert producer.asked == [stream.ptr] and producer.deleted == 0
    driver.finish(0, stream.ptr)
    eventually(lambda: producer.deleted)
    assert producer.deleted == 1


def test_a_busy_stream_does_not_hold_back_anothers_releases(driver, alpha, beta):
    x = alpha.asarray(ramp(4))
    producers, streams = [OnStream(driver, x, alpha.cuda.Stream()) for _ in range(2)], []
    for producer in producers:
        with beta.cuda.Stream() as stream:
            streams.append(stream)
            results = [sw.convert(producer, "beta") for _ in range(100)]
            results[0].fill(0)
            del results
    driver.finish(0, streams[1].ptr)
    eventually(lambda: producers[1].deleted == 100)
    assert producers[0].deleted == 0
    before = driver.variable("live_events").value
    driver.settle()
    assert producers[0].deleted == 100 and driver.variable("live_events").value <= before - 70


def test_a_deleter_may_run_on_a_thread_that_python_has_never_seen(driver, alpha, beta):
    producer, stream = (
        OnStream(driver, alpha.asarray(ramp(4)), alpha.cuda.Stream()),
        beta.cuda.Stream(),
    )
    capsule = sw.convert(producer, "strideway", stream=stream).__dlpack__(
        stream=stream.ptr, max_version=(1, 0)
    )
    assert inside(capsule).tensor.device_type == 2
    driver.queue(0, stream.ptr, lambda: None)
    library().delete_on_foreign_thread(library().consume(capsule))
    driver.finish(0, 0)
    time.sleep(0.02)
    assert producer.deleted == 0
    driver.finish(0, stream.ptr)
    eventually(lambda: producer.deleted)


def test_another_threads_default_stream_is_waited_for(driver, alpha, beta):
    producer, results = OnStream(driver, alpha.asarray(ramp(4)), alpha.cuda.Stream()), []

    def use():
        with beta.cuda.Stream(ptr=2):
            results.append(sw.convert(producer, "beta"))
            results[0].fill(7)

    worker = threading.Thread(target=use)
    worker.start(), worker.join()
    results.clear()
    time.sleep(0.02)
    assert producer.deleted == 0
    driver.finish(0, 0)
    assert producer.x.seen_by_a_kernel().tolist() == [7] * 4


def test_round_trips_build_no_chain(driver, alpha, beta):
    x = alpha.asarray(ramp(4))
    with beta.cuda.Stream():
        for _ in range(300):
            x = sw.convert(sw.convert(x, "beta"), "alpha")
    driver.settle()
    del x
    driver.finish_device(0)
    with driver.never_calls("cuEventRecord"):  # a chain would set one fence after another
        driver.settle()


@pytest.mark.parametrize(
    "kind", ["dlpack", "managed", "interface", "old interface", "exchange API"]
)
def test_every_protocol_is_ordered(driver, alpha, beta, kind):
    x = alpha.asarray(np.zeros(4, "f"))
    with alpha.cuda.Stream() as stream:
        driver.order(0, 0, stream.ptr)
        x.fill(5)
    if kind == "exchange API":
        source = exchanging_on(stream)(**described(x))
    elif "interface" in kind:
        source = with_interface(x, **({"version": 2} if "old" in kind else {"stream": stream.ptr}))
    else:
        source = OnStream(driver, x, stream, device_type=13 if kind == "managed" else 2)
    waits = "waits-for-device" in [each.code for each in sw.explain(source, "beta").hazards]
    assert waits == (kind == "old interface")
    with beta.cuda.Stream(), driver.never_calls(*(() if waits else BLOCKING)):
        result = sw.convert(source, "beta")
        assert result.data.ptr == x.data.ptr and result.get().tolist() == [5] * 4


def exchanging_on(stream):
    """A class with the C exchange API, whose current stream is that one."""

    @c.CFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))
    def current_work_stream(device_type, number, out):
        out[0] = stream.ptr
        return 0

    name = b"dlpack_exchange_api"
    original = capsule_pointer(library().exchange_api(False), name)
    table = (c.c_void_p * 7).from_buffer_copy(c.string_at(original, 56))
    table[6] = c.cast(current_work_stream, c.c_void_p)
    new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
        ("PyCapsule_New", c.pythonapi)
    )
    members = {"__dlpack_c_exchange_api__": new(table, name, None)}
    return type("Exchanger", (Export,), {**members, "kept": (table, name, current_work_stream)})


def test_numbas_interface_means_the_default_stream_by_none(driver, alpha, beta):
    with beta.cuda.Stream():
        result = sw.convert(with_interface(alpha.asarray(ramp(2)), stream=None), "beta")
        assert result.get().tolist() == [1, 2]
    stray = with_interface(alpha.asarray(ramp(2)), data=(ramp(2).ctypes.data, False))
    assert_refused(stray, "beta", "unreadable", "on no device")


def test_a_copy_from_a_third_party_is_finished(driver, alpha, beta):
    """Its next write is on a stream that nobody can make wait."""
    with alpha.cuda.Stream() as stream, beta.cuda.Stream():
        producer = OnStream(driver, alpha.asarray(ramp(2)), stream)
        copy = sw.convert(producer, "beta", copy=True)
        producer.x.fill(0)
        driver.finish(0, stream.ptr)
        assert copy.get().tolist() == [1, 2]


def test_an_export_orders_a_third_partys_stream_and_never_touches_it_again(driver, alpha, beta):
    x, stream = alpha.asarray(ramp(2)), beta.cuda.Stream()
    capsule = sw.view(x).__dlpack__(stream=stream.ptr)
    driver.finish(0, stream.ptr)
    assert x.seen_by_a_kernel().tolist() == [1, 2]
    del stream, capsule  # the driver would count a use of the destroyed stream


def test_a_tensor_is_a_model_producer(driver, alpha, beta):
    with alpha.cuda.Stream() as stream:
        tensor = sw.view(x := alpha.asarray(ramp(2, 3)))
    assert (tensor.device, tensor.__dlpack_device__()) == ("cuda:0", (2, 0))
    interface = tensor.__cuda_array_interface__
    assert (interface["stream"], interface["data"]) == (stream.ptr, (x.data.ptr, False))
    assert not hasattr(tensor, "__array_interface__") and "cuda:0" in repr(tensor)
    assert not hasattr(sw.view(ramp(1)), "__cuda_array_interface__")
    for read_on_host in (memoryview, np.asarray):
        with pytest.raises(BufferError, match='device="cpu"'):
            read_on_host(tensor)
    with pytest.raises(ValueError, match="stream must be"):
        tensor.__dlpack__(stream=-2)
    with pytest.raises(BufferError, match="copy=False"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)
    on_host = tensor.__dlpack__(dl_device=(1, 0), max_version=(1, 0))
    assert (
        inside(on_host).flags == 2 and sw.convert(on_host, "numpy").tolist() == ramp(2, 3).tolist()
    )


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("consumer_captures", [False, True])
@pytest.mark.parametrize("producer_captures", [False, True])
def test_sharing_works_during_a_capture(
    driver, alpha, beta, blocking, producer_captures, consumer_captures
):
    x, stream = alpha.asarray(ramp(4)), alpha.cuda.Stream(blocking=blocking)
    driver.settle()
    with contextlib.ExitStack() as stack:
        stack.enter_context(driver.capturing(stream))
        if producer_captures:
            stack.enter_context(stream)
        if consumer_captures:
            stack.enter_context(beta.cuda.Stream(ptr=stream.ptr))
        result = sw.convert(x, "beta")
        sw.convert(x, "beta")  # dropped, with the watcher polling during the capture
        time.sleep(0.005)
    assert result.get().tolist() == [1, 2, 3, 4]
    del result  # before the stream, of which beta has only the handle
    driver.settle()


def test_a_release_waits_for_the_capture_to_end(driver, alpha, beta):
    producer = exchanging_on(stream := beta.cuda.Stream())(**described(x := alpha.asarray(ramp(4))))
    with stream, driver.capturing(stream):
        sw.convert(producer, "beta").fill(3)
        time.sleep(0.02)
        assert producer.deleted == 0
    driver.settle()
    assert producer.deleted == 1 and x.data.ptr


def test_a_release_that_falls_in_a_capture_cannot_break_it(driver, alpha, beta):
    class Freed(types.SimpleNamespace):
        def __del__(self):
            driver.free()

    source, stream = Freed(**vars(with_interface(alpha.asarray(ramp(4))))), beta.cuda.Stream()
    alive = weakref.ref(source)
    sw.convert(source, "beta").fill(1)
    del source
    with driver.capturing(stream):
        driver.finish(0, 0)
        eventually(lambda: not alive())


def test_a_fast_loop_holds_only_what_the_gpu_has_yet_to_use(driver, alpha, beta):
    before, held = alpha.live, []
    for _ in range(200):
        sw.convert(alpha.asarray(ramp(4)), "beta").fill(1)
        driver.finish(0, 0)
        held.append(alpha.live - before)
    assert sorted(held)[100] <= 2


def test_a_download_lets_go_of_its_source_at_once(driver, alpha, beta):
    producer = OnStream(driver, alpha.asarray(ramp(4)), alpha.cuda.Stream())
    assert sw.convert(producer, "numpy", device="cpu")[3] == 4 and producer.deleted == 1


def test_a_copy_is_captured_with_the_graph(driver, alpha, beta):
    x, stream = alpha.asarray(ramp(4)), alpha.cuda.Stream()
    driver.settle()
    with stream, driver.capturing(stream):
        x.fill(9)
        # Only the producer is on the capturing stream, so it has to be the one that allocates.
        copies = [sw.convert(x[::step], "beta", copy=True) for step in (1, 2)]
    driver.finish(0, stream.ptr)
    assert [each.get().tolist() for each in copies] == [[9] * 4, [9] * 2]


def test_what_would_block_raises_during_a_capture(driver, alpha, beta):
    x, stream = alpha.asarray(ramp(4)), beta.cuda.Stream()
    capsule = sw.view(x).__dlpack__(stream=-1)
    with stream, alpha.cuda.Stream(ptr=stream.ptr), driver.capturing(stream):
        for source, target, options in [
            (x, "beta", {"dtype": "int8"}),
            (capsule, "beta", {}),
            (x, "numpy", {"device": "cpu"}),
            (ramp(4), "beta", {"device": "cuda"}),
        ]:
            with pytest.raises(sw.ConversionError, match="while a graph is captured"):
                sw.convert(source, target, **options)
    assert sw.convert(capsule, "beta").get().tolist() == [1, 2, 3, 4]
    with driver.capturing(stream), pytest.raises(sw.ConversionError, match="another stream"):
        sw.convert(x, "beta", copy=True, stream=stream)


def test_each_device_gets_its_own_context(driver, alpha, beta):
    with alpha.cuda.Device(1), alpha.cuda.Stream():
        x = alpha.asarray(ramp(4, 2))
        there, moved = sw.convert(x, "beta"), sw.convert(x[::-1], "beta", device="cuda:0")
        assert sw.convert(x, "alpha", device="cuda") is x
        assert sw.explain(x, "alpha", device="cuda:0").action == "copy"
    assert (there.device.id, there.data.ptr, moved.device.id) == (1, x.data.ptr, 0)
    assert moved.get().tolist() == ramp(4, 2)[::-1].tolist()
    assert sw.convert(ramp(2), there).device.id == 1  # an example supplies the device
    assert (
        sw.convert(moved, "alpha", device=alpha.cuda.Device(1)).get().tolist()
        == moved.get().tolist()
    )
    with beta.cuda.Device(1):
        assert (
            sw.empty(3, to="beta").device.id
            == sw.convert(ramp(1), "beta", device="gpu").device.id
            == 1
        )
    assert_refused(x, "beta", "target-device", "no cuda:2 among the 2", device="cuda:2")


@pytest.mark.parametrize("options", [{}, {"copy": True}, {"device": "cuda:1"}], ids=str)
@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_a_producer_in_another_context_is_waited_for(
    driver, alpha, beta, options, on_a_side_stream
):
    x = alpha.asarray(np.zeros(4, "float32"))
    driver.settle()
    with (
        driver.in_another_context(),
        beta.cuda.Stream() if on_a_side_stream else contextlib.nullcontext(),
    ):
        x.fill(5)
        assert sw.convert(x, "beta", **options).get().tolist() == [5] * 4
        x.fill(6)
        assert sw.convert(x, "numpy", device="cpu").tolist() == [6] * 4


def test_many_threads_at_once(driver, alpha, beta):
    x, failures = alpha.asarray(ramp(4)), []
    driver.settle()

    def work():
        with beta.cuda.Stream():
            for _ in range(200):
                if sw.convert(x, "beta").data.ptr != x.data.ptr:
                    failures.append(1)

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    driver.settle()
    assert not failures and not _core.releases_pending()


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [("alpha", "xla", ["_hold"]), ("xla", "strideway", []), ("alpha", "strideway", [])]
    + [(start, "beta", ["_wrap"]) for start in ("alpha", "xla")],
)
def test_a_repeated_conversion_runs_next_to_none_of_our_python(alpha, beta, start, end, expected):
    pytest.importorskip("jax")
    package, called = str(Path(sw.__file__).parent), []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            called.append(frame.f_code.co_name)

    with stand_ins.xla() as xla, alpha.cuda.Stream(), beta.cuda.Stream():
        x = (xla.array if start == "xla" else alpha.asarray)(ramp(4))
        results = [sw.convert(x, end, copy=False)]
        sys.setprofile(note)
        try:
            results.append(sw.convert(x, end, copy=False))
        finally:
            sys.setprofile(None)
        assert called == expected
        assert sw.convert(results.pop(), "numpy", device="cpu").tolist() == [1, 2, 3, 4]
        results.clear()
