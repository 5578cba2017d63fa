"""Port ViT-B/16 from its published file into a scanned Flax NNX model, and check the logits.

Downloads google/vit-base-patch16-224 (350 MB). Needs `transformers` and `flax`.
"""

import sys

import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from transformers import ViTForImageClassification

import strideway as sw

MODEL = "google/vit-base-patch16-224"
TOLERANCE = 1e-3

PATCHES, LAYER = "vit.embeddings.patch_embeddings.projection", "vit.encoder.layer.{i}"
QKV = LAYER + ".attention.attention.{p=query|key|value}"
DENSE = LAYER + ".{m=attention.output|intermediate|output}.dense"
TO_NNX = sw.WeightMap(
    {
        "vit.embeddings.{t=cls_token|position_embeddings}": "{t=token|positions}",
        PATCHES + ".weight: out c h w": "patches.kernel: h w c out",
        PATCHES + ".bias": "patches.bias",
        QKV + ".weight: (heads d) in": "blocks.qkv.kernel: i in p heads d",
        QKV + ".bias: (heads d)": "blocks.qkv.bias: i p heads d",
        DENSE + ".weight: out in": "blocks.{m=out|up|down}.kernel: i in out",
        DENSE + ".bias": "blocks.{m=out|up|down}.bias: i ...",
        LAYER + ".layernorm_{n}.{k=weight|bias}": "blocks.norm_{n}.{k=scale|bias}: i ...",
        "vit.layernorm.{k=weight|bias}": "norm.{k=scale|bias}",
        "classifier.weight: out in": "classifier.kernel: in out",
    },
    heads=12,
)


class Block(nnx.Module):
    def __init__(self, config, rngs):
        width, heads = config.hidden_size, config.num_attention_heads
        self.norm_before = nnx.LayerNorm(width, epsilon=config.layer_norm_eps, rngs=rngs)
        self.qkv = nnx.LinearGeneral(width, (3, heads, width // heads), rngs=rngs)
        self.out = nnx.Linear(width, width, rngs=rngs)
        self.norm_after = nnx.LayerNorm(width, epsilon=config.layer_norm_eps, rngs=rngs)
        self.up = nnx.Linear(width, config.intermediate_size, rngs=rngs)
        self.down = nnx.Linear(config.intermediate_size, width, rngs=rngs)

    def __call__(self, x):
        q, k, v = jnp.unstack(self.qkv(self.norm_before(x)), axis=2)
        x += self.out(nnx.dot_product_attention(q, k, v).reshape(x.shape))
        return x + self.down(nnx.gelu(self.up(self.norm_after(x)), approximate=False))


class ViT(nnx.Module):
    def __init__(self, config, rngs):
        width, patch = config.hidden_size, (config.patch_size,) * 2
        tokens = (config.image_size // config.patch_size) ** 2 + 1
        self.patches = nnx.Conv(3, width, patch, patch, padding="VALID", rngs=rngs)
        self.token = nnx.Param(jnp.zeros((1, 1, width)))
        self.positions = nnx.Param(jnp.zeros((1, tokens, width)))
        layers = rngs.split(config.num_hidden_layers)
        self.blocks = nnx.vmap(lambda rngs: Block(config, rngs))(layers)
        self.norm = nnx.LayerNorm(width, epsilon=config.layer_norm_eps, rngs=rngs)
        self.classifier = nnx.Linear(width, config.num_labels, rngs=rngs)

    def __call__(self, images):
        x = self.patches(images).reshape(len(images), -1, self.token.shape[-1])
        x = jnp.concatenate([self.token[...].repeat(len(x), 0), x], 1) + self.positions[...]
        x = nnx.scan(lambda x, block: block(x), out_axes=nnx.Carry)(x, self.blocks)
        return self.classifier(self.norm(x)[:, 0])


def main():
    original = ViTForImageClassification.from_pretrained(MODEL).eval()
    weights = TO_NNX(sw.load(hf_hub_download(MODEL, "model.safetensors"), "strideway"))
    print(sw.explain(weights, "jax"), end="\n\n")

    # The abstract model has no memory, so the weights are the only thing that is allocated.
    model = sw.restore(nnx.eval_shape(lambda: ViT(original.config, nnx.Rngs(0))), weights)

    pixels = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0)) * 2 - 1
    with torch.no_grad():
        expected = original(pixels).logits.numpy()
    logits = nnx.jit(ViT.__call__)(model, sw.convert(pixels.permute(0, 2, 3, 1), "jax"))
    difference = np.abs(logits - expected).max()
    print(f"logits: differ from PyTorch's by at most {difference:.1e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
