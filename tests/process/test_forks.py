"""A child that is forked while another thread is inside Strideway can use it."""

import pytest

from support import PRELUDE, in_child, needs

pytestmark = pytest.mark.slow

FORKING = """
import faulthandler, warnings
warnings.simplefilter("ignore")
inside, leave = threading.Event(), threading.Event()

def in_a_fork(function):
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(30, exit=True)
        function()
        os._exit(0)
    leave.set()
    assert os.waitpid(child, 0)[1] == 0

def meanwhile(function):
    threading.Thread(target=function).start()
    assert inside.wait(30)
"""

PLUGIN = """
import __main__, logging, time, numpy as np, strideway as sw
__main__.runs = getattr(__main__, "runs", 0) + 1
if __main__.runs == 1:
    __main__.inside.set()
    {pause}
logging.getLogger("grids")
class Grid:
    def __init__(self, array): self.array = array
class Grids(sw.Framework):
    name, types = "grid", (Grid,)
    def adopt(self, tensor): return Grid(np.asarray(tensor))
"""


def with_a_slow_plugin(folder, pause, code):
    (folder / "grids.py").write_text(PLUGIN.format(pause=pause))
    (info := folder / "grids-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: grids\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[strideway.frameworks]\ngrid = grids:Grids\n")
    start = f"""
sys.path.append({str(folder)!r})
def convert():
    assert sw.convert(np.ones(3), "grid").array.sum() == 3
"""
    in_child(code, prelude=PRELUDE + FORKING + start)


def test_a_fork_waits_for_an_import(tmp_path):
    code = """
        def once_only():
            convert()
            assert runs == 1

        import logging  # whose own fork hook takes a lock that the import needs
        meanwhile(convert)
        in_a_fork(once_only)
    """
    with_a_slow_plugin(tmp_path, "time.sleep(0.2)", code)


def test_an_import_that_waits_for_the_fork_is_done_again_in_the_child(tmp_path):
    code = """
        sw._process.forks.PATIENCE_SECONDS = 0.05
        meanwhile(convert)
        in_a_fork(convert)
    """
    with_a_slow_plugin(tmp_path, "__main__.leave.wait()", code)


def test_at_each_import_of_a_first_use():
    code = """
        from multiprocessing.reduction import ForkingPickler
        import logging, pickle, queue

        def first_use():
            with sw.watch():
                tree = sw.to_shared_memory({"a": np.arange(6.0)[::2]})
                str(sw.explain(tree, "numpy", dtype="float16"))
            assert sw.convert(pickle.loads(ForkingPickler.dumps(tree)), "numpy")["a"][2] == 4

        def pause_in_each_module(frame, event, _):
            name = frame.f_globals.get("__name__", "")
            if event == "call" and frame.f_code.co_name == "<module>" and "strideway" in name:
                paused.put(name)
                resume.get()

        def work():
            sys.setprofile(pause_in_each_module)
            first_use()
            paused.put(None)

        sw._process.forks.PATIENCE_SECONDS = 0
        paused, resume, modules = queue.SimpleQueue(), queue.SimpleQueue(), []
        threading.Thread(target=work, daemon=True).start()
        while name := paused.get(timeout=30):
            modules.append(name)
            if len(modules) % 3 == 1:
                in_a_fork(first_use)
            resume.put(None)
        assert len(modules) > 5, modules
    """
    in_child(code, prelude=PRELUDE + FORKING)


def test_a_lock_is_free_in_the_child_unless_the_forking_thread_holds_it():
    code = """
        others, mine = (sw._process.forks.fork_safe_lock() for _ in range(2))

        def hold():
            with others:
                inside.set()
                leave.wait()

        meanwhile(hold)
        with mine:
            in_a_fork(lambda: (others.acquire(), mine.release()))
    """
    in_child(code, prelude=PRELUDE + FORKING)


@needs("torch")
def test_while_a_first_conversion_imports_the_framework():
    code = """
        def compute():
            assert sw.convert(np.ones(3), "torch").sum() == 3

        # This thread only converts: a fork inside its first `sum` would hang in PyTorch's own code.
        threading.Thread(target=sw.convert, args=(np.ones(3), "torch")).start()
        while "torch" not in sys.modules:
            time.sleep(0.001)
        in_a_fork(compute)
    """
    in_child(code, prelude=PRELUDE + FORKING)
