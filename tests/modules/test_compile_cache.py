import importlib
import sys

import pytest

from rctorch._backend import _cache
from rctorch.reservoir import _formulas, _kernels

FORMULAS = """
from rctorch._backend import formula
from toy.constants import SHIFT

@formula
def inner(x):
    return {factor} * x + SHIFT

@formula
def outer(x):
    return inner(x)

def unused():
    return {unused}
"""
LOOP = """
from rctorch._backend import kernel
from toy import formulas

@kernel
def loop(x):
    return formulas.outer(x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Write a package, import it afresh, and give its result and whether it was compiled."""
    (tmp_path / "toy").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def run(factor=2, shift=0, unused=0):
        (tmp_path / "toy/constants.py").write_text(f"SHIFT = {shift}")
        (tmp_path / "toy/formulas.py").write_text(FORMULAS.format(factor=factor, unused=unused))
        (tmp_path / "toy/loop.py").write_text(LOOP)
        importlib.invalidate_caches()
        loop = importlib.import_module("toy.loop").loop
        result = loop(10)
        for name in ("toy", "toy.loop", "toy.formulas", "toy.constants"):
            del sys.modules[name]
        return result, bool(loop.stats.cache_misses)

    return run


def test_an_edit_in_another_file_is_compiled_and_an_unrelated_one_is_not(run):
    assert run() == (20, True)
    assert run(unused=1) == (20, False)
    assert run(factor=3) == (30, True)
    assert run(factor=3, shift=1) == (31, True)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]]
)
def test_a_damaged_cache_costs_one_compilation(run, tmp_path, damage):
    run()
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(20, True), (20, False)]


def test_a_cache_that_cannot_be_written_is_done_without(run, tmp_path):
    run()
    (path,) = tmp_path.rglob("*.nbc")
    path.unlink()
    (path / "in the way").mkdir(parents=True)
    assert run() == (20, True)
    assert list(path.parent.iterdir()) == [path]


def test_the_vector_tanh_is_part_of_the_reservoirs_source(monkeypatch):
    before = _cache.fingerprint(_kernels.roll.py_func)
    monkeypatch.setattr(_formulas, "limit", _kernels.total)
    assert _cache.fingerprint(_kernels.roll.py_func) != before
