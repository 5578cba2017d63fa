"""The examples that train a network across frameworks."""

from pathlib import Path

import pytest

from support import needs, torch, version

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_through_simulation.py"


@pytest.mark.slow
@needs("torch", "jax", "warp")
def test_the_loss_falls_as_it_does_in_torch_alone(monkeypatch):
    if version("torch") < (2, 6):
        pytest.skip("the other tests cover the old versions, in less time")
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    import train_through_simulation as example

    alone = example.train(example.throw_in_torch)
    assert alone[-1] < alone[0] / 100
    for throw in (example.throw_in_jax, example.throw_in_warp):
        torch.testing.assert_close(example.train(throw), alone, rtol=1e-3, atol=0)


@pytest.mark.slow
@needs("torch", "jax")
def test_an_nnx_model_trains_with_a_torch_optimiser_as_it_does_in_jax(monkeypatch):
    pytest.importorskip("flax.nnx")
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    import train_nnx_with_torch as example

    assert example.main() == 0
