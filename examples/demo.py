"""Port a small PyTorch transformer to JAX, train it there, and write the weights back."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import strideway as sw

WORDS, WIDTH, HEADS, LAYERS, LENGTH = 1000, 64, 4, 3, 16

# In JAX the layers are stacked, for scan, and each matrix is (in, out).
TO_JAX = sw.WeightMap(
    {
        "layers.{i}.self_attn.in_proj_weight: (p heads d) in": "layers.qkv.weight: i in p heads d",
        "layers.{i}.self_attn.in_proj_bias: (p heads d)": "layers.qkv.bias: i p heads d",
        "layers.{i}.{m=self_attn.out_proj|linear1|linear2}.weight: out in": (
            "layers.{m=out|up|down}.weight: i in out"
        ),
        "layers.{i}.{m=self_attn.out_proj|linear1|linear2}.bias": (
            "layers.{m=out|up|down}.bias: i ..."
        ),
        "layers.{i}.norm{n}.{k}": "layers.norm{n}.{k}: i ...",
        "head.weight": None,  # it is tied to the embedding
    },
    p=3,
    heads=HEADS,
)


class TinyTransformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(WORDS, WIDTH)
        self.layers = torch.nn.Sequential()
        for _ in range(LAYERS):
            self.layers.append(
                torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
            )
        self.head = torch.nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)))


def block(x, layer):
    def linear(name, x):
        return jnp.tensordot(x, layer[f"layers.{name}.weight"], 1) + layer[f"layers.{name}.bias"]

    def norm(name, x):
        x = jax.nn.standardize(x, epsilon=1e-5)
        return x * layer[f"layers.{name}.weight"] + layer[f"layers.{name}.bias"]

    q, k, v = jnp.moveaxis(linear("qkv", x), 2, 0)
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
    attended = jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
    x = norm("norm1", x + linear("out", attended))
    return norm("norm2", x + linear("down", jax.nn.relu(linear("up", x)))), None


@jax.jit
def forward(params, tokens):
    layers = {name: x for name, x in params.items() if name.startswith("layers.")}
    x, _ = jax.lax.scan(block, params["embed.weight"][tokens], layers)
    return x @ params["embed.weight"].T


@jax.jit
def train_step(params, tokens):
    def loss(params):
        scores = jax.nn.log_softmax(forward(params, tokens[:, :-1]))
        return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=2).mean()

    value, gradients = jax.value_and_grad(loss)(params)
    return {name: x - 0.02 * gradients[name] for name, x in params.items()}, value


def compare(model, params, tokens):
    in_jax = sw.convert(forward(params, sw.convert(tokens, "jax")), "numpy")
    in_torch = sw.convert(model(tokens).detach(), "numpy")
    np.testing.assert_allclose(in_jax, in_torch, atol=1e-3)
    return f"the logits differ by at most {np.abs(in_jax - in_torch).max():.1e}"


def main():
    torch.manual_seed(0)
    model, tokens = TinyTransformer().eval(), torch.randint(WORDS, (2, LENGTH))

    mapped = TO_JAX(model.state_dict())
    print(sw.explain(mapped, "jax"), end="\n\n")
    params = sw.convert(mapped, "jax")
    print(f"In JAX, {compare(model, params, tokens)}.")

    batch, losses = sw.convert(tokens, "jax"), []
    for _ in range(10):
        params, loss = train_step(params, batch)
        losses.append(loss)
    print(f"Ten steps there take the loss from {losses[0]:.1f} to {losses[-1]:.1f}.")

    sw.copy_into(model, TO_JAX.inverse(params))
    print(f"Back in PyTorch, {compare(model, params, tokens)}.")


if __name__ == "__main__":
    main()
