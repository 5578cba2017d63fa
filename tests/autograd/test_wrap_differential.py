"""Random functions under random stacks of transformations, against the inner framework alone.

The reference knows only reverse mode and loops. `STRIDEWAY_PROGRAMS=2000` runs more programs.
"""

import os
import random
from typing import NamedTuple

import habits
import numpy as np
import pytest

import strideway as sw

from support import jax, jnp, needs, torch, values

pytestmark = [needs("torch", "jax"), pytest.mark.slow]
PROGRAMS = int(os.environ.get("STRIDEWAY_PROGRAMS", "24"))
ROWS = 2


class Transform(NamedTuple):
    name: str
    argument: int  # what a derivative is taken by
    axes: tuple  # what vmap maps over


def _with(arguments, index, value):
    return [value if place == index else x for place, x in enumerate(arguments)]


class Framework:
    """Each transformation takes a function from `(x, w)` to a tensor, and gives another."""

    def transformed(self, f, stack):
        for transform in stack:
            f = getattr(self, transform.name)(f, transform)
        return f

    def grad(self, f, transform):
        return self.func.grad(lambda *xs: self.xp.sin(f(*xs)).sum(), transform.argument)

    def jvp(self, f, transform):
        def derivative(*xs):
            x = xs[transform.argument]
            partial = lambda x: f(*_with(xs, transform.argument, x))  # noqa: E731
            return self.func.jvp(partial, (x,), (self.xp.cos(x),))[1]

        return derivative

    def vmap(self, f, transform):
        return self.func.vmap(f, transform.axes)


class Jax(Framework):
    def __init__(self):
        self.xp, self.func, self.tensor = jnp, jax, jnp.asarray

    def jit(self, f, _):
        return jax.jit(f)

    def checkpoint(self, f, _):
        return jax.checkpoint(lambda *xs: f(*xs))

    def scan(self, f, _):
        return lambda x, w: jax.lax.map(lambda row: f(row, w), x)


class Torch(Framework):
    def __init__(self):
        self.xp, self.func, self.tensor = torch, torch.func, torch.tensor

    def jit(self, f, _):
        torch.compiler.reset()
        return torch.compile(f, backend="aot_eager")


class ByRows:
    def jit(self, f, _):
        return f

    checkpoint = jit

    def scan(self, f, transform):
        return self.vmap(f, transform._replace(axes=(0, None)))

    def vmap(self, f, transform):
        def row(xs, index):
            return [
                x if axis is None else x[index] for x, axis in zip(xs, transform.axes, strict=True)
            ]

        return lambda *xs: self.xp.stack([f(*row(xs, index)) for index in range(ROWS)])

    def grad(self, f, transform):
        def gradient(*xs):
            y, pull = self.vjp(f, xs, transform.argument)
            return pull(self.xp.cos(y))

        return gradient

    def jvp(self, f, transform):
        def derivative(*xs):
            y, pull = self.vjp(f, xs, transform.argument)
            tangent = self.xp.cos(xs[transform.argument])
            units = self.xp.eye(int(np.prod(y.shape))).reshape(-1, *y.shape)
            return self.xp.stack([(pull(unit) * tangent).sum() for unit in units]).reshape(y.shape)

        return derivative


class JaxByRows(ByRows, Jax):
    def vjp(self, f, xs, index):
        y, pull = jax.vjp(lambda x: f(*_with(xs, index, x)), xs[index])
        return y, lambda cotangent: pull(cotangent)[0]


class TorchByRows(ByRows, Torch):
    def vjp(self, f, xs, index):
        x = xs[index] * 1 if xs[index].requires_grad else xs[index].clone().requires_grad_()
        y = f(*_with(xs, index, x))

        def pull(cotangent):
            found = y.requires_grad and torch.autograd.grad(y, x, cotangent, True, True, True, True)
            return found[0] if found and found[0] is not None else torch.zeros_like(x)

        return y, pull


