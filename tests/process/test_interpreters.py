import sys

import pytest

from support import in_child

pytestmark = pytest.mark.slow

# This is the kind that shares the main one's GIL, as under mod_wsgi. CPython refuses the other.
PRELUDE = """
from _testcapi import run_in_subinterp

def elsewhere(code):
    assert run_in_subinterp(f"import sys; sys.path[:] = {sys.path!r}\\n{code}") == 0

def assert_whole():
    import strideway as sw
    assert sw.convert({"a": bytearray(b"12")}, "numpy", dtype="int32")["a"].tolist() == [49, 50]
    assert "shape=(2,)" in repr(sw.view(b"12")) and sw.config.cpu_align == 128
    try:
        sw.view("text")
    except sw.ConversionError:
        return
    raise AssertionError
"""


@pytest.fixture(autouse=True)
def _needs_cpythons_test_module():
    if not hasattr(pytest.importorskip("_testcapi"), "run_in_subinterp"):
        pytest.skip("this Python cannot start a sub-interpreter so")


def test_a_sub_interpreter_is_refused_and_the_main_one_stays_whole():
    code = r"""
        import strideway as sw
        sw.config.cpu_align = 128
        for _ in range(2):
            elsewhere("try: import strideway\nexcept ImportError as e: print(e, flush=True)")
            assert_whole()
    """
    assert in_child(code, prelude=PRELUDE).stdout.count("interpreter") >= 2


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the main one loads every extension")
def test_a_sub_interpreter_that_comes_first_is_served_and_then_the_main_one():
    code = """
        elsewhere("import strideway as sw; assert sw.view(b'12').shape == (2,)")
        assert_whole()
    """
    in_child(code, prelude=PRELUDE, STRIDEWAY_CPU_ALIGN="128")
