"""Work for the moment when the interpreter exits."""

import atexit
import os
import sys
from collections.abc import Callable

_FIRST_PROCESS = os.getpid()


def at_exit(function: Callable[[], object]) -> None:
    """Not in a forked child, where a framework may wait for threads that stayed in the parent."""

    def run() -> None:
        # The pid misses a child that imported Strideway after the fork. But multiprocessing runs
        # such a child's hooks from Python code, whereas at a real exit they have no caller.
        if os.getpid() == _FIRST_PROCESS and sys._getframe().f_back is None:
            function()

    atexit.register(run)
