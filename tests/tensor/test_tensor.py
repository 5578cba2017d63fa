"""`view`, `Tensor` as a producer, and `may_share_memory`."""

import ctypes as c
import hashlib
import importlib.util
import io
import types
from pathlib import Path

import numpy as np
import pytest

import strideway as sw

from support import address, assert_same, each, frozen, module, needs, own, ramp, torch
from support.dlpack import (
    DLTensor,
    Export,
    Producer,
    Versioned,
    capsule_name,
    capsule_pointer,
    compile_c,
    inside,
)


@each("source")
def test_view(source):
    x = own(source, ramp(2, 1, 3))
    tensor = sw.view(x)
    assert (tensor.ptr, tensor.shape, tensor.strides) == (address(x), (2, 1, 3), (12, 12, 4))
    assert (tensor.dtype, tensor.device, tensor.nbytes) == ("float32", "cpu", 24)
    assert tensor.readonly == (source == "jax") and "shape=(2, 1, 3)" in repr(tensor)
    assert sw.convert(tensor, "strideway") is tensor


@each("target")
def test_each_frameworks_own_import_takes_it(target):
    x = ramp(2, 3)
    result = module("jax.dlpack" if target == "jax" else target).from_dlpack(sw.view(x))
    assert address(result) == address(x)
    assert_same(result, x)


def test_exports_are_canonical():
    x = ramp(2, 1, 3)
    capsule = sw.view(Producer(x, offset=8, strides=(3, -7, 1), flags=1)).__dlpack__(
        max_version=(1, 0)
    )
    managed = inside(capsule)
    assert (managed.major, managed.flags, managed.tensor.byte_offset) == (1, 1, 0)
    assert (managed.tensor.data, managed.tensor.strides[:3]) == (address(x), [3, 3, 1])
    capsule = sw.view(ramp(0)).__dlpack__()
    assert inside(capsule).tensor.data is None


def test_dlpack_keywords():
    tensor = sw.view(x := frozen(ramp(2, 3).T))
    assert tensor.__dlpack_device__() == (1, 0)
    assert (
        capsule_name(
            sw.view(ramp(1)).__dlpack__(max_version=(0, 8), stream=-1, dl_device=(1, 0), copy=False)
        )
        == b"dltensor"
    )
    capsule = tensor.__dlpack__(max_version=(2, 0), copy=True)
    assert inside(capsule).flags == 2 and inside(capsule).tensor.data != address(x)
    assert_same(sw.convert(capsule, "numpy", copy=False), x)
    for keywords, error in [
        ({}, BufferError),
        ({"max_version": 1}, TypeError),
        ({"max_version": (1, 0), "stream": 1}, ValueError),
        ({"max_version": (1, 0), "dl_device": (2, 0)}, BufferError),
    ]:
        with pytest.raises(error):
            tensor.__dlpack__(**keywords)
    with pytest.raises(BufferError, match="multiple of the item size"):
        sw.view(np.zeros(3, "u1,f4")["f1"]).__dlpack__()


def test_buffer_and_array_interfaces():
    tensor = sw.view(x := ramp(2, 3)[:, ::-1])
    for result in (
        np.asarray(memoryview(tensor)),
        np.asarray(types.SimpleNamespace(__array_interface__=tensor.__array_interface__)),
    ):
        assert address(result) == address(x)
        assert_same(result, x)
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha1(tensor)
    with pytest.raises(TypeError):
        io.BytesIO(b"a").readinto(sw.view(b"b"))
    assert hashlib.sha1(sw.view(ramp(2, 3))).digest() == hashlib.sha1(ramp(2, 3)).digest()
    assert_same(np.asarray(sw.view(ramp(3, dtype="bfloat16"))), ramp(3, dtype="bfloat16"))
    assert np.asarray(sw.view(ramp(0, 2))).shape == (0, 2)


