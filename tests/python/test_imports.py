"""The modules of the Python package do not import each other in a circle."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "bindings/python"
MODULES = {
    ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCES / "ortolan").rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}

# Each of these helpers names the class that owns it, in annotations only.
ONLY_FOR_TYPES = {
    "ortolan.training._fragment": {"ortolan.training._lowering"},
    "ortolan.training._sizes": {"ortolan.training._builder"},
}


def imports_of(module):
    """Those within functions and those for type checking count too."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{source}.{alias.name}") in MODULES else source for alias in node.names}
    return found & MODULES.keys()


def test_no_module_imports_itself_by_way_of_others():
    graph = {module: imports_of(module) - ONLY_FOR_TYPES.get(module, set()) for module in MODULES}
    assert {"ortolan._core", "ortolan._errors"} <= graph["ortolan"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
