"""Hand-made DLPack tensors, valid or not, with a deleter written in C that counts its calls."""

import ctypes as c
import functools
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).parents[2] / "native"


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", c.c_void_p))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


def compile_c(*arguments):
    subprocess.run(
        [os.environ.get("CC", "cc"), "-Wall", "-Werror", f"-I{INCLUDE}", *arguments], check=True
    )


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/producer.so"
        linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        source = Path(__file__).with_name("producer.c")
        compile_c(
            "-shared",
            "-fPIC",
            "-pthread",
            *linking,
            f"-I{sysconfig.get_path('include')}",
            source,
            "-o",
            path,
        )
        found = c.PyDLL(path)
    found.new_capsule.argtypes = c.c_void_p, c.c_int
    found.new_capsule.restype = found.exchange_api.restype = c.py_object
    found.consume.argtypes, found.consume.restype = (c.py_object,), c.c_void_p
    found.delete_on_foreign_thread.argtypes = found.delete_after_exit.argtypes = (c.c_void_p,)
    return found


capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
capsule_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))


def inside(capsule):
    """The struct in an unconsumed capsule, which the caller keeps alive."""
    name = capsule_name(capsule)
    kind = Versioned if name == b"dltensor_versioned" else Legacy
    return kind.from_address(capsule_pointer(capsule, name))


# A consumer may call a deleter after its test has ended, so exports are never freed.
_EXPORTS = []


class Export:
    """Describes `array`, with any field replaced. `offset` moves bytes into byte_offset."""

    def __init__(
        self, array, *, versioned=True, offset=0, version=(1, 3), flags=0, deleter=True, **changes
    ):
        self.array, self.versioned, self.exported = array, versioned, 0
        self.header, self.has_deleter = (
            {"major": version[0], "minor": version[1], "flags": flags},
            deleter,
        )
        self._deleted = c.c_long(0)
        self.fields = {
            "data": array.ctypes.data - offset,
            "byte_offset": offset,
            "device_type": 1,
            "ndim": array.ndim,
            "code": {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[array.dtype.kind],
            "bits": array.itemsize * 8,
            "lanes": 1,
            "shape": array.shape,
            "strides": tuple(stride // array.itemsize for stride in array.strides),
            **changes,
        }

    @property
    def deleted(self):
        return self._deleted.value

    def managed_address(self):
        fields = {
            name: (c.c_int64 * len(value))(*value) if isinstance(value, tuple) else value
            for name, value in self.fields.items()
        }
        delete = library().delete_versioned if self.versioned else library().delete_legacy
        common = {
            "tensor": DLTensor(**fields),
            "context": c.addressof(self._deleted),
            "deleter": c.cast(delete, c.c_void_p) if self.has_deleter else None,
        }
        managed = Versioned(**self.header, **common) if self.versioned else Legacy(**common)
        _EXPORTS.append((managed, fields, self._deleted, self.array))
        self.exported += 1
        return c.addressof(managed)

    def capsule(self):
        return library().new_capsule(self.managed_address(), self.versioned)


class Producer(Export):
    def __dlpack__(self, **_):
        return self.capsule()

    def __dlpack_device__(self):
        return self.fields["device_type"], 0


def exchanger(array, *, newer=False, **changes):
    """A producer that has only the C exchange API."""
    api = {"__dlpack_c_exchange_api__": library().exchange_api(newer)}
    return type("Exchanger", (Export,), api)(array, **changes)
