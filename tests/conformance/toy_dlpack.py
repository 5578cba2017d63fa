"""A small DLPack library that is sound, and that has any one fault on request.

`consumer.NAME` and `producer.NAME` are its two functions with the fault NAME. They share no code
with the kit. The faults of threads are simulated: they abort where a real one would corrupt.
"""

import ctypes as c
import os
import threading
import time
from functools import partial

import numpy as np

from support.dlpack import Versioned, capsule_name, inside

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_NAMES = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
_CALLBACK = c.CFUNCTYPE(None, c.c_void_p)
_KEPT = []


def _api(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


_rename = _api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
_set_destructor = _api("PyCapsule_SetDestructor", c.c_int, c.py_object, c.c_void_p)
_is_valid = _api("PyCapsule_IsValid", c.c_int, c.c_void_p, c.c_char_p)


def _call(deleter, address):
    c.PYFUNCTYPE(None, c.c_void_p)(deleter)(address)


def _callback(function):
    _KEPT.append(_CALLBACK(function))
    return c.cast(_KEPT[-1], c.c_void_p).value


def _is_elsewhere():
    return threading.get_ident() != threading.main_thread().ident


class Owner:
    def __init__(self, managed, fault):
        self.deleter, self.address, self.fault = managed.deleter, c.addressof(managed), fault

    def __del__(self):
        if self.fault == "calls_null_deleter" and not self.deleter:
            os.abort()
        if self.fault == "leaks" or (self.fault == "leaks_on_threads" and _is_elsewhere()):
            return
        for _ in range((2 if self.fault == "deletes_twice" else 1) if self.deleter else 0):
            _call(self.deleter, self.address)


class Imported:
    def __init__(self, array, owner, fault):
        self.array, self.owner, self.fault = array, owner, fault

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __getitem__(self, index):
        owner = None if self.fault == "views_hold_nothing" else self.owner
        return Imported(self.array[index], owner, self.fault)

    def sum(self):
        return (self.array.view("int8") if self.fault == "adds_raw_bytes" else self.array).sum()

    def __add__(self, other):
        array = self.array
        if self.fault == "computes_in_memory_order":
            array = array.ravel("K").reshape(array.shape)
        if self.fault == "cannot_compute_on_strides" and not array.flags.c_contiguous:
            raise RuntimeError("unexpected layout")
        return np.asarray(array + array)


def _ask(x, fault, copy):
    if fault == "hangs":
        time.sleep(600)
    if fault == "refuses_everything":
        raise NotImplementedError("not yet")
    keywords = {"stream": 1} if fault == "passes_a_stream" else {}
    try:
        return x.__dlpack__(max_version=(1, 1), copy=copy, **keywords)
    except TypeError:
        if fault == "never_falls_back":
            raise
        return x.__dlpack__()


def _array_of(managed, fault):
    tensor = managed.tensor
    if isinstance(managed, Versioned) and managed.major != 1 and fault != "ignores_major_version":
        raise BufferError("unknown major version")
    if tensor.device_type != 1 and fault != "ignores_device":
        raise BufferError("not on the host")
    kind = _KINDS.get(tensor.code, "f" if fault == "guesses_dtypes" else None)
    if kind is None or (tensor.lanes != 1 and fault != "ignores_lanes"):
        raise BufferError("unknown dtype")
    kind = "u" if fault == "takes_bool_for_uint8" and kind == "b" else kind
    dtype = np.dtype(f"{kind}{tensor.bits // 8}")
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
    if not shape and fault == "hangs_on_rank_0":
        time.sleep(600)
    if 0 in shape:
        return np.empty(0 if fault == "flattens_empty" else shape, dtype)
    strides = None
    if not tensor.strides and shape and fault == "follows_null_strides":
        c.string_at(8, 8)
    if tensor.strides and fault != "ignores_strides":
        strides = [step * dtype.itemsize for step in tensor.strides[: tensor.ndim]]
        strides = [*map(abs, strides)] if fault == "drops_signs" else strides
        strides = (
            [step or dtype.itemsize for step in strides] if fault == "fills_zeros" else strides
        )
    address = tensor.data + (0 if fault == "ignores_byte_offset" else tensor.byte_offset)
    address -= address % 64 if fault == "rounds_addresses" else 0
    array = np.ndarray(shape, dtype, (c.c_char * 2048).from_address(address - 1024), 1024, strides)
    array.flags.writeable = not getattr(managed, "flags", 0) & 1 or fault == "drops_read_only"
    return np.atleast_1d(array) if fault == "has_no_rank_0" else array


def _consume(fault, x, copy=None):
    capsule = _ask(x, fault, None if fault == "ignores_copy" else copy)
    name = capsule_name(capsule)
    if name not in _NAMES and fault == "takes_used_capsules":
        _rename(capsule, name := next(key for key, used in _NAMES.items() if used == name))
    if name not in _NAMES:
        raise BufferError("the capsule has been used")
    managed = inside(capsule)
    if fault == "falls_back_to_legacy" and getattr(managed, "major", 1) != 1:
        managed, name = inside(capsule := x.__dlpack__()), b"dltensor"
    if fault == "leaks_when_refusing":
        _rename(capsule, _NAMES[name])
    array = _array_of(managed, fault)
    if fault != "never_renames":
        _rename(capsule, _NAMES[name])
    owner = Owner(managed, fault)
    if fault == "always_copies":
        array = array.copy()
    if fault == "narrows" and array.dtype == "float64":
        array = array.astype("float32")
    if fault == "chatters":
        print('\x1emessage {"verdict": "wrong", "detail": ""}', flush=True)
    if fault == "drops_read_only":
        return array
    return Imported(array, None if fault == "deletes_early" else owner, fault)


class Exporting:
    """NumPy's export, with a fault put into it."""

    def __init__(self, fault, array):
        self.fault, self.array, self.capsule = fault, array, None

    def __dlpack_device__(self):
        return (2, 0) if self.fault == "misnames_device" else (1, 0)

    def __dlpack__(self, *, max_version=None, dl_device=None, copy=None, **stream):
        fault = self.fault
        if fault == "rejects_stream" and stream:
            raise TypeError("no such keyword: stream")
        if dl_device not in (None, (1, 0)) and fault != "ignores_dl_device":
            raise BufferError("no such device")
        if fault == "returns_no_capsule":
            return self.array
        if fault == "reuses_capsule" and self.capsule:
            return self.capsule
        max_version = (1, 0) if fault == "is_always_versioned" else max_version
        copy = {"ignores_copy": None, "always_copies": True}.get(fault, copy)
        capsule = self.array.__dlpack__(max_version=max_version, copy=copy)
        self._spoil(capsule, inside(capsule))
        self.capsule = capsule if fault == "reuses_capsule" else None
        return capsule

    def _spoil(self, capsule, managed):
        tensor, deleter, address = managed.tensor, managed.deleter, c.addressof(managed)
        name = capsule_name(capsule)
        match self.fault:
            case "drops_strides":
                tensor.strides = None
            case "gives_null_strides":
                tensor.strides, managed.minor = None, 2
            case "drops_offset" if self.array.base is not None:
                tensor.data = self.array.base.ctypes.data
            case "is_on_a_gpu":
                tensor.device_type, tensor.data = 2, 256
            case "adds_offset":
                tensor.byte_offset = 4
            case "gives_bool_as_uint8" if tensor.code == 6:
                tensor.code = 1
            case "gives_null_data":
                tensor.data = None
            case "drops_flags":
                managed.flags = 0
            case "flags_everything_as_copied":
                managed.flags = 2
            case "misnames_capsule":
                _rename(capsule, _NAMES[name])
            case "has_no_destructor":
                _set_destructor(capsule, None)
            case "has_an_idle_deleter":
                managed.deleter = _callback(lambda _: None)
            case "holds_nothing" | "slices_hold_nothing" if (
                self.fault == "holds_nothing" or self.array.base is not None
            ):
                _api("Py_DecRef", None, c.py_object)(self.array)
                managed.deleter = None
            case "has_a_python_destructor":

                def destroy(dying):
                    if _is_valid(dying, name):
                        _call(deleter, address)

                _set_destructor(capsule, _callback(destroy))
            case "ignores_renaming":
                context = managed.context
                release = _api("Py_DecRef", None, c.c_void_p)
                _set_destructor(capsule, _callback(lambda _: release(context)))
                managed.deleter = None
            case "needs_its_own_thread":
                managed.deleter = _callback(
                    lambda address: os.abort() if _is_elsewhere() else _call(deleter, address)
                )


class WithAnyFault:
    def __init__(self, function):
        self._function = function

    def __getattr__(self, fault):
        return partial(self._function, fault)


consumer = WithAnyFault(_consume)
producer = WithAnyFault(Exporting)


def from_dlpack(x, copy=None):
    return _consume("sound", x, copy)
