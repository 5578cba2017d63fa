"""Fuzzes the header's validator. For a longer run: `python fuzzer.py CASES SEED`.

Each case must be refused with a ConversionError, or load. Where the safetensors library is
installed, a file that loads must hold the same tensors for it, and one that it reads must load.
"""

import copy
import ctypes
import importlib.util
import json
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import strideway as sw
from strideway._checkpoints.header import DTYPES

MEMORY_CAP = 128 << 20  # beyond what the process has mapped at the start
SECONDS_CAP = 1  # of processor time, for one case
NUMBERS = [-1, 0, 1, 2, 3, 8, 2**31, 2**32, 2**62, 2**63 - 1, 2**63, 2**64, 2**64 + 4, 10**400]
VALUES = [*NUMBERS, *DTYPES, "F6_E2M3", "", None, True, 1.0, 1e999, [], {}, [[]], [2**62] * 64]
SPLICES = [b"[" * 5000, b"9" * 5000, b'{"a":' * 500, b"\\ud800", b"\xff", b"\0", b'"a":{},', b"-"]
# The library takes these, and no tensor can hold them. It also keeps the last of two equal names.
STRICTER = {"dtype", "bad-shape", "duplicate-name"}
# Python's JSON reads these harmlessly, and the library's does not.
LAXER = [b"\\ud800", b"-0"]


def valid_header(rng):
    header, size = {"__metadata__": {"k": "v"}} if rng.random() < 0.3 else {}, 0
    for name in rng.sample(["a", "b", "c.d", "é", ""], rng.randrange(5)):
        tag = rng.choice(list(DTYPES))
        shape = [rng.randrange(4) for _ in range(rng.randrange(3))]
        nbytes = DTYPES[tag].size
        for extent in shape:
            nbytes *= extent
        shape += [2] if tag == "F4" else []
        header[name] = {"dtype": tag, "shape": shape, "data_offsets": [size, size + nbytes]}
        size += nbytes
    return header, size


def mutate(node, rng):
    """Changes one value somewhere in the JSON."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    if not keys:
        return
    key, roll = rng.choice(keys), rng.random()
    if isinstance(node[key], dict | list) and roll < 0.8:
        mutate(node[key], rng)
    elif type(node[key]) is int and roll < 0.4:
        node[key] += rng.choice([-4, -1, 1, 4])
    elif roll < 0.9:
        node[key] = copy.deepcopy(rng.choice(VALUES))
    else:
        del node[key]


def case(rng):
    header, size = valid_header(rng)
    for _ in range(rng.choice([0, 1, 1, 2])):
        mutate(header, rng)
    text = bytearray(json.dumps(header, ensure_ascii=False).encode())
    if rng.random() < 0.2:
        at = rng.randrange(len(text))
        text[at : at + rng.randrange(3)] = rng.choice([*SPLICES, rng.randbytes(1), text[at:]])
    length = len(text) if rng.random() < 0.95 else rng.choice(NUMBERS) % 2**64
    content = length.to_bytes(8, "little") + text + rng.randbytes(size)
    return bytes(content if rng.random() < 0.9 else content[: rng.randrange(len(content))])


def judge():
    if not importlib.util.find_spec("safetensors"):
        return None
    import safetensors

    def read(content):
        try:
            return {name: bytes(x["data"]) for name, x in safetensors.deserialize(content)}
        except safetensors.SafetensorError:
            return None

    return read


def bytes_of(x):
    tensor = sw.view(x)
    return ctypes.string_at(tensor.ptr, tensor.nbytes) if tensor.nbytes else b""


def run(folder, cases, seed=0):
    rng, path, outcomes, theirs = random.Random(seed), Path(folder, "case"), Counter(), judge()
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY_CAP,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30 + cases // 100,) * 2)
    for _ in range(cases):
        path.unlink(missing_ok=True)
        path.write_bytes(content := case(rng))
        start = time.process_time()
        try:
            ours = {name: bytes_of(x) for name, x in sw.load(path, "strideway").items()}
            outcome = "loaded"
        except sw.ConversionError as error:
            ours, outcome = None, error.code
            assert len(str(error)) < 1000, content
        assert time.process_time() - start < SECONDS_CAP, content
        if theirs and outcome not in STRICTER and not any(x in content for x in LAXER):
            assert ours == theirs(content), (outcome, content)
        outcomes[outcome] += 1
    assert len(outcomes) >= 8 and outcomes["loaded"] > cases // 10, outcomes
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(run(scratch, *map(int, sys.argv[1:])))
