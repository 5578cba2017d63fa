"""Habits that every module keeps, so that forks and signal handlers need no thought elsewhere."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "src" / "strideway"
# These run in processes of their own, which have no handlers.
EXEMPT = {"_process", "_cli", "conformance"}
BROAD = {"BaseException", "Exception", "OSError", "RuntimeError"}


@pytest.fixture(scope="module")
def nodes():
    return [
        (f"{path.relative_to(PACKAGE)}:{getattr(node, 'lineno', 0)}", node)
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in EXEMPT
        for node in ast.walk(ast.parse(path.read_text()))
    ]


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def is_broad(*kinds):
    return any(name_of(each) in BROAD for kind in kinds for each in ast.walk(kind))


def catches_interrupts(node):
    if isinstance(node, ast.Call):
        return name_of(node.func) == "suppress" and is_broad(*node.args)
    if not isinstance(node, ast.ExceptHandler) or (node.type and not is_broad(node.type)):
        return False
    if ast.unparse(node.body[0]) == f"reraise_interrupt({node.name})":
        return False
    ways_out = [each for each in ast.walk(node) if isinstance(each, ast.Raise | ast.Return)]
    return ast.unparse(node.body[-1]) != "raise" or len(ways_out) > 1


def test_a_broad_except_lets_a_signal_handlers_exception_through(nodes):
    found = [where for where, node in nodes if catches_interrupts(node)]
    assert not found, "begin with reraise_interrupt(error), or use tolerating()"


def test_no_python_code_runs_as_an_object_is_dropped(nodes):
    found = [
        where
        for where, node in nodes
        if name_of(node) == "finalize" or getattr(node, "name", None) == "__del__"
    ]
    assert not found, "Python discards an exception that a signal handler raises there"


def test_every_lock_is_renewed_by_a_fork(nodes):
    locks = {"Lock", "RLock", "Condition", "Semaphore"}
    found = [
        where
        for where, node in nodes
        if (isinstance(node, ast.Call) and name_of(node.func) in locks)
        or "cached_property" in map(name_of, getattr(node, "decorator_list", ()))
    ]
    assert not found, "use fork_safe_lock(); up to Python 3.11, cached_property has a lock too"
