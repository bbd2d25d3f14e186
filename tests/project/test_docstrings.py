"""The names of the reference are fully described, and every docstring's example runs."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import rctorch
from rctorch.systems import System

ROOT = Path(__file__).parents[2]
MODULES_WITH_EXAMPLES = [
    f"rctorch.{path.parent.name}.{path.stem}".removesuffix(".__init__")
    for pattern in ("rctorch/*/*.py", "estimators/*.py", "tuning/*.py")
    for path in sorted(ROOT.glob(pattern))
    if ">>>" in path.read_text(encoding="utf-8")
]


def names_in_the_reference():
    listing = re.compile(
        r"currentmodule:: rctorch\.(\w+)\n.*?:nosignatures:\n\n(.*?)(?:\n\n|\Z)", re.S
    )
    pages = sorted(ROOT.glob("docs/reference/*.rst"))
    found = [match for page in pages for match in listing.findall(page.read_text("utf-8"))]
    return [f"{package}.{name}" for package, names in found for name in names.split()]


def sections(item):
    return set(re.findall(r"^(\w+)\n-{4,}$", inspect.cleandoc(item.__doc__ or ""), re.MULTILINE))


def sections_needed(item):
    if inspect.isclass(item):
        # A record is described by its attributes, which a subclass may inherit.
        bases = [base for base in item.__mro__ if base.__module__.startswith("rctorch")]
        is_record = any("Attributes" in sections(base) for base in bases)
        return {"Examples"} if is_record else {"Examples", "Parameters"}
    signature = inspect.signature(item)
    needed = {"Examples", "Parameters"} if signature.parameters else {"Examples"}
    return needed if signature.return_annotation in (None, "None") else needed | {"Returns"}


def test_every_name_in_the_reference_has_its_sections():
    names, missing = names_in_the_reference(), {}
    assert {"estimators.NoiseTransitionRC", "datasets.fetch_talin"} <= set(names)
    for name in names:
        package, attribute = name.split(".")
        item = getattr(getattr(rctorch, package), attribute)
        if isinstance(item, System):  # an instance, whose class has the sections
            assert item.equation.__doc__, name
        elif not (inspect.isclass(item) and issubclass(item, Warning)):
            missing[name] = sections_needed(item) - sections(item)
    assert not {name: lacks for name, lacks in missing.items() if lacks}


@pytest.mark.parametrize("package", rctorch._SUBPACKAGES)
def test_a_package_exports_what_the_reference_lists_and_no_more(package):
    exported = {
        f"{package}.{name}" for name in getattr(rctorch, package).__all__ if not name.isupper()
    }
    listed = {name for name in names_in_the_reference() if name.startswith(f"{package}.")}
    assert exported - {"kinetics.FitWarning"} == listed  # that one is listed under transitions


@pytest.mark.release
@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    """By module name: collected by path, estimators/ and tuning/ would be imported twice."""
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(importlib.import_module(name), optionflags=flags, verbose=False)
    pyplot.close("all")
    assert not result.failed
