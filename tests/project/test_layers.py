"""Imports point one way, and heavy libraries wait until a call needs them."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
CORE = [path.parent for path in ROOT.glob("rctorch/*/__init__.py")]
PACKAGES = {folder.name: folder for folder in [*CORE, ROOT / "estimators", ROOT / "tuning"]}
# From the top down, as in docs/contributing.md.
LAYERS = [
    {"tuning"},
    {"estimators"},
    {"transitions", "forcing", "embedding", "proteins", "topology", "plots"},
    {"reservoir", "oscillators", "kinetics", "series", "systems", "datasets"},
    {"_backend", "_networks", "_checks", "_files", "_memory"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
FILES = {name: sorted(folder.glob("*.py")) for name, folder in PACKAGES.items()}
FILES |= {path.stem: [path] for path in ROOT.glob("rctorch/_[a-z]*.py")}


def imports_from_others(package):
    """``(file, other package, the rest of the dotted name)``, also for imports made on demand."""
    for path in FILES[package]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in [(prefix + alias.name).split(".") for alias in node.names]:
                if parts[0] == "rctorch" and parts[1:2] not in ([], [package], ["__version__"]):
                    yield path.name, parts[1], parts[2:]


def test_every_package_has_a_layer_and_the_manual_has_the_same_table():
    assert set(FILES) == set(DEPTH)
    text = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \w+ \| (`.*?) \|", text.split("## Layers")[1].split("##")[0], re.M)
    assert [set(re.findall(r"\w+", row)) for row in rows] == LAYERS


def test_imports_point_down_the_layers_and_form_no_cycle():
    graph = {name: {other for _, other, _ in imports_from_others(name)} for name in FILES}
    assert "estimators" in graph["tuning"]
    TopologicalSorter(graph).prepare()  # raises on a cycle
    assert not [(name, to) for name in graph for to in graph[name] if DEPTH[to] < DEPTH[name]]


def test_no_package_imports_what_is_private_to_another():
    assert not [
        (name, file, other, rest)
        for name in FILES
        for file, other, rest in imports_from_others(name)
        if any(part.startswith("_") for part in rest)
    ]


def test_importing_loads_only_what_is_needed():
    script = (
        "import sys, rctorch; print('torch' in sys.modules)\n"
        "import rctorch.estimators\n"
        "print(set(sys.modules) & {'optuna', 'matplotlib', 'pooch', 'gudhi', 'gemmi'})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert printed.split() == ["False", "set()"]
