"""Imports run one way, and each framework stays in its own adapter."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from strideway import _frameworks

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "strideway"

# A package imports only from those before it.
ORDER = [
    "_core", "_process",
    "_errors", "_tables", "_config", "_model", "_plan", "_report", "_tensor",
    "_adapter", "_frameworks", "_cuda", "_convert", "_tree", "_inspect", "_hooks",
    "_memory", "_fill", "_weight_map", "_checkpoints", "_autograd", "transport",
    "__init__", "conformance", "_cli", "__main__",
]  # fmt: skip
# These work with the frameworks themselves, and nothing that converts depends on them.
LEAVES = {"_autograd", "transport", "conformance", "_cli"}
MAY_IMPORT = {
    "numpy": {"numpy", "jax", "cupy", "pyarrow", "pandas"},
    "ml_dtypes": {"numpy"},
} | {name: {name} for name in _frameworks.KNOWN if name != "numpy"}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


@cache
def imports_of(module):
    """Absolute names of modules. Imports inside functions and for type checking count too."""
    path, found = MODULES[module], set()
    package = ["strideway", *path.relative_to(PACKAGE).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parts = package[: len(package) - node.level + 1] if node.level else []
            base = ".".join(parts + (node.module.split(".") if node.module else []))
            for name in (f"{base}.{alias.name}" for alias in node.names):
                is_module = name in MODULES or name.endswith(("._core", "._native"))
                found.add(name if is_module else base)
    return found


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def test_packages_import_one_way():
    for module in MODULES:
        for used in imports_of(module):
            if used.split(".")[0] == "strideway":
                assert ORDER.index(layer_of(used)) <= ORDER.index(layer_of(module)), (module, used)


def test_no_module_imports_in_a_circle():
    graph = {module: set(imports_of(module)) for module in MODULES}
    graph["strideway._frameworks"] |= {
        f"strideway._frameworks.{name}" for name in _frameworks.KNOWN
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_a_framework_is_imported_only_by_its_adapter():
    for module in MODULES:
        for package in {used.split(".")[0] for used in imports_of(module)} - {"strideway"}:
            if package in MAY_IMPORT and layer_of(module) not in LEAVES:
                assert layer_of(module) == "_frameworks", f"{module} imports {package}"
                assert module.split(".")[2] in MAY_IMPORT[package], f"{module} imports {package}"


def test_the_root_holds_few_modules():
    private = [path for path in PACKAGE.glob("_*.py*") if not path.name.startswith("__")]
    assert len(private) <= 8


def code_of(path):
    return re.sub(r'//[^\n]*|(?<!#include )"(?:\\.|[^"\\\n])*"', "", path.read_text())


C_FILES = [*(ROOT / "native" / "core").rglob("*.*"), *(ROOT / "native" / "python").rglob("*.*")]


def test_no_c_file_depends_on_itself_through_others():
    """A file and its header are one unit, which needs those it includes and those it calls."""
    units = {}
    for path in C_FILES:
        unit = path.with_suffix("")
        units[unit] = units.get(unit, "") + code_of(path)
    definition = r"^(?!static|typedef|extern|#)\w[\w \*]*?(\w+)(?:\([^;{]*\) \{| = )"
    homes = {
        name: unit for unit, code in units.items() for name in re.findall(definition, code, re.M)
    }
    assert homes["owner_new"].name == "owner" and homes["TensorType"].name == "tensor"
    graph = {}
    for unit, code in units.items():
        included = {
            (unit.parent / name).resolve().with_suffix("")
            for name in re.findall(r'#include "(.*)"', code)
        }
        body = unit.with_suffix(".c")
        indented = "".join(re.findall(r"^ .*\n", code_of(body), re.M)) if body.exists() else ""
        own = set(re.findall(r"^static [^(=]*?(\w+)(?:\(| = )", code, re.M))
        names = set(re.findall(r"(?<![.>\w])\w+", indented)) - own
        used = {homes[name] for name in names & set(homes)}
        graph[unit] = (included | used) - {unit}
    assert set(TopologicalSorter(graph).static_order()) == set(units)


def test_the_native_code_knows_no_framework_and_the_core_no_python():
    for path in C_FILES:
        code = re.sub(r"PyDoc_STRVAR\(.*?\"\);\n|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
        assert not re.search("torch|jax|warp", code, re.IGNORECASE), path
        assert "python" in path.relative_to(ROOT).parts or not re.search(
            r"Python\.h|\bPy[A-Z_]|numpy|python/", code
        ), path
