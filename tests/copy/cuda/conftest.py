import pytest
import simulated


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
