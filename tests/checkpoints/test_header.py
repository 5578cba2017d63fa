"""Bad files: each gets an error that names its cause, and none costs much time or memory."""

import io
import json
import os
import pickle
import re
import sys
import zipfile

import numpy as np
import pytest
from handmade import assert_raises, entry, file_bytes

import strideway as sw
from strideway._checkpoints import header, json_text

from support import in_child, measures_memory

GOOD = file_bytes({"a": entry(0, 4), "b": entry(4, 12, [2], "F32")}, bytes(12))
ONE = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return file.getvalue()


def npy():
    np.save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


def one(**fields):
    return file_bytes({"a": entry(0, 4) | fields}, bytes(4))


BAD = {
    "empty": (b"", "empty-file", "empty"),
    "cut in the length": (GOOD[:5], "truncated", "inside its header"),
    "cut in the header": (GOOD[:40], "truncated", "inside its header"),
    "cut in the data": (GOOD[:-3], "truncated", "'b' pass the end of the file by 3 bytes"),
    "bytes after the data": (GOOD + b"\n", "bad-offsets", "at the end of the file"),
    "Git LFS": (b"version https://git-lfs.github.com/spec/v1\n", "not-safetensors", "git lfs pull"),
    "torch.save": (zipped(), "not-safetensors", r"\.pt"),
    "pickle": (pickle.dumps({"a": 1}, 4), "not-safetensors", "pickled"),
    "old torch.save": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "not-safetensors", r"\.pt"),
    "np.save": (npy(), "not-safetensors", "NumPy"),
    "web page": (b"<!doctype html><title>Not found</title>", "not-safetensors", "web page"),
    "JSON": (b'{"weight_map": {}}', "not-safetensors", "JSON"),
    "zeros": (bytes(100), "not-safetensors", "first bytes"),
    "text": (b"Entry not found", "not-safetensors", "Entry no"),
    "huge header": (
        (10**8 + 1).to_bytes(8, "little") + b'{"a":',
        "header-too-large",
        "100,000,000",
    ),
    "broken JSON": (file_bytes(b'{"a":'), "bad-header", "not valid JSON"),
    "Latin-1": (file_bytes(b'{"\xe9":' + ONE + b"}"), "bad-header", "utf-8"),
    "deep JSON": (file_bytes(b'{"a":' + b"[" * 200_000), "bad-header", "not valid JSON"),
    "no object": (file_bytes([]), "bad-header", "not a JSON object"),
    "metadata": (file_bytes({"__metadata__": {"step": 1}}), "bad-header", "strings"),
    "no fields": (file_bytes({"a": [1]}), "bad-header", "'a' needs a dtype"),
    "name twice": (file_bytes(b'{"a":%s,"\\u0061":%s}' % (ONE, ONE)), "duplicate-name", "'a'"),
    "wrong size of 6 bits": (one(dtype="F6_E2M3"), "bad-offsets", "needs 3 bytes"),
    "dtype as a list": (one(dtype=["U8"]), "bad-header", "not a name"),
    "half a byte": (one(dtype="F4", shape=[7]), "bad-offsets", "needs 3.5 bytes"),
    "negative extent": (one(shape=[-2, -2]), "bad-shape", r"\[-2, -2\]"),
    "true as an extent": (one(shape=[True, 4]), "bad-shape", "True"),
    "float as an extent": (one(shape=[4.0]), "bad-shape", "4.0"),
    "rank": (one(shape=[1] * 64 + [4]), "bad-shape", "rank 65"),
    "size that wraps to 4": (one(shape=[2**62 + 1, 4]), "bad-shape", "overflows"),
    "empty and huge": (one(shape=[0, 2**40, 2**40]), "bad-shape", "overflows"),
    "wrong size": (one(shape=[5]), "bad-offsets", "needs 5 bytes"),
    "backwards": (one(data_offsets=[4, 0]), "bad-offsets", "not a range"),
    "negative offset": (one(data_offsets=[-4, 0]), "bad-offsets", "not a range"),
    "hole": (file_bytes({"a": entry(2, 4)}, bytes(4)), "bad-offsets", "hole of 2 bytes before"),
    "overlap": (
        file_bytes({"a": entry(0, 3), "b": entry(2, 4)}, bytes(4)),
        "bad-offsets",
        "'a' and 'b' overlap",
    ),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_named_with_its_cause(tmp_path, kind):
    content, code, says = BAD[kind]
    (path := tmp_path / "bad.safetensors").write_bytes(content)
    message = assert_raises(code, None, sw.load, path, "strideway")
    assert message.startswith(f"in '{path}': ")
    assert re.search(says, message.removeprefix(f"in '{path}': "))