def draw_program(seed, known):
    draw = random.Random(seed)
    names = ["grad", "grad", "jvp", "jvp", "vmap", "vmap", "vmap", "jit"]
    stack = [
        Transform(name, draw.randrange(2), draw.choice([(0, None), (0, None), (None, 0), (0, 0)]))
        for name in draw.choices(names, k=draw.choice([1, 2, 2, 3, 3, 3]))
    ]
    steps = draw.choices(list(known), k=draw.choice([1, 1, 2, 3]))
    return steps, stack, draw_inputs(seed, stack)


def draw_inputs(seed, stack):
    maps = [each.axes for each in stack if each.name in ("vmap", "scan")]
    depths = [sum(axes[index] == 0 for axes in maps) for index in range(2)]
    numbers = np.random.default_rng(seed)
    return [numbers.uniform(-1, 1, (*[ROWS] * depth, 3)).astype("float32") for depth in depths]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-3 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_is_right_or_raises(seed):
    if seed % 3:
        inner, outer, reference, known = "torch", Jax(), TorchByRows(), habits.in_torch()
    else:
        inner, outer, reference, known = "jax", Torch(), JaxByRows(), habits.in_jax()
    steps, stack, inputs = draw_program(seed, known)
    print(f"{inner}: {steps} under {stack}")

    def fn(x, w):
        unused = reference.xp.sqrt(x * 0)  # with an infinite slope
        for step in steps:
            x = known[step].step(x, w)
        return {"unused": unused, "y": x, "largest": x.argmax()}

    wrapped = sw.wrap(fn, inner=inner, outer="jax" if inner == "torch" else "torch")
    names = [each.name for each in stack]
    try:
        f = outer.transformed(lambda x, w: wrapped(x, w)["y"], stack)
        got = values(f(*map(outer.tensor, inputs)))
    except Exception:
        # PyTorch refuses many mixtures of torch.compile and torch.func by itself.
        is_mixture = inner == "jax" and "jit" in names and len(set(names)) > 1
        if not (is_mixture or any(known[step].refuses(names) for step in steps)):
            raise
        print("raised")
        return
    f = reference.transformed(lambda x, w: fn(x * 1, w * 1)["y"], stack)
    expected = f(*map(reference.tensor, inputs))
    assert_close(got, values(expected.detach() if inner == "torch" else expected))


@pytest.mark.parametrize("seed", range(PROGRAMS // 2))
def test_a_random_program_leaves_modules_and_the_generator_as_pytorch_would(seed):
    draw = random.Random(seed)
    names = draw.choices(["grad", "grad", "jvp", "jit", "scan", "checkpoint", "vmap"], k=3)
    # A vmap of a scan takes the steps in turn, where a loop would take the rows in turn.
    loops = iter(sorted([name for name in names if name in ("scan", "vmap")], reverse=True))
    names = [next(loops) if name in ("scan", "vmap") else name for name in names]
    stack = [Transform(name, draw.randrange(2), (0, None)) for name in names]
    chosen, inputs = draw.sample(list(habits.stateful_modules()), 2), draw_inputs(seed, stack)
    print(f"{chosen} under {stack}")

    def outcome(framework, bridge):
        modules = torch.nn.Sequential(*map(habits.stateful_modules().get, chosen))
        f = framework.transformed(bridge(lambda x, w: modules(x * w) * w), stack)
        torch.manual_seed(seed)
        results = [f(*map(framework.tensor, inputs)) for _ in range(2)]
        results = [x.detach() if isinstance(x, torch.Tensor) else x for x in results]
        counts = [np.array(getattr(each, "steps", 0)) for each in modules]
        return [*results, *modules.state_dict().values(), *counts], torch.get_rng_state()

    got, generator = outcome(Jax(), sw.wrap(inner="torch", outer="jax"))
    expected, expected_generator = outcome(TorchByRows(), lambda fn: fn)
    for ours, theirs in zip(got, expected, strict=True):
        assert_close(values(ours), values(theirs))
    assert torch.equal(generator, expected_generator)
