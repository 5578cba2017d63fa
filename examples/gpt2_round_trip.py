"""Port DistilGPT2 to a scanned Flax NNX model, train it there, sync PyTorch's, and export it.

Downloads distilbert/distilgpt2 (350 MB). Needs `transformers`, `flax` and `optax`.
"""

import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import strideway as sw

MODEL = "distilbert/distilgpt2"
TEXT = "One map takes the weights to JAX, and the same map brings them back."
TOLERANCE = 2e-3  # the logits are near 100

# GPT-2 keeps its matrices as (in, out), as Flax does.
LAYER, PARAM = "transformer.h.{i}", ".{k=weight|bias}"
TO_NNX = sw.WeightMap(
    {
        "transformer.{e=wte|wpe}.weight": "{e=tokens|positions}.embedding",
        "transformer.ln_f" + PARAM: "norm.{k=scale|bias}",
        LAYER + ".ln_{n}" + PARAM: "blocks.norm{n}.{k=scale|bias}: i ...",
        LAYER + ".attn.c_attn.weight: in (p heads d)": "blocks.qkv.kernel: i in p heads d",
        LAYER + ".attn.c_attn.bias: (p heads d)": "blocks.qkv.bias: i p heads d",
        LAYER + ".attn.c_proj.weight: (heads d) out": "blocks.out.kernel: i heads d out",
        LAYER + ".attn.c_proj.bias": "blocks.out.bias: i ...",
        LAYER + ".mlp.{m=c_fc|c_proj}" + PARAM: "blocks.{m=up|down}.{k=kernel|bias}: i ...",
        LAYER + ".attn.bias": None,  # the causal mask
    },
    p=3,
    heads=12,
)


class Block(nnx.Module):
    def __init__(self, config, rngs):
        width, heads = config.n_embd, (config.n_head, config.n_embd // config.n_head)
        self.norm1 = nnx.LayerNorm(width, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.qkv = nnx.LinearGeneral(width, (3, *heads), rngs=rngs)
        self.out = nnx.LinearGeneral(heads, width, axis=(-2, -1), rngs=rngs)
        self.norm2 = nnx.LayerNorm(width, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x):
        q, k, v = jnp.unstack(self.qkv(self.norm1(x)), axis=2)
        x += self.out(jax.nn.dot_product_attention(q, k, v, is_causal=True))
        return x + self.down(nnx.gelu(self.up(self.norm2(x))))


class GPT2(nnx.Module):
    def __init__(self, config, rngs):
        self.tokens = nnx.Embed(config.vocab_size, config.n_embd, rngs=rngs)
        self.positions = nnx.Embed(config.n_positions, config.n_embd, rngs=rngs)
        self.blocks = nnx.vmap(lambda rngs: Block(config, rngs))(rngs.split(config.n_layer))
        self.norm = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)

    def __call__(self, ids):
        x = self.tokens(ids) + self.positions(jnp.arange(ids.shape[1]))
        x = nnx.scan(lambda x, block: block(x), out_axes=nnx.Carry)(x, self.blocks)
        return self.tokens.attend(self.norm(x))


@nnx.jit
def train_step(model, optimizer, ids):
    def loss_of(model):
        logits = model(ids)[:, :-1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, ids[:, 1:]).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


def main():
    live = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    torch_ids = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    ids, forward, differences = sw.convert(torch_ids, "jax"), nnx.jit(GPT2.__call__), []

    @torch.no_grad()
    def compare(step, other):
        differences.append(np.abs(forward(model, ids) - other(torch_ids).logits.numpy()).max())
        print(f"{step}: the logits differ from PyTorch's by at most {differences[-1]:.1e}")

    checkpoint = sw.load(hf_hub_download(MODEL, "model.safetensors"), "strideway")
    model = sw.restore(nnx.eval_shape(lambda: GPT2(live.config, nnx.Rngs(0))), TO_NNX(checkpoint))
    compare("ported", live)

    optimizer = nnx.Optimizer(model, optax.sgd(1e-3), wrt=nnx.Param)
    losses = [float(train_step(model, optimizer, ids)) for _ in range(3)]
    print("trained: the loss is", ", ".join(f"{loss:.2f}" for loss in losses))

    sw.copy_into(live, TO_NNX.inverse(model))  # the output layer is tied to the embedding
    compare("synced", live)

    with tempfile.TemporaryDirectory() as folder:
        sw.save(TO_NNX.inverse(model), folder, shard_size=200 << 20)
        live.config.save_pretrained(folder)
        compare("exported", AutoModelForCausalLM.from_pretrained(folder))
    return 0 if max(differences) <= TOLERANCE and losses[-1] < losses[0] else 1


if __name__ == "__main__":
    sys.exit(main())
