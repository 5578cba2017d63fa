"""`copy_into`, `stack`, `load` and `save` with CUDA tensors."""

import types

import numpy as np
import pytest
import stand_ins
from hypothesis import assume, given
from hypothesis import strategies as st
from simulated import BLOCKING, mirrored

import strideway as sw
from strideway._model.pieces import Piece, end_to_end
from strideway._model.views import StridedView

from support import assert_same, ramp
from support.dlpack import Producer
from support.layouts import arrays

PLACES = [("cuda:0", "cuda:0"), ("cuda:0", "cuda:1"), ("cuda:0", "cpu"), ("cpu", "cuda:0")]
WINDOWS = [np.s_[...], np.s_[..., ::-1], np.s_[..., ::2], np.s_[..., ::-2]]


def on(library, device, values):
    if device == "cpu":
        return np.array(values)
    with library.cuda.Device(int(device[-1])):
        return library.asarray(values)


def get(x):
    return x if isinstance(x, np.ndarray) else x.get()


@pytest.mark.parametrize(("start", "end"), PLACES)
def test_any_layouts_and_cast_write_what_the_host_writes(alpha, beta, start, end):
    @given(
        reference=arrays("numpy", standard=True),
        dtype=st.sampled_from([None, None, "float32", "float16", "int8", "complex64"]),
        window=st.sampled_from(WINDOWS),
        is_transposed=st.booleans(),
    )
    def check(reference, dtype, window, is_transposed):
        assume(reference.ndim or window is Ellipsis)
        shape = list(reference.shape)
        if window is not Ellipsis:
            shape[-1] *= abs(window[1].step)
        expected = np.ones(shape[::-1] if is_transposed else shape, dtype or reference.dtype)

        def seen(x):
            return (x.T if is_transposed else x)[window]

        with alpha.cuda.Stream(), beta.cuda.Stream():
            whole = on(beta, end, expected)
            destination = seen(whole) if end == "cpu" else whole.viewed(seen)
            source = reference if start == "cpu" else mirrored(alpha, reference)
            try:
                sw.copy_into(seen(expected), reference)
            except sw.ConversionError:
                with pytest.raises(sw.ConversionError):
                    sw.copy_into(destination, source)
            else:
                assert sw.copy_into(destination, source) is destination
            assert_same(get(whole), expected)

    check()


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("has_stream", [False, True])
def test_a_write_is_ordered_with_both_sides_and_the_host_does_not_wait(
    driver, alpha, beta, window, has_stream
):
    stream = beta.cuda.Stream() if has_stream else None
    with alpha.cuda.Stream() as producing, beta.cuda.Stream():
        destination = beta.asarray(ramp(8))[window]
        source = alpha.asarray(np.full(destination.shape, 9, "float32"))
        earlier = destination.astype("float32")
        with driver.never_calls(*BLOCKING):
            sw.copy_into(destination, source, stream=stream)
        source.fill(0)
        driver.finish(0, producing.ptr)
        assert (destination.get() == 9).all() and (earlier.get() == ramp(8)[window]).all()


@pytest.mark.parametrize("index", [np.s_[:], np.s_[::-1]], ids=str)
def test_a_host_source_may_be_refilled_at_once(beta, index):
    source, destination = ramp(4), beta.empty(4, "float32")
    sw.copy_into(destination, source[index])
    source[:] = 0
    assert destination.get().tolist() == [1, 2, 3, 4][index]


@pytest.mark.parametrize("side", ["source", "destination"])
@pytest.mark.parametrize("kind", ["__dlpack__", "no stream"])
def test_a_side_whose_stream_is_unknown_is_waited_for(driver, alpha, beta, side, kind):
    class ThirdParty(Producer):
        def __dlpack__(self, *, stream=None):
            driver.order(0, hidden.ptr, stream)
            return self.capsule()

    with alpha.cuda.Stream() as hidden, beta.cuda.Stream():
        x, other = alpha.asarray(ramp(2)), beta.asarray(ramp(2) * 10)
        interface = {"shape": (2,), "typestr": "<f4", "data": (x.data.ptr, False), "version": 2}
        third_party = types.SimpleNamespace(__cuda_array_interface__=interface)
        if kind == "__dlpack__":
            third_party = ThirdParty(ramp(2), device_type=2, data=x.data.ptr)
        if side == "destination":
            sw.copy_into(third_party, other)
            assert x.get().tolist() == [10, 20]
        else:
            sw.copy_into(other, third_party)
            x.fill(0)
            driver.finish(0, hidden.ptr)
            assert other.get().tolist() == [1, 2]


