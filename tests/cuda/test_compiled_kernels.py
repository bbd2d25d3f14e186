"""The kernels build for an old card and a new one, and keep their tiles in registers."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.cuda.compile_kernels import DEFAULTS, EXTREMES

pytestmark = [pytest.mark.triton, pytest.mark.skipif(not find_spec("triton"), reason="no Triton")]

SHARED_BYTES, REGISTERS = 48 * 1024, 64 * 1024  # what every card allows one program


@pytest.fixture(scope="module")
def compilers(tmp_path_factory):
    """Processes of their own, side by side: Triton cannot both interpret and compile in one."""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    env["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
    command = [sys.executable, "-m", "tests.cuda.compile_kernels"]
    options = {"env": env, "cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*command, "75"], **options) as old,
        subprocess.Popen([*command, "90"], **options) as new,
    ):
        printed = {"sm_75": old.communicate()[0], "sm_90": new.communicate()[0]}
    assert (old.returncode, new.returncode) == (0, 0)
    return {target: json.loads(text) for target, text in printed.items()}


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("case", DEFAULTS | EXTREMES)
def test_a_kernel_fits_the_card_and_at_default_sizes_spills_nothing(case, target, compilers):
    kernels = compilers[target][case]
    assert len(kernels) == (1 if case.startswith("closed loop") else 2)
    for usage in kernels.values():
        assert 0 < usage["registers"] * usage["threads"] <= REGISTERS
        assert usage["shared"] <= SHARED_BYTES
        assert not usage["spilled"] or case in EXTREMES
