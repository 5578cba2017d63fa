"""A run that is saved, and resumed in a new process, matches one that never stopped."""

import pytest

from support import in_child, needs

pytestmark = [pytest.mark.slow, pytest.mark.in_child]

NNX = """
import jax, optax
from flax import nnx

def build(seed):
    rngs = nnx.Rngs(seed)
    model = nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    return {"model": model, "optimizer": optimizer, "step": 0}

@nnx.jit
def update(model, optimizer, x):
    optimizer.update(model, nnx.grad(lambda model: (model(x) ** 2).sum())(model))

def train(run, until):
    for run["step"] in range(run["step"] + 1, until + 1):
        update(run["model"], run["optimizer"], np.full((2, 4), run["step"], "f"))
    return run

def state_of(run):
    return run

def resume(path):
    abstract = nnx.eval_shape(lambda: build(1))
    return sw.restore(abstract | {"step": 0}, sw.load(path, "strideway"))
"""
TORCH = """
import torch

def build(seed):
    torch.manual_seed(seed)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
    optimizer = torch.optim.Adam(model.parameters(), 0.1 + seed)
    return {"model": model, "optimizer": optimizer, "step": 0}

def train(run, until):
    for run["step"] in range(run["step"] + 1, until + 1):
        run["optimizer"].zero_grad()
        run["model"](torch.randn(3, 4)).square().sum().backward()
        run["optimizer"].step()
    return run

def state_of(run):
    parts = {name: run[name].state_dict() for name in ("model", "optimizer")}
    return parts | {"step": run["step"], "generator": torch.get_rng_state()}

def resume(path):
    run = train(build(1), 1)  # Adam makes its state at its first step
    state = sw.restore(state_of(run), sw.load(path, "strideway"))
    run["model"].load_state_dict(state["model"])
    run["optimizer"].load_state_dict(state["optimizer"])
    torch.set_rng_state(state["generator"])
    return run | {"step": state["step"]}
"""


@pytest.mark.parametrize(
    ("program", "library"),
    [
        pytest.param(NNX, "optax", marks=needs("jax"), id="nnx"),
        pytest.param(TORCH, "torch", marks=needs("torch"), id="torch"),
    ],
)
def test_bit_for_bit(tmp_path, program, library):
    pytest.importorskip(library)
    start = f"{program}\nos.chdir({str(tmp_path)!r})\n"
    in_child(
        start
        + "run = train(build(0), 3)\n"
        + "sw.save(state_of(run), 'stopped')\n"
        + "sw.save(state_of(train(run, 6)), 'unbroken')"
    )
    in_child(start + "sw.save(state_of(train(resume('stopped'), 6)), 'resumed')")
    stopped, unbroken, resumed = (
        (tmp_path / name).read_bytes() for name in ("stopped", "unbroken", "resumed")
    )
    assert resumed == unbroken != stopped
