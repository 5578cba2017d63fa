import gc

import pytest

from support import FRAMEWORKS, jax


@pytest.fixture(autouse=True)
def _compile_quickly():
    """These tests compile hundreds of tiny programs, and run each once or twice."""
    if "jax" not in FRAMEWORKS:
        yield
        return
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def _collect_rarely():
    """Tracing makes many objects, and each full collection walks all of PyTorch and JAX."""
    before = gc.get_threshold()
    gc.set_threshold(50_000, *before[1:])
    yield
    gc.set_threshold(*before)
