import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import assert_refused, codes, in_child, ramp
from support.adapters import address

tf = pytest.importorskip("tensorflow")


@pytest.mark.slow
def test_what_aborts_tensorflow_alone():
    in_child("""
        import tensorflow as tf
        from support import assert_refused, ramp
        for offset in (4, 16, 32):
            x = ramp(64, offset=offset)
            assert np.array_equal(sw.convert(x, "tf") * 2, x * 2)
        assert_refused(tf.constant(["a"]), "numpy", "dtype", "tf.string")
        assert_refused(tf.Variable(1.0).handle, "numpy", "dtype", "tf.resource")
    """)


def test_only_aligned_row_major_memory_is_shared():
    assert codes(sw.explain(ramp(64, offset=16), tf)) == ["alignment"]
    assert codes(sw.explain(ramp(4, 4).T, tf)) == ["layout"]
    assert [each.code for each in sw.explain(ramp(16), tf).hazards] == ["source-may-change"]


def test_a_variable_gives_its_present_value():
    variable = tf.Variable(ramp(64))
    result = sw.convert(variable, "numpy")
    assert address(result) == address(variable.value()) and not result.flags.writeable
    variable.assign_add(np.ones(64, "float32"))
    assert np.array_equal(result, ramp(64)) and sw.convert(variable, "tf") is variable


def test_an_embedding_is_shared_and_sparse_updates_leave_it_alone():
    variable = tf.Variable(ramp(64))
    tf.gather(variable, [0])
    first, second = sw.convert([variable, variable], "numpy")
    variable.scatter_add(tf.IndexedSlices([1.0], [0]))
    assert first is second and np.array_equal(first, ramp(64)) and variable[0] == 2


def test_a_writable_result_cannot_change_a_cached_constant():
    sw.convert(tf.constant(5.0), "numpy", writable=True)[...] = 6
    assert tf.constant(5.0).numpy() == 5


def test_what_has_no_dense_values_is_refused_by_name():
    ragged = tf.ragged.constant([[1], [1, 2]])
    assert_refused(ragged, "numpy", "not-dense", "RaggedTensor.*\n.*to_tensor")
    assert_refused(tf.sparse.from_dense([1, 0]), "numpy", "not-dense", "SparseTensor")
    assert_refused(tf.cast([1.0], tf.dtypes.experimental.float8_e5m2), "numpy", "dtype", "tf.cast")
    assert_refused(ramp(2, dtype="float8_e5m2"), "tf", "dtype", 'dtype="float32"')
    assert sw.convert(ragged, "tf") is ragged

    @tf.function(autograph=False)
    def traced(x):
        assert_refused(x, "numpy", "tracer", "symbolic")
        return sw.convert(x, "tf") + sw.convert(ramp(1), "tf")

    assert traced(tf.constant([1.0])).numpy() == 2


def test_a_tape_is_not_cut_silently():
    variable = tf.Variable([2.0])
    with tf.GradientTape():
        assert sw.convert(variable, "numpy") == 2
        assert_refused(square := variable * variable, "numpy", "autograd", "stop_gradient")
        assert sw.convert(tf.stop_gradient(square), "numpy") == 4
    assert sw.convert(square, "numpy") == 4


def test_without_a_way_to_see_tapes_nothing_is_let_through(monkeypatch):
    from strideway._frameworks import tensorflow as adapter

    monkeypatch.setattr(adapter, "import_module", lambda name: object())
    adapter._recording.cache_clear()
    _core.forget_lookups()
    assert_refused(tf.constant([1.0]), "numpy", "autograd", "GradientTape")
    _core.forget_lookups()


def test_the_public_calls_take_over_from_missing_private_ones(monkeypatch):
    from strideway._frameworks import tensorflow as adapter

    adapter._recording()
    assert adapter._spec(tf.constant([1.0]))
    monkeypatch.setattr(adapter, "import_module", lambda name: object())
    _core.forget_lookups()
    x = ramp(16)
    back = sw.convert(sw.convert(x, "tensorflow") + 0, "numpy")
    _core.forget_lookups()
    assert adapter._spec(tf.constant([1.0])) is None and back.tolist() == x.tolist()


def test_no_write_reaches_a_tensor_by_default():
    buffers = [np.zeros(64 + 4 * k, "float32") for k in range(64)]
    results = [sw.convert(each, "tensorflow") for each in buffers]
    for buffer, result in zip(buffers, results, strict=True):
        buffer += 1
        sw.convert(result, "torch").add_(1)
    assert not any(each.numpy().any() for each in results)
