"""Published models into scanned, fused bfloat16 weights and back, beside hand-written code.

Files are read from the system's cache, and each load gets new memory. Arguments choose the models.
"""

import gc
import sys
import time
from functools import partial
from itertools import accumulate
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import torch
from huggingface_hub import hf_hub_download
from race import print_table, race
from vit import return_free_memory

import strideway as sw

ROUNDS = 5
# Each model's layers, and its groups of matrices that are fused.
MODELS = {
    "google/vit-base-patch16-224": ("vit.encoder.layer", ["attention.attention.query|key|value"]),
    "google-bert/bert-base-uncased": ("bert.encoder.layer", ["attention.self.query|key|value"]),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        "model.layers",
        ["self_attn.q_proj|k_proj|v_proj", "mlp.gate_proj|up_proj"],
    ),
}


class Port:
    """Every matrix of a layer is transposed, and every tensor of a layer is stacked."""

    def __init__(self, shapes, prefix, fused):
        self.prefix, self.others = prefix, [name for name in shapes if not name.startswith(prefix)]
        first = f"{prefix}.0."
        own = {name.removeprefix(first): x for name, x in shapes.items() if name.startswith(first)}
        self.layers = (len(shapes) - len(self.others)) // len(own)
        self.stacks, rules, sizes = {name: [name] for name in own}, {}, {}
        for number, group in enumerate(fused):
            module, _, words = group.rpartition(".")
            for kind, rest in ("weight", "in"), ("bias", ""):
                parts = [f"{module}.{word}.{kind}" for word in words.split("|")]
                if all([self.stacks.pop(part, None) for part in parts]):  # noqa: C419
                    self.stacks[name := f"fused{number}.{kind}"] = parts
                    left = f"{prefix}.{{i}}.{module}.{{p={words}}}.{kind}: out{number} {rest}"
                    rules[left] = f"blocks.{name}: i {rest} (p out{number})"
                    sizes[f"out{number}"] = [own[part][0] for part in parts]
        rules[f"{prefix}.{{i}}.{{*name}}: out ..."] = "blocks.{*name}: i ... out"
        self.map = sw.WeightMap(rules, **sizes)
        self.slices = []
        for name, parts in self.stacks.items():
            ends = list(accumulate(own[part][0] for part in parts))
            cuts = map(slice, [0, *ends], ends)
            names = ([f"{prefix}.{i}.{part}" for i in range(self.layers)] for part in parts)
            self.slices.append((f"blocks.{name}", list(zip(cuts, names, strict=True))))

    def load(self, path):
        return sw.convert(self.map(sw.load(path, "strideway")), "jax", dtype="bfloat16")

    def load_by_hand(self, path):
        weights = safetensors.numpy.load_file(path)
        params = {name: weights[name] for name in self.others}
        for name, parts in self.slices:
            layers = zip(*(names for _, names in parts), strict=True)
            params[name] = np.stack([np.concatenate([weights[x] for x in xs]).T for xs in layers])
        return {name: jnp.asarray(x.astype(jnp.bfloat16)) for name, x in params.items()}

    def sync(self, live, params):
        sw.copy_into(live, self.map.inverse(params))

    @torch.no_grad()
    def sync_by_hand(self, live, params):
        """With no checks, and no memory on the way."""
        for name in self.others:
            live[name].copy_(torch.from_dlpack(params[name]))
        for name, parts in self.slices:
            stacked = torch.from_dlpack(params[name]).movedim(-1, 1)
            for cut, names in parts:
                for name, layer in zip(names, stacked[:, cut], strict=True):
                    live[name].copy_(layer)

    def sync_by_numpy(self, live, params):
        """Quicker for tiny tensors. It knows no bfloat16, and autograd does not see its writes."""
        for name, parts in self.slices:
            stacked = np.asarray(params[name])
            for cut, names in parts:
                for i, name in enumerate(names):
                    np.copyto(live[name].numpy(), stacked[i, ..., cut].T)


def resident_mib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def load_once(load, path):
    """Seconds, and the peak of resident memory above where it started."""
    gc.collect()
    return_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, start = resident_mib("VmRSS"), time.perf_counter()
    params = jax.block_until_ready(load(path))
    seconds = time.perf_counter() - start
    del params
    return seconds, resident_mib("VmHWM") - before


