"""Train a flax NNX model with a PyTorch optimiser, and compare each step with JAX alone.

Needs `flax` and `optax`.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from flax import nnx

import strideway as sw

STEPS, LEARNING_RATE, TOLERANCE = 60, 0.02, 1e-3


class Network(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(2, 32, rngs=rngs)
        self.norm = nnx.LayerNorm(32, rngs=rngs)
        self.output = nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, points):
        return self.output(nnx.gelu(self.norm(self.hidden(points))))[:, 0]


@sw.wrap(inner="jax")  # for callers in JAX and in PyTorch alike
def loss_of(model, points, heights):
    return jnp.mean((model(points) - heights) ** 2)


def train_with_torch(model, points, heights):
    # The model keeps its class, and its parameters become PyTorch tensors.
    model, points, heights = sw.convert((model, points, heights), "torch", copy=True)
    parameters = [leaf.requires_grad_() for leaf in jax.tree.leaves(model)]
    optimiser, losses = torch.optim.Adam(parameters, LEARNING_RATE), []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = loss_of(model, points, heights)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return np.array(losses)


def train_with_jax(model, points, heights):
    optimiser = optax.adam(LEARNING_RATE)

    @jax.jit
    def step(model, state):
        loss, gradients = jax.value_and_grad(loss_of)(model, points, heights)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(model, updates), state, loss

    state, losses = optimiser.init(model), []
    for _ in range(STEPS):
        model, state, loss = step(model, state)
        losses.append(float(loss))
    return np.array(losses)


def main():
    points = jax.random.uniform(jax.random.key(0), (128, 2), minval=-2, maxval=2)
    heights = jnp.sin(points[:, 0]) * points[:, 1]
    model = Network(nnx.Rngs(0))
    by_torch = train_with_torch(model, points, heights)
    by_jax = train_with_jax(model, points, heights)

    print("step  torch.optim     optax")
    for step in range(0, STEPS, 10):
        print(f"{step:4}{by_torch[step]:13.6f}{by_jax[step]:10.6f}")
    difference = np.abs(by_torch / by_jax - 1).max()
    print(f"over {STEPS} steps, the losses differ by at most {difference:.1e} of their size")
    return 0 if difference <= TOLERANCE and by_torch[-1] < by_torch[0] / 10 else 1


if __name__ == "__main__":
    sys.exit(main())