def exchange_function(index, prototype):
    table = capsule_pointer(sw.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    return prototype((c.c_void_p * 7).from_address(table)[2 + index])


def test_the_exchange_api():
    set_error = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_char_p)
    allocate = exchange_function(
        0, c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_void_p, set_error)
    )
    export = exchange_function(1, c.PYFUNCTYPE(c.c_int, c.py_object, c.c_void_p))
    adopt = exchange_function(2, c.PYFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p))

    def adopted(managed):
        result = c.py_object()
        assert adopt(managed, c.byref(result)) == 0
        tensor = result.value
        c.pythonapi.Py_DecRef(result)
        return tensor

    managed, errors = c.c_void_p(), []
    assert export(sw.view(x := frozen(ramp(2, 3))), c.byref(managed)) == 0
    assert Versioned.from_address(managed.value).flags == 1 and adopted(managed).ptr == address(x)
    with pytest.raises(BufferError, match="host or CUDA memory"):
        adopted((gpu := Export(x, device_type=10)).managed_address())
    assert gpu.deleted == 1

    report = set_error(lambda _, kind, message: errors.append(kind))
    wanted = DLTensor(device_type=1, ndim=2, code=2, bits=32, lanes=1, shape=(c.c_int64 * 2)(2, 3))
    assert allocate(c.byref(wanted), c.byref(managed), None, report) == 0
    tensor = adopted(managed)
    assert (tensor.shape, tensor.ptr % 64, tensor.readonly) == ((2, 3), 0, False)
    wanted.device_type = 2
    assert allocate(c.byref(wanted), c.byref(managed), None, report) == -1 and errors == [
        b"ValueError"
    ]


def test_may_share_memory():
    x = ramp(8)
    assert sw.may_share_memory(x[:5], memoryview(x[:3:-1]))
    assert not sw.may_share_memory(x[:4], x[4:]) and not sw.may_share_memory(x, x[2:2])
    assert (
        sw.may_share_memory(capsule := x.__dlpack__(), x) and capsule_name(capsule) == b"dltensor"
    )
    with pytest.raises(sw.ConversionError):
        sw.may_share_memory(x, 3)


@needs("torch")
def test_may_share_memory_across_frameworks():
    x = torch.ones(4)
    assert sw.may_share_memory(x, x.numpy()[3:]) and not sw.may_share_memory(x, x.numpy().copy())


LAYOUTS = {
    (
        "DLTensor",
        "sw_dl_tensor",
    ): "data device ndim dtype shape strides byte_offset device.device_id dtype.bits dtype.lanes",
    ("DLManagedTensor", "sw_dl_legacy"): "dl_tensor manager_ctx deleter",
    (
        "DLManagedTensorVersioned",
        "sw_dl_versioned",
    ): "version.minor manager_ctx deleter flags dl_tensor",
    (
        "DLPackExchangeAPI",
        "sw_dl_api",
    ): "header.prev_api managed_tensor_allocator current_work_stream "
    "managed_tensor_from_py_object_no_sync managed_tensor_to_py_object_no_sync "
    "dltensor_from_py_object_no_sync",
}


def test_our_structs_match_the_reference_header(tmp_path):
    package = importlib.util.find_spec("tvm_ffi")
    if package is None:
        pytest.skip("the header comes with apache-tvm-ffi")
    header = next(Path(package.origin).parent.rglob("dlpack.h"))
    checks = [f"sizeof({theirs}) == sizeof({ours})" for theirs, ours in LAYOUTS]
    checks += [
        f"offsetof({theirs}, {field}) == offsetof({ours}, {field})"
        for (theirs, ours), fields in LAYOUTS.items()
        for field in fields.split()
    ]
    checks += [
        "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED == SW_DL_SUBBYTE_PADDED",
        "(int)kDLROCMHost == SW_DL_ROCM_HOST",
    ]
    source = tmp_path / "abi.c"
    asserts = "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    source.write_text(f'#include "{header}"\n#include "core/dlpack.h"\n{asserts}')
    compile_c("-fsyntax-only", source)
