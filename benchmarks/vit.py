"""ViT-B/16's parameters from PyTorch into JAX, beside from_dlpack, with a check of the logits.

Downloads google/vit-base-patch16-224 (350 MB). Needs `transformers`.
"""

import ctypes
import gc
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import ViTForImageClassification

import strideway as sw

MODEL = "google/vit-base-patch16-224"
TOLERANCE = 1e-3

# A layer's parts, as transformers 5 and 4 name them.
LAYER_NAMES = (
    ("vit.layers.{}.", "attention.q_proj", "attention.k_proj", "attention.v_proj",
     "attention.o_proj", "mlp.fc1", "mlp.fc2"),
    ("vit.encoder.layer.{}.", "attention.attention.query", "attention.attention.key",
     "attention.attention.value", "attention.output.dense", "intermediate.dense", "output.dense"),
)  # fmt: skip


def vit(params, pixels, config):
    def linear(name, x):
        return x @ params[f"{name}.weight"].T + params[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(
            x.var(-1, keepdims=True) + config.layer_norm_eps
        )
        return x * params[f"{name}.weight"] + params[f"{name}.bias"]

    def heads(x):
        return x.reshape(*x.shape[:2], config.num_attention_heads, -1)

    projection = "vit.embeddings.patch_embeddings.projection"
    patches = jax.lax.conv(
        pixels, params[f"{projection}.weight"], (config.patch_size,) * 2, "VALID"
    )
    x = patches.reshape(*patches.shape[:2], -1).transpose(0, 2, 1) + params[f"{projection}.bias"]
    first = jnp.broadcast_to(params["vit.embeddings.cls_token"], (len(x), 1, x.shape[-1]))
    x = jnp.concatenate([first, x], axis=1) + params["vit.embeddings.position_embeddings"]

    prefix, *parts = next(
        names for names in LAYER_NAMES if f"{names[0].format(0)}{names[1]}.weight" in params
    )
    for index in range(config.num_hidden_layers):
        layer = prefix.format(index)
        query, key, value, output, up, down = (layer + part for part in parts)
        h = norm(f"{layer}layernorm_before", x)
        q, k, v = (heads(linear(name, h)) for name in (query, key, value))
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
        x += linear(output, jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))
        h = norm(f"{layer}layernorm_after", x)
        x += linear(down, jax.nn.gelu(linear(up, h), approximate=False))
    return linear("classifier", norm("vit.layernorm", x)[:, 0])


def anonymous_bytes():
    """Resident memory that no file backs, or None where the system does not say."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon")), None)


def return_free_memory():
    """A model is loaded once, into new memory. A repeat could reuse what either side has kept."""
    sw.config.cache_bytes = 0
    sw.config.cache_bytes = None
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def best_times(contenders, between, rounds=9):
    times = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, taken in zip(contenders, times, strict=True):
            between()
            start = time.perf_counter()
            result = jax.block_until_ready(contender())
            taken.append(time.perf_counter() - start)
            del result
            gc.collect()
    return map(min, times)


def main():
    model = ViTForImageClassification.from_pretrained(MODEL).eval()
    named = dict(model.named_parameters())
    report = sw.explain(named, "jax")
    print(report, end="\n\n")

    before = anonymous_bytes()
    params = jax.block_until_ready(sw.convert(named, "jax"))
    lean = True
    if before is not None:
        grown = anonymous_bytes() - before
        lean = grown <= 1.05 * report.copied_bytes + 2**20
        print(f"memory: {grown / 2**20:.1f} MiB new, {report.copied_bytes / 2**20:.1f} MiB planned")

    pixels = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)) * 2 - 1
    with torch.no_grad():
        expected = model(pixels).logits
    logits = jax.jit(lambda p, x: vit(p, x, model.config))(params, sw.convert(pixels, "jax"))
    difference = np.abs(sw.convert(logits, "numpy") - sw.convert(expected, "numpy")).max()
    print(f"logits: differ from PyTorch's by at most {difference:.1e}")

    detached = {name: parameter.detach() for name, parameter in named.items()}
    contenders = (
        lambda: sw.convert(named, "jax"),
        lambda: {name: jnp.from_dlpack(tensor) for name, tensor in detached.items()},
    )
    for memory, between in (("new memory", return_free_memory), ("a warm heap", lambda: None)):
        ours, theirs = best_times(contenders, between)
        print(
            f"into {memory}: {ours * 1e3:.0f} ms on {sw.config.threads} threads, against "
            f"{theirs * 1e3:.0f} ms for jnp.from_dlpack: {theirs / ours:.1f} times as fast"
        )
    return 0 if difference <= TOLERANCE and lean else 1


if __name__ == "__main__":
    sys.exit(main())
