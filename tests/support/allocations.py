"""Makes one of Python's allocations fail. Use it in a child process."""

import _testcapi
import sys

import strideway as sw


def fails_after(successes, call, *arguments):
    """Whether `call` raises when the allocation that follows `successes` good ones fails."""
    # Python makes this frame's object as an error passes, and drops the error if that fails.
    sys._getframe()
    _testcapi.set_nomemory(successes, successes + 1)
    try:
        call(*arguments)
    except (MemoryError, sw.ConversionError):
        return True
    except RuntimeError as error:  # how Python 3.10's importer says so
        assert "allocate lock" in str(error)
        return True
    except SystemError as error:
        # Python 3.10 allocates a cache at a function's 1,024th call, and raises nothing if that
        # fails. The same fault in our C would name one of our functions, not the interpreter's.
        assert sys.version_info < (3, 11) and str(error).startswith("_PyEval_EvalFrameDefault")
        return True
    finally:
        _testcapi.remove_mem_hooks()
    return False
