"""The memory of dropped results is reused within a bound, and given back."""

import os
from pathlib import Path

import pytest

import strideway as sw

from support import in_child, measures_memory

PRELUDE = """
import resource
from support import resident_mib

MIB = 1 << 20
source = np.ones(48 * MIB, "uint8")

def copy(size=48 * MIB):
    return sw.convert(source[:size], "numpy", copy=True)

copy(8)
before = resident_mib()
"""


@pytest.mark.parametrize("value", [-1, 1.5, "64", True])
def test_a_bad_limit(value):
    with pytest.raises(ValueError, match=r"config\.cache_bytes must be"):
        sw.config.cache_bytes = value


def test_the_limit_from_the_environment_and_its_default():
    code = (
        "print(sw.config); sw.config.cache_bytes = None; assert 0 < sw.config.cache_bytes <= 2**30"
    )
    assert "cache_bytes=0)" in in_child(code, STRIDEWAY_CACHE_BYTES="0").stdout


@measures_memory
def test_a_loop_faults_in_no_pages_and_an_idle_program_keeps_none():
    in_child(
        PRELUDE
        + """
sw.config.cache_bytes = 64 * MIB
copy(), copy(8)
faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for size in 3 * (48, 7, 33, 48, 1):
    assert copy(size * MIB)[-1] == 1
assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 100
while resident_mib() - before > 8:
    time.sleep(0.05)
""",
        timeout=60,
    )


@measures_memory
def test_the_limit_holds_and_zeros_are_zero():
    in_child(
        PRELUDE
        + """
sw.config.cache_bytes = 20 * MIB
results = [copy(3 * MIB + 5000) for _ in range(30)]
del results
copy()
assert resident_mib() - before < 20 + 6
for size in (MIB, 3 * MIB + 5000, 48 * MIB):
    copy(size)
    assert not sw.zeros(size, "uint8", to="numpy").any()
sw.config.cache_bytes = 0
assert resident_mib() - before < 6
"""
    )


@measures_memory
def test_a_forked_child_starts_with_an_empty_cache_of_its_own():
    in_child(
        PRELUDE
        + """
sw.config.cache_bytes = 64 * MIB
kept = copy(MIB + 5000)
copy()
if not os.fork():
    assert resident_mib() - before < 8
    source[:] = 2
    assert copy().min() == 2 and kept.max() == 1
    while resident_mib() - before > 8:
        time.sleep(0.05)
    os._exit(0)
assert os.wait()[1] == 0 and copy().max() == 1
""",
        timeout=60,
    )


def sees_physical_pages():
    try:
        with Path("/proc/kpageflags").open("rb") as flags:
            return bool(flags.read(8)) and os.sysconf("SC_PAGESIZE") == 4096
    except OSError:
        return False


@measures_memory
@pytest.mark.skipif(not sees_physical_pages(), reason="needs to see physical pages")
@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_small_results_between_large_ones_pin_no_huge_pages(limit):
    """A huge page that is partly unmapped shows in no process's size, but is held whole."""
    in_child(
        PRELUDE
        + f"""
sw.config.cache_bytes = {limit}
rng, kept = np.random.default_rng(0), []
for _ in range(60):
    large = copy(rng.integers(2 * MIB, 12 * MIB))
    kept.append(copy(600_000))
del large
sw.config.cache_bytes = 0

held = set()
pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
kpageflags = os.open("/proc/kpageflags", os.O_RDONLY)
for x in kept:
    entries = os.pread(pagemap, x.size // 4096 * 8, x.ctypes.data // 4096 * 8)
    for frame in (np.frombuffer(entries, "int64") & (1 << 55) - 1).tolist():
        is_huge = int.from_bytes(os.pread(kpageflags, 8, frame * 8), sys.byteorder) >> 22 & 1
        if frame not in held:
            held.update(range(frame & ~511, (frame | 511) + 1) if is_huge else [frame])
assert len(held) * 4096 < 1.5 * sum(x.size for x in kept), len(held)
"""
    )
