import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from support import in_child, needs

pytestmark = pytest.mark.slow


@pytest.fixture
def run():
    """Runs a scenario, which must say nothing and leave no file."""
    with tempfile.TemporaryDirectory() as directory:  # short, as a socket's path must be

        def run(call, posix="", status=0):
            prelude = f"sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
            done = in_child(
                f"import shared_scenarios; result = shared_scenarios.{call}",
                prelude=prelude,
                check=False,
                timeout=120,
                TMPDIR=directory,
                FORCE_POSIX=posix,
            )
            assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
            assert not [name for name in os.listdir(directory) if "torch" not in name]

        yield run


@pytest.mark.parametrize(
    ("method", "posix"), [("fork", ""), ("spawn", ""), ("forkserver", ""), ("spawn", "1")]
)
def test_arguments_and_queues(run, method, posix):
    run(f"queues({method!r})", posix)


def test_a_program_that_ends_with_a_put(run):
    run("parent_ends_first()")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools(run, method):
    run(f"pools({method!r})")


@pytest.mark.parametrize("posix", ["", "1"], ids=["native", "posix"])
@pytest.mark.parametrize(
    "scenario",
    [
        "no_leak",
        "killed_sender",
        "unclaimed",
        "limits",
        "sender_without_descriptors",
        "more_tensors_than_descriptors",
        "a_child_keeps_what_it_inherited",
        "a_program_that_closes_every_descriptor",
    ],
)
def test_scenario(run, scenario, posix):
    run(f"{scenario}()", posix)


@pytest.mark.parametrize(
    "scenario",
    ["more_senders_than_descriptors", "a_pool_without_descriptors", "a_queue_without_descriptors"],
)
def test_running_out_is_no_hang(run, scenario):
    run(f"{scenario}()")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the socket's file remains a while")
def test_a_killed_process_leaves_nothing(run):
    run("killed_with_a_loan()", status=-signal.SIGKILL)
    assert not [name for name in os.listdir("/dev/shm") if "strideway" in name]


@needs("torch")
def test_a_data_loader_under_fork_and_spawn(run):
    run("loader('fork', 2), shared_scenarios.loader('spawn', 1)")


@needs("jax")
def test_exit_with_jax_at_work(run):
    run("exit_with_jax_at_work()")


def test_the_machinery_waits_for_first_use():
    code = """
        import sys, strideway
        assert not {"multiprocessing", "socket", "strideway.transport._packing"} & set(sys.modules)
    """
    in_child(code, prelude="")
