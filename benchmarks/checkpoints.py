"""ViT-B/16 from its file into JAX, and back into a file, beside the safetensors library.

Loads read from the system's cache. Saves wait for the disk, as `sw.save` always does. Pass "load",
"restore" or "save" to run one part.
"""

import gc
import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import safetensors.flax
import safetensors.numpy
from huggingface_hub import hf_hub_download
from race import print_table
from transformers import ViTConfig
from vit import MODEL, anonymous_bytes, return_free_memory, vit

import strideway as sw

ROUNDS = 5


def load_once(load, forward):
    """Seconds to the parameters and to the first logits, and the bytes of new memory."""
    gc.collect()
    return_free_memory()
    before, start = anonymous_bytes() or 0, time.perf_counter()
    params = jax.block_until_ready(load())
    loaded = time.perf_counter() - start
    grown, start = (anonymous_bytes() or 0) - before, time.perf_counter()
    forward(params).block_until_ready()
    return loaded, loaded + time.perf_counter() - start, grown


def loading(published, folder):
    aligned = folder / "aligned.safetensors"
    sw.save(sw.load(published, "strideway"), aligned)
    pixels = np.random.default_rng(0).uniform(-1, 1, (1, 3, 224, 224)).astype("float32")
    config = ViTConfig.from_pretrained(MODEL)
    forward = partial(jax.jit(partial(vit, config=config)), pixels=pixels)
    expected = forward(safetensors.flax.load_file(published))  # which compiles it, too

    rows = []
    for name, path, copy in (
        ("as published", published, None),
        ("after sw.save, copy=False", aligned, False),
    ):
        load = partial(sw.load, path, "jax", copy=copy)
        with sw.watch() as copies:
            params = load()
        np.testing.assert_array_equal(forward(params), expected)
        shared = 1 - copies.copied_bytes / sum(x.nbytes for x in params.values())
        del params
        loads = load, partial(safetensors.flax.load_file, path)
        turns = np.array([[load_once(load, forward) for load in loads] for _ in range(ROUNDS)])
        (ours, theirs), memory = turns.min(0) * 1e3, np.median(turns[..., 2], 0) / 2**20
        rows.append(
            [
                name,
                f"{shared:.2%}",
                f"{ours[0]:.1f} / {theirs[0]:.0f}",
                f"{theirs[0] / ours[0]:.1f}",
                f"{ours[1]:.0f} / {theirs[1]:.0f}",
                f"{memory[0]:.1f} / {memory[1]:.0f}",
            ]
        )
    print("Strideway / safetensors.flax.load_file")
    print_table(["file", "shared", "load, ms", "speed-up", "to logits, ms", "new MiB"], rows)


def restoring(published, folder):
    """Into an abstract model, as it is and in bfloat16."""
    rows = []
    for dtype in "float32", "bfloat16":
        shapes = {name: x.shape for name, x in sw.load(published, "strideway").items()}
        like = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}

        def ours(like=like):
            return sw.restore(like, sw.load(published, "strideway"))

        def theirs(dtype=dtype):
            arrays = safetensors.numpy.load_file(published)
            return {name: jax.device_put(x.astype(dtype, copy=False)) for name, x in arrays.items()}

        jax.tree.map(np.testing.assert_array_equal, ours(), theirs())
        turns = np.array([[peak_once(load) for load in (ours, theirs)] for _ in range(ROUNDS)])
        times, peaks = turns[..., 0].min(0) * 1e3, np.median(turns[..., 1], 0)
        cells = "{:.0f} / {:.0f}".format
        rows.append([dtype, cells(*times), f"{times[1] / times[0]:.1f}", cells(*peaks)])
    print("Strideway / safetensors.numpy.load_file and device_put")
    print_table(["restored as", "ms", "speed-up", "peak, MiB"], rows)


def peak_once(load):
    """Seconds, and how many MiB the process grew by at most, mapped files included."""

    def status(field):
        return int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    gc.collect()
    return_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status("VmRSS"), time.perf_counter()
    params = jax.block_until_ready(load())
    seconds = time.perf_counter() - start
    del params
    return seconds, status("VmHWM") - before


def save_and_sync(tree, path):
    safetensors.numpy.save_file(tree, path)
    for each in path, path.parent:
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def pack_and_save(tree, path):
    """The library writes a strided array's memory as it lies, so its users pack it first."""
    save_and_sync({name: np.ascontiguousarray(x) for name, x in tree.items()}, path)


def save_once(save, tree, path, replaces):
    if replaces:
        save(tree, path)
    start = time.perf_counter()
    save(tree, path)
    seconds = time.perf_counter() - start
    path.unlink()
    return seconds


def saving(published, folder):
    weights, path = sw.load(published), folder / "saved.safetensors"
    trees = {
        "ViT-B/16": weights,
        "the same, transposed": {name: x.T for name, x in weights.items()},
        "5,000 tensors of 1 KiB": {f"t{n}": np.full(256, n, "float32") for n in range(5000)},
    }
    rows = []
    for name, tree in trees.items():
        sw.save(tree, path)
        read = safetensors.numpy.load_file(path)
        if not all(np.array_equal(read[key], x) for key, x in tree.items()):
            raise AssertionError(f"{name} was not saved faithfully")
        path.unlink()
        saves = sw.save, pack_and_save if "transposed" in name else save_and_sync
        row = [name]
        for replaces in False, True:
            turns = [[save_once(f, tree, path, replaces) for f in saves] for _ in range(ROUNDS)]
            ours, theirs = np.min(turns, 0) * 1e3
            row += [f"{ours:.0f} / {theirs:.0f}", f"{theirs / ours:.2f}"]
        rows.append(row)
    print("Strideway / safetensors.numpy.save_file and fsync")
    print_table(["tree", "new file, ms", "speed-up", "over an old one, ms", "speed-up"], rows)


def main():
    published = hf_hub_download(MODEL, "model.safetensors")
    with tempfile.TemporaryDirectory() as folder:
        for name, part in ("load", loading), ("restore", restoring), ("save", saving):
            if name in (sys.argv[1:] or [name]):
                part(published, Path(folder))


if __name__ == "__main__":
    main()
