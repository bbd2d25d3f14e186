import json
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

from rctorch.estimators import NoiseTransitionRC, TEPCTransformer, load
from rctorch.estimators._storage import FORMAT_VERSION
from tests.storage.models import BUILDERS, FOLDER, TABLE, outputs

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")


@pytest.fixture
def saved(tmp_path):
    BUILDERS["samples"]().save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


FROZEN = sorted(FOLDER.glob("format*/*.expected.npz"))


def test_every_kind_of_model_is_frozen_in_the_present_format():
    names = [path.name for path in FROZEN if path.parent.name == f"format{FORMAT_VERSION}"]
    assert names == sorted(f"{name}.expected.npz" for name in BUILDERS)
    assert sum(path.parent.name == "format1" for path in FROZEN) == 6


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_files_of_every_format_open_and_give_what_they_gave(path):
    name = path.name.partition(".")[0]
    found = outputs(name, load(path.with_name(f"{name}.npz")))
    with np.load(path) as expected:
        assert set(expected) == set(found)
        for key, value in expected.items():  # to the rounding of another processor
            np.testing.assert_allclose(found[key], value, rtol=1e-3, atol=1e-3, err_msg=key)


def test_a_new_process_gets_identical_output_from_every_estimator(tmp_path):
    models = {name: build() for name, build in BUILDERS.items()}
    for name, model in models.items():
        model.save(tmp_path / name)
        loaded = load(tmp_path / name)
        assert loaded.get_params() == model.get_params()
        assert set(vars(loaded)) == set(vars(model))
    script = (
        "import sys, numpy; from rctorch.estimators import load\n"
        "from tests.storage.models import outputs\n"
        "for path in sys.argv[1:]:\n"
        "    numpy.savez(path + '.out', **outputs(path.rpartition('/')[2], load(path)))"
    )
    paths = [(tmp_path / name).as_posix() for name in models]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, cwd=FOLDER.parents[1])
    for name, model in models.items():
        with np.load(tmp_path / f"{name}.out.npz") as found:
            np.testing.assert_equal(dict(found), outputs(name, model))


def test_a_model_from_a_card_that_is_absent_loads_on_the_cpu(saved):
    expected = load(saved).transform(TABLE)

    def move(header, _):
        header["model"]["estimator"]["settings"]["dict"]["device"] = "cuda:63"

    rewrite(saved, move)
    assert load(saved).device == "cpu"
    np.testing.assert_array_equal(load(saved).transform(TABLE), expected)
    with pytest.raises(ValueError, match="not available"):
        load(saved, device="cuda:63")


def test_a_truncated_or_damaged_file_is_refused(saved):
    whole = saved.read_bytes()
    middle = len(whole) // 2
    damaged = (
        whole[:middle] + bytes(byte ^ 255 for byte in whole[middle:][:400]) + whole[middle + 400 :]
    )
    for content in (b"", whole[:3], whole[:middle], whole[:-1], damaged):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged"):
            load(saved)


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def test_one_flipped_bit_in_any_byte_is_refused(tmp_path):
    BUILDERS["classifier"]().save(path := tmp_path / "model")
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for place, bit in enumerate(np.random.default_rng(0).integers(8, size=len(whole))):
            file.seek(0)
            file.write(flipped(whole, place, int(bit)))
            with pytest.raises(ValueError, match="truncated, damaged"):
                load(path)


def test_a_flipped_bit_in_format_1_is_refused_unless_it_changes_nothing(tmp_path):
    original = FOLDER / "format1" / "classifier.npz"
    whole, expected = original.read_bytes(), load(original).predict_proba(TABLE)
    generator = np.random.default_rng(0)
    for place in generator.choice(len(whole), 400, replace=False):
        (tmp_path / "model").write_bytes(flipped(whole, place, int(generator.integers(8))))
        try:
            model = load(tmp_path / "model")
        except ValueError as error:
            assert "truncated, damaged" in str(error)
        else:  # such as the date of a member
            np.testing.assert_array_equal(model.predict_proba(TABLE), expected)


def test_damage_to_the_header_of_a_long_array_in_format_1_is_refused(tmp_path):
    """NumPy would read such an array from the wrong place, and never reach its checksum."""
    (path := tmp_path / "model").write_bytes((FOLDER / "format1" / "classifier.npz").read_bytes())
    rewrite(path, lambda _, arrays: arrays.update(array0=np.repeat(arrays["array0"], 200_000)))
    whole = path.read_bytes()
    path.write_bytes(flipped(whole, whole.index(b"\x93NUMPY") + 8, 2))
    with pytest.raises(ValueError, match="truncated, damaged"):
        load(path)


def test_a_full_card_is_not_taken_for_a_damaged_file(saved, monkeypatch):
    def fill_the_card(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TEPCTransformer, "_restore", fill_the_card)
    with pytest.raises(torch.OutOfMemoryError, match="device='cpu'"):
        load(saved)


@pytest.mark.parametrize(
    "states",
    [
        range(-1, 2, 2),
        pd.Series([-1.0, 1.0], index=["closed", "open"]),
        pd.Series([-1, 1], dtype="Int64"),
        pd.Index([-1, 1]),
        pd.DataFrame({"x": [-1, 1]}),
        [Fraction(-1), np.longdouble(1)],
        torch.tensor([-1, 1], dtype=torch.bfloat16),
    ],
    ids=lambda states: type(states).__name__,
)
def test_settings_are_saved_however_they_are_held(states, saved):
    model = load(FOLDER / "format1" / "transitions.npz").set_params(states=states)
    model.save(saved)
    assert np.ravel(load(saved).states).tolist() == [-1, 1]


def test_a_save_keeps_permissions_and_links_and_spares_a_folder(saved):
    saved.chmod(0o600)
    (link := saved.with_name("latest")).symlink_to(saved)
    load(saved).save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    with pytest.raises(PermissionError, match="another name"):
        load(saved).save(saved.parent)


@pytest.mark.parametrize("write", [np.save, np.savez, lambda file, x: pickle.dump(x, file)])
def test_a_foreign_file_is_refused(tmp_path, write):
    with (tmp_path / "other").open("wb") as file:
        write(file, TABLE)
    with pytest.raises(ValueError, match="another program"):
        load(tmp_path / "other")


def test_a_newer_file_asks_for_an_upgrade(saved):
    rewrite(saved, lambda header, _: header.update(version=999))
    with pytest.raises(ValueError, match=r"format 999.*Upgrade"):
        load(saved)


def test_loading_runs_no_code(saved):
    marker = saved.with_name("ran")

    class Touches:
        def __reduce__(self):
            return Path.touch, (marker,)

    rewrite(saved, lambda _, arrays: arrays.update(array0=np.array([Touches()])))
    with pytest.raises(ValueError, match="not a whole rctorch model"):
        load(saved)
    assert not marker.exists()


def test_a_file_can_name_only_estimators(saved):
    rewrite(saved, lambda header, _: header["model"]["estimator"].update({"class": "load"}))
    with pytest.raises(ValueError, match="not a whole rctorch model"):
        load(saved)


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing_else(saved, monkeypatch):
    before, model = saved.read_bytes(), load(saved)

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(NotFittedError):
        NoiseTransitionRC().save(tmp_path / "model")
    own_field = TEPCTransformer(oscillator=lambda x, y, z: (y, -x, -z)).fit(TABLE)
    with pytest.raises(TypeError, match=r"oscillator=.*never code"):
        own_field.save(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="create its folder"):
        TEPCTransformer().fit(TABLE).save(tmp_path / "absent" / "model")
    assert not list(tmp_path.iterdir())
