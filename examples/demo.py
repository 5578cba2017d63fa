"""Move a small PyTorch transformer into JAX, compute with it there, and see what was copied."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import strideway as sw

WORDS, WIDTH, HEADS, LENGTH = 1000, 64, 4, 16


class TinyTransformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(WORDS, WIDTH)
        self.position = torch.nn.Parameter(torch.randn(1, LENGTH, WIDTH))
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
        self.mix = torch.nn.Parameter(torch.randn(WIDTH, WIDTH).T / WIDTH)  # not row-major
        self.head = torch.nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight  # tied

    def forward(self, tokens):
        return self.head(self.layer(self.embed(tokens) + self.position) @ self.mix)


@jax.jit
def forward(params, tokens):
    def linear(prefix, x):
        return x @ params[f"layer.{prefix}weight"].T + params[f"layer.{prefix}bias"]

    def norm(name, x):
        x = jax.nn.standardize(x, epsilon=1e-5)
        return x * params[f"layer.{name}.weight"] + params[f"layer.{name}.bias"]

    x = params["embed.weight"][tokens] + params["position"]
    packed = linear("self_attn.in_proj_", x).reshape(*tokens.shape, 3, HEADS, -1)
    q, k, v = jnp.moveaxis(packed, 2, 0)
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
    attended = jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
    x = norm("norm1", x + linear("self_attn.out_proj.", attended))
    x = norm("norm2", x + linear("linear2.", jax.nn.relu(linear("linear1.", x))))
    return x @ params["mix"] @ params["head.weight"].T


def main():
    torch.manual_seed(0)
    model = TinyTransformer().eval()
    tokens = torch.randint(WORDS, (2, LENGTH))
    print(sw.explain({**model.state_dict(), "tokens": tokens}, "jax"), end="\n\n")

    params = sw.convert(model.state_dict(), "jax")
    logits = sw.convert(forward(params, sw.convert(tokens, "jax")), "numpy")
    expected = sw.convert(model(tokens).detach(), "numpy")
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    print(f"JAX's logits differ from PyTorch's by at most {np.abs(logits - expected).max():.1e}.")


if __name__ == "__main__":
    main()
