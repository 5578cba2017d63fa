"""What must hold between any two frameworks, on the simulated driver and on a real GPU."""

import threading
import time

import numpy as np
import pytest
from gpus import SIMULATED, on_gpu

import strideway as sw

from support import assert_refused, codes, ramp

N = 1 << 12
ONES, ZEROS = np.ones(N, "float32"), np.zeros(N, "float32")


def demand(condition, what):
    if not condition:
        pytest.skip(f"needs {what}")


def read_after_a_write_on_a_side_stream(producer, consumer, disguise=lambda x: x, **options):
    demand(producer.is_mutable, "a producer that can write")
    source = producer.array(ZEROS)
    producer.finish()
    with producer.side_stream(), consumer.side_stream():
        producer.delay()
        producer.fill(source, 1)
        return consumer.get(consumer.clone(sw.convert(disguise(source), consumer.name, **options)))


def read_while_the_producer_reuses_memory(producer, consumer, **options):
    source = producer.array(ONES)
    with consumer.side_stream():
        consumer.delay()
        result = sw.convert(source, consumer.name, **options)
        copy = consumer.clone(result)
        del source, result
        time.sleep(0.01)  # time for a release that does not wait
        reuse = [producer.array(ZEROS) for _ in range(3)]
        producer.finish()
        del reuse
        return consumer.get(copy)


@pytest.mark.parametrize("options", [{}, {"copy": True}, {"dtype": "float16"}], ids=str)
def test_the_consumer_waits_for_the_producer(pair, options):
    demand("dtype" not in options or {each.name for each in pair} != {"warp", "jax"}, "a cast")
    assert (read_after_a_write_on_a_side_stream(*pair, **options) == 1).all()


def test_it_waits_through_a_view_and_a_tree(pair):
    producer, consumer = pair
    assert (read_after_a_write_on_a_side_stream(producer, consumer, sw.view) == 1).all()
    in_tree = lambda x: sw.convert({"x": [x]}, "strideway")["x"][0]  # noqa: E731
    assert (read_after_a_write_on_a_side_stream(producer, consumer, in_tree) == 1).all()


def test_it_waits_for_a_bare_capsule(pair):
    unordered = lambda x: sw.view(x).__dlpack__(stream=-1)  # noqa: E731
    assert (read_after_a_write_on_a_side_stream(*pair, unordered) == 1).all()


@pytest.mark.parametrize("options", [{}, {"copy": True}], ids=str)
def test_memory_outlives_the_consumers_queued_work(pair, options):
    for _ in range(3):
        assert (read_while_the_producer_reuses_memory(*pair, **options) == 1).all()


@pytest.mark.parametrize(
    ("fault", "scene"),
    [
        ("ignores_waits", read_after_a_write_on_a_side_stream),
        ("events_are_always_done", read_while_the_producer_reuses_memory),
    ],
)
def test_the_scenes_notice_a_missing_wait_or_an_early_release(driver, fault, scene):
    driver.variable(fault).value = 1
    try:
        assert any((scene(*map(on_gpu, SIMULATED)) == 0).all() for _ in range(200))
    finally:
        driver.variable(fault).value = 0


@pytest.mark.parametrize("writable", [None, False])
def test_a_later_write_cannot_reach_a_copy(pair, writable):
    producer, consumer = pair
    demand(producer.is_mutable, "a producer that can write")
    source = producer.array(ONES)
    with consumer.side_stream():
        consumer.delay()
        seen = sw.convert(source, "strideway", writable=writable)
        copy = sw.convert(seen, consumer.name, copy=True)
        producer.fill(source, 0)
        producer.finish()
        assert (consumer.get(copy) == 1).all()


def test_a_result_may_be_dropped_on_a_thread_that_has_no_context(pair):
    producer, consumer = pair
    results = [sw.convert(producer.array(ONES), consumer.name)]
    copy = consumer.clone(results[0])
    dropper = threading.Thread(target=results.clear)
    dropper.start(), dropper.join()
    assert (consumer.get(copy) == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "float16", "bool"])