def syncs(ways, shapes, params, dtype, rounds):
    """The seconds of each way, with a check that they agree."""
    lives = [{name: torch.zeros(x, dtype=dtype) for name, x in shapes.items()} for _ in ways]
    calls = {
        way.__name__: partial(way, live, params) for way, live in zip(ways, lives, strict=True)
    }
    seconds = race(calls, rounds, settle=0.01).values()
    assert all(live[name].equal(x) for live in lives[1:] for name, x in lives[0].items())
    return seconds


def compared(ours, theirs, unit=1e-3):
    return [f"{ours / unit:.0f} / {theirs / unit:.0f}", f"{theirs / ours:.1f}"]


def published(name):
    path = hf_hub_download(name, "model.safetensors")
    shapes = {name: x.shape for name, x in sw.load(path, "strideway").items()}
    port = Port(shapes, *MODELS[name])
    params = port.load(path)
    assert all((params[name] == x).all() for name, x in port.load_by_hand(path).items())
    size = sum(x.nbytes for x in params.values()) / 2**20

    def first_load(path):  # with a new map, so that the matching is timed
        return Port(shapes, *MODELS[name]).load(path)

    turns = [[load_once(f, path) for f in (first_load, port.load_by_hand)] for _ in range(ROUNDS)]
    seconds, peaks = np.min(turns, 0)[:, 0], np.max(turns, 0)[:, 1] / size
    row = [name.partition("/")[2], *compared(*seconds), f"{peaks[0]:.2f} / {peaks[1]:.1f}"]
    for dtype in torch.float32, torch.bfloat16:
        row += compared(*syncs([port.sync, port.sync_by_hand], shapes, params, dtype, ROUNDS))
    return row


def small(layers, width):
    own = {f"attention.{x}": (width, width) for x in "qkvo"} | {"up": (4 * width, width)}
    own |= {"down": (width, 4 * width), "norm": (width,)}
    shapes = {
        f"layers.{i}.{name}.{kind}": shape[:rank]
        for i in range(layers)
        for name, shape in own.items()
        for kind, rank in (("weight", 2), ("bias", 1))
    }
    port = Port(shapes, "layers", ["attention.q|k|v"])
    params = sw.convert(port.map({name: torch.rand(x) for name, x in shapes.items()}), "jax")
    ways = port.sync, port.sync_by_hand, port.sync_by_numpy
    ours, *theirs = syncs(ways, shapes, params, torch.float32, 60)
    return [
        f"{len(shapes)} tensors, {width} wide",
        f"{ours * 1e6:.0f}",
        *(f"{x / ours:.1f}" for x in theirs),
    ]


def many(count):
    """Microseconds for each tensor, the first time that a map sees them."""
    weights = dict.fromkeys(
        (f"layers.{n // 100}.e.{n % 100}.w" for n in range(count)), np.ones((2, 2))
    )
    forth = sw.WeightMap({"layers.{i}.e.{e}.w: out in": "layers.{i}.experts: e in out"})
    start = time.perf_counter()
    mapped = forth(weights)
    middle, stacked = time.perf_counter(), sw.convert(mapped, "numpy")
    again = time.perf_counter()
    forth.inverse(stacked)
    times = middle - start, time.perf_counter() - again
    return [f"{count:,}", *(f"{seconds / count * 1e6:.1f}" for seconds in times)]


def main():
    names = [name for name in MODELS if any(word in name for word in sys.argv[1:] or [""])]
    print("Strideway / by hand")
    header = ["model", "load, ms", "speed-up", "peak / result"]
    header += ["sync to float32, ms", "speed-up", "to bfloat16, ms", "speed-up"]
    print_table(header, list(map(published, names)))
    print_table(
        ["small model", "sync, µs", "speed-up over copy_", "over np.copyto"],
        [small(1, 8), small(4, 16), small(6, 64)],
    )
    print_table(["tensors", "join, µs each", "split, µs each"], [many(10**4), many(10**5)])


if __name__ == "__main__":
    main()