@pytest.mark.parametrize("length", [0x3C, 0x7B, 0x0280, 0x0480])
def test_a_length_that_spells_another_formats_signature_is_no_fault(tmp_path, length):
    text = (b'{"a":' + ONE + b"}").ljust(length)
    (path := tmp_path / "a.safetensors").write_bytes(length.to_bytes(8, "little") + text)
    assert sw.load(path)["a"].shape == (0,)
    os.truncate(path, 20)
    assert_raises("truncated", "inside its header", sw.load, path)


def test_an_error_quotes_little_of_the_file_and_no_control_character(tmp_path):
    (path := tmp_path / "a.safetensors").write_bytes(file_bytes({"\x1b[2J" * 10**5: {}}))
    message = assert_raises("bad-header", "needs a dtype", sw.load, path)
    assert len(message) < 600 and "\x1b" not in message


def test_the_code_survives_pickling(tmp_path):
    (path := tmp_path / "a.safetensors").touch()
    with pytest.raises(sw.ConversionError) as caught:
        sw.load(path)
    assert pickle.loads(pickle.dumps(caught.value)).code == "empty-file"


@measures_memory
def test_a_header_of_millions_of_values_is_refused_under_a_cap(tmp_path):
    (path := tmp_path / "a.safetensors").write_bytes(file_bytes(b'{"a":[' + b"[]," * 10**7))
    in_child(f"""
        import resource
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (128 << 20),) * 2)
        try:
            sw.load({str(path)!r})
        except sw.ConversionError as error:
            assert "more than 2,000,000 values" in str(error), error
        else:
            raise AssertionError
    """)


def test_text_in_strings_does_not_count_as_values(tmp_path, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_VALUES", 20)
    metadata = {"tags": json.dumps([{"a\\": []}] * 20_000), "ends": "\\", "next": ",[{" * 50_000}
    sw.save({"a": np.ones(1)}, path := tmp_path / "a.safetensors", metadata=metadata)
    assert sw.load_metadata(path) == metadata
    many = {str(n): "" for n in range(20)}
    assert_raises("header-too-large", "20 values", sw.save, {}, path, metadata=metadata | many)
    path.write_bytes(file_bytes({"__metadata__": metadata | many}))
    assert_raises("header-too-large", "20 values", sw.load, path)


def test_the_library_checks_a_header_of_very_many_tensors_first(tmp_path, monkeypatch):
    pytest.importorskip("safetensors")
    monkeypatch.setattr(header, "MANY_TENSORS", 1)
    (path := tmp_path / "a.safetensors").write_bytes(GOOD)
    assert list(sw.load(path)) == ["a", "b"]
    path.write_bytes(GOOD[:-1])
    assert_raises("bad-header", "safetensors refuses it", sw.load, path)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    path.write_bytes(GOOD)
    assert list(sw.load(path)) == ["a", "b"]


@measures_memory
def test_fuzzing_under_a_cap_on_time_and_memory(tmp_path):
    cases = 50 * int(os.environ.get("STRIDEWAY_EXAMPLES", "60"))
    in_child(f"from checkpoints.fuzzer import run; run({str(tmp_path)!r}, {cases})")