@pytest.mark.parametrize(("start", "end"), PLACES)
def test_nothing_is_written_unless_everything_can_be(alpha, beta, start, end):
    tree = {name: on(beta, end, np.zeros(2, "int8")) for name in "ac"} | {"b": np.zeros(2)}
    good = {"a": on(alpha, start, np.int8([1, 2])), "b": np.ones(2)}
    with pytest.raises(sw.ConversionError, match=r"at 'c'.*300 overflows int8"):
        sw.copy_into(tree, {**good, "c": on(alpha, start, np.int32([1, 300]))})
    assert not any(get(each).any() for each in tree.values())


def test_loose_booleans_reach_the_gpu_as_0_and_1(beta):
    destination = sw.copy_into(beta.empty(2, "bool"), np.uint8([0, 2]).view("bool"))
    assert destination.get().view("uint8").tolist() == [0, 1]


def test_overlapping_and_tied_gpu_tensors(alpha):
    x = alpha.asarray(ramp(6))
    sw.copy_into(x[1:], x[:-1])
    assert x.get().tolist() == [1, 1, 2, 3, 4, 5]
    a, b = alpha.asarray(ramp(2)), alpha.asarray(ramp(2) * 10)
    sw.copy_into([a, b], [b, a])
    assert (a.get().tolist(), b.get().tolist()) == ([10, 20], [1, 2])
    sw.copy_into([a, a], [b, ramp(2)])
    with pytest.raises(sw.ConversionError, match="their sources differ"):
        sw.copy_into([a, a], [x[:2], ramp(2) * 3])
    assert a.get().tolist() == [1, 2]
    sw.stack([x[3:], x[:3]], out=x.viewed(lambda x: x.reshape(2, 3)))
    assert x.get().tolist() == [3, 4, 5, 1, 1, 2]


def test_a_write_in_a_capture_is_captured_or_refused_first(driver, alpha, beta):
    source, destination = alpha.asarray(ramp(2)), beta.asarray(ramp(2))
    driver.settle()
    with alpha.cuda.Stream() as stream, driver.capturing(stream):
        source.fill(7)
        for bad in ([destination, source], [source, ramp(2)], [ramp(2), source]):
            with pytest.raises(sw.ConversionError, match=r"graph.* captured"):
                sw.copy_into(*bad)
        sw.copy_into(destination, source, stream=stream)
    driver.finish(0, stream.ptr)
    assert destination.get().tolist() == [7, 7]


def test_a_write_needs_no_framework(alpha):
    x = alpha.asarray(ramp(4))
    sw.copy_into(sw.view(x[::2]), sw.view(alpha.asarray(np.int8([7, 8]))))
    assert x.get().tolist() == [7, 2, 8, 4]


@pytest.mark.parametrize("place", ["cpu", "cuda:0"])
def test_a_batch_is_padded_on_the_gpu(alpha, beta, place):
    items = [on(alpha, place, ramp(length, 2)) for length in (3, 1)]
    batch = sw.stack(items, "beta", device="cuda", dtype="float16", pad=-1)
    assert batch.get().tolist() == [[[1, 2], [3, 4], [5, 6]], [[1, 2], [-1, -1], [-1, -1]]]


@pytest.mark.parametrize("into", ["new", "out"])
@pytest.mark.parametrize("length", [2, 5000])
def test_a_stacked_batch_takes_one_upload(driver, beta, into, length):
    items = [{"x": ramp(2 * length)[::step][:length] + step, "y": step} for step in (1, 2, -1)]
    out = {"x": beta.empty((3, length), "float32"), "y": beta.empty(3, "int64")}
    before = driver.calls("cuMemcpyAsync")
    with driver.never_calls(*BLOCKING):
        batch = sw.stack(items, "beta", **({"out": out} if into == "out" else {"device": "cuda"}))
    assert driver.calls("cuMemcpyAsync") - before <= 2
    assert_same(batch["x"].get(), np.stack([item["x"] for item in items]))
    assert batch["y"].get().tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    "options", [{"device": "cuda", "dtype": "f2"}, {"device": "cuda:1"}], ids=str
)
def test_items_of_any_framework_and_device_stack_on_the_first_ones_gpu(alpha, beta, options):
    with alpha.cuda.Stream(), beta.cuda.Stream():
        items = [alpha.asarray(ramp(3)), beta.asarray(ramp(6))[::-2], ramp(3) * 2]
        batch = sw.stack([*items, on(alpha, "cuda:1", ramp(3))], "beta", **options)
        assert batch.get().tolist() == [[1, 2, 3], [6, 4, 2], [2, 4, 6], [1, 2, 3]]
        assert sw.view(batch).device == {"cuda": "cuda:0", "cuda:1": "cuda:1"}[options["device"]]


