"""safetensors files that are written by hand, so that they can be misaligned or wrong."""

import json

import numpy as np
import pytest

import strideway as sw

TAGS = {
    "bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "float8_e4m3fn": "F8_E4M3", "float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0", "complex64": "C64",
}  # fmt: skip


def entry(begin, end, shape=None, dtype="U8"):
    shape = [end - begin] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def file_bytes(header, data=b"", offset=0):
    """The data starts `offset` bytes past a multiple of 64."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * ((offset - 8 - len(text)) % 64)
    return len(text).to_bytes(8, "little") + text + data


def write(path, arrays, offset=0):
    header, data = {}, b""
    for name, array in arrays.items():
        array = np.asarray(array)
        end = len(data) + array.nbytes
        header[name] = entry(len(data), end, list(array.shape), TAGS[array.dtype.name])
        data += array.tobytes()
    path.write_bytes(file_bytes(header, data, offset))
    return path


def assert_raises(code, match, function, *arguments, **options):
    with pytest.raises(sw.ConversionError, match=match) as caught:
        function(*arguments, **options)
    assert caught.value.code == code and "fix: " in str(caught.value)
    return str(caught.value)
