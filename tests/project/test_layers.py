"""The structure of the source: imports point one way, and a name has one meaning."""

import ast
import re
import subprocess
import sys
from collections import Counter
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


def nodes(kind, packages=FILES):
    for path in (path for package in packages for path in FILES[package]):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        yield from (node for node in ast.walk(tree) if isinstance(node, kind))


def test_no_two_classes_share_a_name():
    names = Counter(node.name.lstrip("_") for node in nodes(ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_arguments_come_in_the_order_that_the_manual_gives():
    text = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    order = re.findall(r"`(\w+)`", text.split("in this order:")[1].split(".")[0])
    assert len(order) > 8

    def is_in_order(function):
        names = [argument.arg for argument in function.args.args if argument.arg != "self"]
        places = [order.index(name) for name in names[1:] if name in order]
        return places == sorted(places)

    # The last release documents `blocks` with `verbose` last, so `controls` had to follow it.
    assert [f.name for f in nodes(ast.FunctionDef) if not is_in_order(f)] == ["blocks"]


def test_plots_compute_no_statistic():
    statistics = re.compile(r"histogram\w*|bincount|mean|std|var|corrcoef|exp|log|lstsq|polyfit")
    called = [call.func for call in nodes(ast.Call, ["plots"])]
    names = {ast.unparse(f) for f in called if statistics.fullmatch(getattr(f, "attr", ""))}
    assert len(called) > 300 and not names