def test_plain_memory_is_shared(pair, dtype):
    producer, consumer = pair
    demand(dtype != "bool" or producer.name != "jax", "booleans that survive x + 0")
    source = producer.array(values := ramp(3, 1, 8, dtype=dtype))
    plan, result = sw.explain(source, consumer.name), sw.convert(source, consumer.name)
    if codes(plan) != ["target-repacks"]:
        assert plan.action == "share" and consumer.address(result) == producer.address(source)
        assert sw.may_share_memory(source, result) and sw.view(result).device == "cuda:0"
    assert np.array_equal(consumer.get(consumer.clone(result)), values)


@pytest.mark.parametrize(
    "index", [np.s_[1:], np.s_[:, 1:], np.s_[:, ::2], np.s_[::-1], np.s_[:0]], ids=str
)
def test_views_keep_their_values(pair, index):
    producer, consumer = pair
    demand(producer.name != "torch" or index != np.s_[::-1], "negative strides")
    demand(producer.name != "warp" or index not in (np.s_[::-1], np.s_[:0]), "that slice")
    result = sw.convert(producer.array(ramp(4, 5))[index], consumer.name)
    assert np.array_equal(consumer.get(consumer.clone(result)), ramp(4, 5)[index])


def test_to_the_gpu_and_back(pair):
    _, consumer = pair
    values = ramp(4, 6)[::-1, ::2]
    assert codes(sw.explain(values, consumer.name, device="cuda")) == ["transfer"]
    there = sw.convert(values, consumer.name, device="cuda:0")
    assert np.array_equal(consumer.get(there), values)
    assert_refused(there, "numpy", "device", 'device="cpu"')
    assert_refused(there, "numpy", "transfer", "copy=False", device="cpu", copy=False)
    back = sw.convert(there, "numpy", device="cpu")
    assert np.array_equal(back, values) and back.flags.writeable and back.ctypes.data % 64 == 0


def test_a_cast_is_checked(pair):
    producer, consumer = pair
    fits = sw.convert(producer.array(np.int32([-128, 127])), consumer.name, dtype="int8")
    assert consumer.get(fits).tolist() == [-128, 127]
    with pytest.raises(sw.ConversionError, match="value 128 overflows int8"):
        sw.convert(producer.array(np.int32([0, 128, 3])), consumer.name, dtype="int8")


def test_zeros(pair):
    _, consumer = pair
    consumer.array(ONES)  # leaves a dirty block
    made = sw.zeros(N, to=consumer.name, device="cuda", align=4096)
    assert consumer.address(made) % 4096 == 0 and not consumer.get(made).any()


def test_the_real_frameworks_own_cases():
    cupy, torch, jax = map(on_gpu, ("cupy", "torch", "jax"))
    negated = torch.torch.complex(*[torch.array(ramp(4))] * 2).conj().imag
    assert np.array_equal(cupy.get(sw.convert(negated, "cupy")), -ramp(4))
    with pytest.raises(sw.ConversionError, match="jax_enable_x64"):
        sw.convert(torch.array(np.int64([2**40])), "jax")

    pinned = torch.torch.ones(64).pin_memory()
    assert sw.convert(pinned, "numpy").ctypes.data == pinned.data_ptr()
    managed = cupy.cp.ndarray((64,), "float32", cupy.cp.cuda.malloc_managed(256))
    assert jax.address(sw.convert(managed, "jax")) == managed.data.ptr

    source, graph, stream = (
        torch.array(ONES),
        torch.torch.cuda.CUDAGraph(),
        torch.torch.cuda.Stream(),
    )
    with torch.torch.cuda.graph(graph, stream=stream):
        result = sw.convert(source * 2, "cupy")
    graph.replay()
    torch.torch.cuda.synchronize()
    assert (cupy.get(result) == 2).all()