def test_gpu_items_stack_to_the_host_and_an_error_names_its_item(driver, alpha):
    items = [alpha.asarray(np.int32([1, value])) for value in (2, 300)]
    before = driver.calls("cuMemcpyAsync")
    assert sw.stack(items, "numpy", device="cpu").tolist() == [[1, 2], [1, 300]]
    assert driver.calls("cuMemcpyAsync") - before <= 2
    assert sw.stack(items, out=np.zeros((2, 2), ">f4")).tolist() == [[1, 2], [1, 300]]
    for options in ({"dtype": "int8"}, {"out": np.zeros((2, 2), "int8")}):
        with pytest.raises(sw.ConversionError, match=r"in item 1.*300 overflows"):
            sw.stack(items, **options)


def test_jax_arrays_are_sources_and_batches_but_no_destinations(alpha):
    pytest.importorskip("jax")
    with stand_ins.xla() as xla:
        x, destination = xla.array(ramp(4)), alpha.empty(4, "float32")
        assert sw.copy_into(destination, x).get().tolist() == [1, 2, 3, 4]
        assert xla.run(sw.stack([x, x])).get().tolist() == [[1, 2, 3, 4]] * 2
        with pytest.raises(sw.ConversionError, match="immutable"):
            sw.copy_into(x, destination)


@pytest.mark.parametrize(("start", "end"), PLACES)
def test_watch_sees_a_write_as_one_copy(alpha, beta, start, end):
    destination, source = on(beta, end, ramp(8)), on(alpha, start, ramp(16))[::2]
    with sw.watch() as watched:
        sw.copy_into(destination, source)
    assert watched.copied_bytes == 32


def test_cuda_leaves_are_saved_and_a_file_is_loaded_onto_the_gpu(driver, alpha, beta, tmp_path):
    path = tmp_path / "model.safetensors"
    with alpha.cuda.Stream():
        x = alpha.asarray(ramp(4, 6))
        tree = {"a": x, "b": {"gapped": x[::-1, ::3], "none": x[:0]}, "host": ramp(2)}
        sw.save({**tree, "far": on(beta, "cuda:1", np.int64([7]))}, path)
    expected = {"a": ramp(4, 6), "b.gapped": ramp(4, 6)[::-1, ::3], "b.none": ramp(0, 6)}
    expected |= {"host": ramp(2), "far": np.int64([7])}
    with driver.never_calls(*BLOCKING):
        loaded = sw.load(path, "beta", device="cuda:1")
    sw.save({"other": ramp(3)}, path)  # while the uploads are still queued
    assert loaded.keys() == expected.keys()
    for name, x in loaded.items():
        assert x.device.id == 1
        assert_same(x.get(), expected[name])
    assert sw.load(path, "beta", device="cuda", dtype="float16")["other"].get().tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_source_in_pieces_is_written_with_one_upload(driver, beta, dtype):
    chunks = [Piece((), StridedView.of(sw.view(ramp(n)))) for n in (2, 3)]
    column = end_to_end(chunks, (5,), chunks[0].view.dtype)
    one, two, before = (
        beta.empty(5, dtype),
        beta.empty((2, 5), dtype),
        driver.calls("cuMemcpyAsync"),
    )
    sw.copy_into(one, column), sw.stack([column, column], out=two)
    assert driver.calls("cuMemcpyAsync") - before == 2
    assert [one.get().tolist()] * 2 == two.get().tolist() == [[1, 2, 1, 2, 3]] * 2


def test_restore_puts_each_leaf_where_like_has_it(alpha, beta, tmp_path):
    sw.save({"a": ramp(2, 3), "b": ramp(4), "c": ramp(1)}, tmp_path / "model.safetensors")
    like = {
        "a": on(alpha, "cuda:0", np.zeros((2, 3), "float16")),
        "b": on(beta, "cuda:1", np.zeros(4, "int8")),
        "c": np.zeros(1),
    }
    result = sw.restore(like, sw.load(tmp_path, "strideway"))
    for name, x in like.items():
        assert type(result[name]) is type(x) and sw.view(result[name]).device == sw.view(x).device
        assert_same(get(result[name]), ramp(*x.shape, dtype=x.dtype.name))
