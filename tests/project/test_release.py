"""The notebooks and the last release's manual run, and the package works once installed."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
LAST_RELEASE = "63c975c"
PROBE = """
import importlib.util, sys
import rctorch.estimators, rctorch.tuning
for name in rctorch._SUBPACKAGES:
    assert getattr(rctorch, name).__file__.startswith(sys.argv[1]), name
assert not any(importlib.util.find_spec(name) for name in ("estimators", "tuning"))
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("rctorch", "estimators", "tuning"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def install(requirement, site):
    """Returns the environment in which ``site`` holds the package."""
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement)
    environment = os.environ | {"PYTHONPATH": str(site)}
    run(sys.executable, "-c", PROBE, site, env=environment, cwd=site.parent)
    return environment


def test_a_wheel_runs_the_quickstart_with_no_folder_for_the_compile_cache(source, tmp_path):
    run(sys.executable, "-m", "build", source)
    site = tmp_path / "site"
    environment = install(next(source.glob("dist/*.whl")), site)
    # Permissions do not stop root, so a file stands wherever a cache folder would go.
    for folder in [path.parent for path in site.rglob("__init__.py")]:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    blocked = str(source / "LICENSE" / "cache")
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    printed = run(sys.executable, ROOT / "examples/quickstart.py", env=environment, cwd=tmp_path)
    true, generated = map(float, re.findall(r"per path: (\S+)", printed))
    assert generated == pytest.approx(true, rel=0.2)
    assert float(re.search(r"accuracy (\S+)%", printed)[1]) > 97
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["digits.png", "transitions.png"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_installation_from_a_git_url(source, tmp_path):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    install(f"git+{source.as_uri()}", tmp_path / "site")


@pytest.mark.real_data
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_its_plots_and_runs(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    def has_plots(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return any(kind.startswith("image/") for out in outputs for kind in out.get("data", {}))

    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    assert has_plots(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert has_plots(notebook)


def released(*command):
    """What git says of the last release; nothing, in a copy without the history."""
    if not shutil.which("git"):
        return ""
    result = subprocess.run(["git", *command], capture_output=True, encoding="utf-8", cwd=ROOT)
    return result.stdout


def released_pages():
    found = released("grep", "-l", "^```python", LAST_RELEASE, "--", "README.md", "docs/*.md")
    return found.split()


@pytest.mark.parametrize("page", released_pages())
def test_the_examples_of_the_last_release_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", released("show", page), re.DOTALL | re.MULTILINE)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "__main__"})
    pyplot.close("all")


def test_the_names_of_the_last_release_are_where_they_were():
    reference = released("show", f"{LAST_RELEASE}:docs/api.md")
    if not reference:
        pytest.skip("this copy has no history")
    missing = []
    for section in reference.split("\n## ")[1:]:
        package = importlib.import_module(section.split()[0])
        names = re.findall(r"^### (\w+)", section, re.MULTILINE)
        missing += [f"{package.__name__}.{name}" for name in names if not hasattr(package, name)]
    assert not missing
