"""The manual's ``python`` blocks run, page by page, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from docs.write_api import reference

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: (path, path.read_text(encoding="utf-8"))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [name for name, (_, text) in PAGES.items() if CODE.search(text)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE.findall(PAGES[page][1])), page, "exec"), {"__name__": "__main__"})
    pyplot.close("all")


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    for name, (path, text) in PAGES.items():
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (path.parent / target).exists(), (name, target)
        assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"][1], name


def test_the_api_reference_is_current():
    assert PAGES["api.md"][1] == reference(), "Run: python -m docs.write_api"


def test_the_training_script_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_gpu.py", "--epochs", "3"])
    runpy.run_path(str(ROOT / "examples" / "train_gpu.py"), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    coupling, accuracy = re.search(r"coupling (\S+) .* (\S+)%", last).groups()
    assert float(coupling) != 1 and float(accuracy) > 90
