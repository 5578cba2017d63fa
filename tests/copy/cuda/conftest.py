import contextlib
import itertools

import pytest
import simulated
from gpus import REAL, SIMULATED, on_gpu


@pytest.fixture
def driver():
    with simulated.simulation() as found:
        yield found


@pytest.fixture
def alpha(driver):
    return simulated.library("alpha")


@pytest.fixture
def beta(driver):
    return simulated.library("beta")


@pytest.fixture(params=[SIMULATED, *itertools.permutations(REAL, 2)], ids="-".join)
def pair(request):
    """A producer and a consumer: the simulated two, then every pair of real ones."""
    with simulated.simulation() if request.param == SIMULATED else contextlib.nullcontext():
        yield tuple(map(on_gpu, request.param))
