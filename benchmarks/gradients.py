"""Times gradients through sw.wrap, beside bridges written by hand and beside PyTorch alone.

Downloads google/vit-base-patch16-224 (350 MB) unless --small is given. Exits with 1 if a target is
missed.
"""

import argparse
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from race import race

import strideway as sw

MODEL = "google/vit-base-patch16-224"


def function(xp):
    return lambda x: xp.sin(x) * x


def by_dlpack(fn):
    """JAX in PyTorch as a careful user writes it: both passes are compiled, once."""
    forward = jax.jit(fn)
    backward = jax.jit(lambda x, cotangent: jax.vjp(fn, x)[1](cotangent)[0])

    def to_jax(tensor):
        return jnp.from_dlpack(tensor.detach().contiguous())

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_dlpack(forward(to_jax(x)))

        @staticmethod
        def backward(ctx, cotangent):
            return torch.from_dlpack(backward(to_jax(*ctx.saved_tensors), to_jax(cotangent)))

    return Bridge.apply


def by_pure_callback(fn):
    """PyTorch in JAX by the documented recipe: custom_vjp around two callbacks."""

    def forward(x):
        return fn(torch.from_numpy(np.array(x))).numpy()

    def backward(x, cotangent):
        x = torch.from_numpy(np.array(x)).requires_grad_()
        return torch.autograd.grad(fn(x), x, torch.from_numpy(np.array(cotangent)))[0].numpy()

    def call(callback, x, *rest):
        return jax.pure_callback(callback, jax.ShapeDtypeStruct(x.shape, x.dtype), x, *rest)

    bridge = jax.custom_vjp(lambda x: call(forward, x))
    bridge.defvjp(lambda x: (call(forward, x), x), lambda x, seed: (call(backward, x, seed),))
    return bridge


def measure(title, contenders, rounds, tolerance=1e-6):
    """Checks that all give one gradient, and returns each one's time over Strideway's."""
    ours, *others = (sw.convert(run(), "numpy") for run in contenders.values())
    for other in others:
        np.testing.assert_allclose(ours, other, atol=tolerance * np.abs(other).max())
    times = race(contenders, rounds)
    print(title)
    for name, seconds in times.items():
        print(f"  {name:16}{seconds * 1e6:12,.0f} us{seconds / times['strideway']:8.2f}")
    return {name: seconds / times["strideway"] for name, seconds in times.items()}


def jax_in_torch(rounds):
    x, seed = torch.linspace(0, 1, 16, requires_grad=True), torch.ones(16)
    bridges = {
        "strideway": sw.wrap(function(jnp), inner="jax", outer="torch"),
        "from_dlpack": by_dlpack(function(jnp)),
        "PyTorch alone": function(torch),
    }
    contenders = {
        name: lambda f=f: torch.autograd.grad(f(x), x, seed)[0] for name, f in bridges.items()
    }
    return measure("JAX in PyTorch, 16 elements", contenders, rounds)["from_dlpack"] >= 2


def steps_of(bridges, stage, x):
    """With the value, so that none can drop its forward pass."""
    steps = {
        name: stage(jax.value_and_grad(lambda x, f=f: f(x).sum())) for name, f in bridges.items()
    }
    return {name: lambda f=f: f(x)[1].block_until_ready() for name, f in steps.items()}


def torch_in_jax(rounds):
    x, ratios = jnp.linspace(0, 1, 16), {}
    bridges = {
        "strideway": sw.wrap(function(torch), inner="torch", outer="jax"),
        "pure_callback": by_pure_callback(function(torch)),
        "JAX alone": function(jnp),
    }
    for title, stage in (("under jit", jax.jit), ("eager", lambda f: f)):
        contenders = steps_of(bridges, stage, x)
        ratios[title] = measure(f"PyTorch in JAX, 16 elements, {title}", contenders, rounds)
    # A program with state waits for its calls, and so JAX starts it from Python. It has no target.
    module = torch.nn.Tanh()
    bridges = {
        "strideway": sw.wrap(module, inner="torch"),
        "pure_callback": by_pure_callback(module),
    }
    measure(
        "A PyTorch module in JAX, 16 elements, under jit", steps_of(bridges, jax.jit, x), rounds
    )
    return ratios["under jit"]["pure_callback"] >= 2  # outside jit, most of the time is JAX's own


def by_tape(fn):
    """Warp in PyTorch as Warp's manual has it: one tape, from the forward pass."""
    import warp as wp

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.input = wp.from_torch(x.detach(), dtype=wp.vec2, requires_grad=False)
            ctx.input.requires_grad = True
            with wp.Tape() as ctx.tape:
                ctx.result = fn(ctx.input)
            return wp.to_torch(ctx.result, requires_grad=False)

        @staticmethod
        def backward(ctx, cotangent):
            seed = wp.from_torch(cotangent.contiguous(), dtype=wp.vec2, requires_grad=False)
            ctx.tape.backward(grads={ctx.result: seed})
            return wp.to_torch(ctx.input.grad)

    return Bridge.apply


def warp_in_torch(rounds, balls):
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from train_through_simulation import throw_in_warp

    torch.manual_seed(0)
    targets = torch.rand(balls, 2) * 3 + 1
    network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimiser = torch.optim.SGD(network.parameters(), lr=0, momentum=0.9)  # so that both agree

    def step(throw):
        optimiser.zero_grad()
        (throw(network(targets)) - targets).square().mean().backward()
        optimiser.step()
        return network[0].weight.grad

    bridges = {"strideway": throw_in_warp, "wp.Tape": by_tape(throw_in_warp.__wrapped__)}
    contenders = {name: lambda f=f: step(f) for name, f in bridges.items()}
    title = f"Warp in PyTorch, a training step through 10 launches of {balls:,} threads"
    return measure(title, contenders, rounds)["wp.Tape"] >= 0.9


def vit(rounds):
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(MODEL).eval().requires_grad_(False)
    pixels = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)) * 2 - 1
    image, weights = sw.convert((pixels, dict(model.named_parameters())), "jax", copy=True)
    wrap = sw.wrap(inner="torch", outer="jax")
    closed = wrap(lambda x: model(x).logits)
    functional = wrap(lambda x, weights: torch.func.functional_call(model, weights, x).logits)

    def alone():
        x = pixels.clone().requires_grad_()
        return torch.autograd.grad(-model(x).logits.log_softmax(-1)[0, 0], x)[0]

    def inside_jax(logits, *rest):
        # This loss needs the logits, so the forward pass cannot be dropped.
        gradient = jax.jit(jax.grad(lambda *xs: -jax.nn.log_softmax(logits(*xs))[0, 0]))
        return lambda: gradient(image, *rest).block_until_ready()

    contenders = {
        "strideway": inside_jax(closed),
        "weights from JAX": inside_jax(functional, weights),
        "PyTorch alone": alone,
    }
    ratios = measure("ViT-B/16 in jit(grad), by the image", contenders, rounds, tolerance=1e-4)
    return ratios["PyTorch alone"] >= 1 / 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="leave out the ViT")
    small = parser.parse_args().small
    met = [jax_in_torch(100), torch_in_jax(100), warp_in_torch(100, 64), warp_in_torch(30, 16384)]
    met.append(small or vit(8))
    print("every target is met" if all(met) else "a target is missed")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
