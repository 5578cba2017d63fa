"""Steps from `(x, w)` to a new `x`, of the kinds that transformations tend to get wrong."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from support import jax, jnp, torch


class Habit(NamedTuple):
    step: Callable
    refuses: Callable = lambda stack: False


def order(stack):
    return sum(name in ("grad", "jvp") for name in stack)


def has_second_order(stack):
    return order(stack) > 1


def _common(xp):
    return {
        "smooth": Habit(lambda x, w: xp.sin(x) * w + x * x),
        "mixing": Habit(lambda x, w: xp.tanh(x * w.sum()) + x.cumsum(0)),
        "branch on x": Habit(lambda x, w: x * x * w if x[0] > 0 else xp.cos(x)),
        "branch on w": Habit(lambda x, w: x * w if w[1] > 0 else xp.sin(x + w)),
        "mask": Habit(lambda x, w: x * (x[x > 0] ** 2).sum()),
    }


def _function(forward, backward, **more):
    """An `autograd.Function` that `torch.func` accepts. It saves its input."""

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    methods = {"forward": forward, "backward": backward, "setup_context": setup_context, **more}
    members = {name: staticmethod(method) for name, method in methods.items()}
    return type("Custom", (torch.autograd.Function,), {"generate_vmap_rule": True, **members}).apply


def _hooked(x, hook):
    y = x * 1
    if y.requires_grad:
        y.register_hook(hook)
    return y


def _no_grad(x, w):
    with torch.no_grad():
        scale = torch.cos(x * w)
    return x * x * scale + w


def _in_place(x, w):
    y = x * w
    y[0] = y[0] * 2 + x[1]
    return y.add_(x).sin()


def _in_place_without_grad(x, w):
    y = x * w
    with torch.no_grad():
        y.mul_(2)
    return y * x


def _through_data(x, w):
    y = x * w
    y.data.add_(1)
    return y * y + x.data * x


def _force(x, w):
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        position = x * 1
        return torch.autograd.grad(
            (position.sin() * w * position).sum(), position, None, True, True
        )[0]


def _caught(x, w):
    try:
        return torch.linalg.cholesky((x[0] + 0.01).reshape(1, 1))[0].clamp(min=0.5) * x
    except torch.linalg.LinAlgError:
        return x * w


@cache
def in_torch():
    from torch.utils.checkpoint import checkpoint

    class OldStyle(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0].cos() * 3

    def cube_backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient

    reverse = _function(
        lambda x: x.clone(), lambda ctx, g: -g, jvp=lambda ctx, tangent: tangent * 1
    )
    clip = _function(lambda x: x.clone(), lambda ctx, g: g.clamp(-0.3, 0.3))
    once = _function(lambda x: x**3, torch.autograd.function.once_differentiable(cube_backward))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        frozen = torch.nn.Linear(3, 3).requires_grad_(False)
        trained, watched = torch.nn.Linear(3, 3), torch.nn.Tanh()
    watched.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,))
    return _common(torch) | {
        "hook": Habit(lambda x, w: _hooked(x * w, torch.neg) * x),
        "hook on w": Habit(lambda x, w: _hooked(w, lambda g: g.flip(0)).sin() * x),
        "clipping hook": Habit(
            lambda x, w: _hooked(w, lambda g: g.clamp(-0.3, 0.3)) * x, has_second_order
        ),
        "masking hook": Habit(lambda x, w: _hooked(x, torch.relu) * w, has_second_order),
        # In PyTorch itself, adding 0 * y to a first derivative changes this one's second.
        "module hook": Habit(lambda x, w: watched(x * w), has_second_order),
        "no_grad": Habit(_no_grad),
        "detach": Habit(lambda x, w: x * (x * w).detach() + w),
        "data": Habit(_through_data),
        "frozen": Habit(lambda x, w: frozen(x).tanh() * w),
        "parameters": Habit(lambda x, w: trained(x * w).tanh()),
        "in place": Habit(_in_place),
        "in place without grad": Habit(_in_place_without_grad),
        "in place on w": Habit(lambda x, w: x * (w * 1).mul_(2).relu_()),
        "custom reversal": Habit(lambda x, w: reverse(x * w) * x),
        "custom clip": Habit(lambda x, w: clip(w) * x, has_second_order),
        "custom, old style": Habit(lambda x, w: OldStyle.apply(x) * w),
        "once differentiable": Habit(lambda x, w: once(x) + w * x, has_second_order),
        "inner gradient": Habit(_force),
        "caught exception": Habit(_caught),
        "checkpoint": Habit(lambda x, w: checkpoint(torch.sin, x * w, use_reentrant=False)),
    }


def stateful_modules():
    """New ones, each from `(x, w)` to a new `x`, with the same weights on every call."""
    nn = torch.nn

    class Average(nn.Module):
        """It reads its buffer, and replaces it with another tensor."""

        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.detach()
            return (x - self.mean).sin()

    class Schedule(nn.Module):
        """It counts in Python, and only its gradient shows the count."""

        steps = 0

        def forward(self, x):
            self.steps += 1
            return x.detach() + (x - x.detach()) / self.steps

    class Codebook(nn.Module):
        """It writes to a parameter behind autograd's back."""

        def __init__(self):
            super().__init__()
            self.code = nn.Parameter(torch.ones(3))

        def forward(self, x):
            self.code.data.mul_(0.9)
            return x * self.code.clone()

    class Noise(nn.Module):
        def forward(self, x):
            return x * torch.rand(3) + torch.randn_like(x)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return {
            "batch norm": nn.Sequential(nn.Unflatten(0, (3, 1)), nn.BatchNorm1d(1), nn.Flatten(0)),
            "spectral norm": nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)),
            "dropout": nn.Dropout(0.3),
            "noise": Noise(),
            "average": Average(),
            "schedule": Schedule(),
            "codebook": Codebook(),
        }


def _custom_vjp(backward):
    function = jax.custom_vjp(lambda x: x * 1)
    function.defvjp(lambda x: (function(x), None), lambda _, gradient: (backward(gradient),))
    return function


@cache
def in_jax():
    def has_jvp(stack):
        return "jvp" in stack

    reverse, clip = _custom_vjp(jnp.negative), _custom_vjp(lambda g: jnp.clip(g, -0.3, 0.3))
    rounded = jax.custom_jvp(jnp.floor)
    rounded.defjvps(lambda tangent, y, x: tangent * x)
    frozen = jnp.arange(9.0).reshape(3, 3) / 9
    force = jax.grad(lambda x, w: (jnp.sin(x) * w * x).sum())
    remat = jax.checkpoint(jnp.sin)
    return _common(jnp) | {
        "stop_gradient": Habit(lambda x, w: x * jax.lax.stop_gradient(x * w) + w),
        "frozen": Habit(lambda x, w: jnp.tanh(frozen @ x) * w),
        "update": Habit(lambda x, w: (x * w).at[0].multiply(x[1], unique_indices=True)),
        "custom reversal": Habit(lambda x, w: reverse(x * w) * x, refuses=has_jvp),
        "custom clip": Habit(lambda x, w: clip(w) * x, lambda s: has_jvp(s) or has_second_order(s)),
        "custom jvp": Habit(lambda x, w: rounded(x) * w + x),
        "inner gradient": Habit(force),
        "checkpoint": Habit(lambda x, w: remat(x * w)),
    }
