"""The manual's ``python`` blocks run, page by page, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/recipes/*.md")]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(FILES)}
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
TESTED_APART = "docs/recipes/scanpy.md"  # scanpy pins its own pandas


def with_marks(page):
    needs_data = "fetch_" in "".join(CODE.findall(PAGES[page]))
    return pytest.param(page, marks=[pytest.mark.real_data] * needs_data)


@pytest.mark.release
@pytest.mark.parametrize(
    "page",
    [with_marks(name) for name in PAGES if CODE.search(PAGES[name]) and name != TESTED_APART],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE.findall(PAGES[page])), page, "exec"), {"__name__": "__main__"})
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file(page):
    prose = re.sub(r"```.*?```|\$\$.*?\$\$", "", PAGES[page], flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert ((ROOT / page).parent / target).exists(), target


@pytest.mark.release
def test_the_training_script_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_gpu.py", "--epochs", "3"])
    runpy.run_path(str(ROOT / "examples" / "train_gpu.py"), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    coupling, accuracy = re.search(r"coupling (\S+) .* (\S+)%", last).groups()
    assert float(coupling) != 1 and float(accuracy) > 90
