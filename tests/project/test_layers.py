"""Imports point one way, and heavy libraries wait until a call needs them."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
CORE = [path.parent for path in ROOT.glob("rctorch/*/__init__.py")]
PACKAGES = {folder.name: folder for folder in [*CORE, ROOT / "estimators", ROOT / "tuning"]}


def imported_by(folder):
    names = []
    for path in folder.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
    own = {name.split(".")[1] for name in names if name.startswith("rctorch.")}
    return (own & set(PACKAGES)) - {folder.name}


def test_imports_point_one_way():
    graph = {name: imported_by(folder) for name, folder in PACKAGES.items()}
    TopologicalSorter(graph).prepare()  # raises on a cycle
    assert "estimators" in graph["tuning"]
    for folder in CORE:
        assert not graph[folder.name] & {"estimators", "tuning"}, folder.name


def test_importing_loads_only_what_is_needed():
    script = (
        "import sys, rctorch; print('torch' in sys.modules)\n"
        "import rctorch.estimators\n"
        "print(set(sys.modules) & {'optuna', 'matplotlib', 'pooch', 'gudhi', 'gemmi'})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert printed.split() == ["False", "set()"]
