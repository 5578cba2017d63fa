import os

import pytest
from hypothesis import HealthCheck, settings

# The tests of host memory expect JAX's default device to be a CPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("STRIDEWAY_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "in_child" in item.function.__code__.co_names:
        item.add_marker("in_child")


@pytest.fixture(autouse=True, scope="session")
def _warp_is_ready():
    from support import FRAMEWORKS, wp

    if "warp" in FRAMEWORKS:
        wp.init()
