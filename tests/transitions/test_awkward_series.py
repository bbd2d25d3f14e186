"""Data as users hold it gives the result of clean data, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
import torch

from rctorch import kinetics
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import FitWarning


def fit(X, **settings):
    return NoiseTransitionRC(random_state=0, **settings).fit(X)


def assert_same(first, second):
    np.testing.assert_array_equal(first.sample(300, 3), second.sample(300, 3))


def clock(n):
    return pd.date_range("2020-01-01", periods=n, freq="10ms", tz="UTC")


FORMS = {
    "column": lambda x: x[:, None],
    "list": lambda x: x.tolist(),
    "list of one": lambda x: [x],
    "stack of one": lambda x: x[None, :, None],
    "reversed view": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f8"),
    "objects": lambda x: x.astype(object),
    "tensor": torch.tensor,
    "series": pd.Series,
    "time index": lambda x: pd.DataFrame({"current": x}, index=clock(len(x))),
    "seconds index": lambda x: pd.Series(x, index=np.arange(len(x)) * 0.1 + 1e6),
    "nullable": lambda x: pd.DataFrame({"x": pd.array([None, *x], dtype="Float64")}),
    "gaps at the ends": lambda x: np.r_[np.nan, np.nan, x, np.nan],
    "masked end": lambda x: np.ma.masked_equal(np.r_[x, -999], -999),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_container_gives_the_same_model(model, well, form):
    X = FORMS[form](well)
    assert_same(fit(X), model)
    assert kinetics.measure(X).n_transitions == kinetics.measure(well).n_transitions


def test_a_memory_map(model, well, tmp_path):
    np.save(tmp_path / "x.npy", well)
    assert_same(fit(np.load(tmp_path / "x.npy", mmap_mode="r")), model)


@pytest.mark.parametrize("kind", [np.int16, np.uint8, "Int64"])
def test_integers(well, kind):
    counts = (128 + 50 * well).round()
    assert_same(fit(pd.Series(counts).astype(kind)), fit(counts))


def test_picoamperes_on_a_large_offset(model, well):
    paths = fit(1e-12 * well + 1e-6).sample(50_000, 8)
    rate = kinetics.measure(model.sample(50_000, 8)).rate
    assert kinetics.measure(paths).rate == pytest.approx(rate, rel=0.1)
    assert paths.std() == pytest.approx(1e-12 * well.std(), rel=0.05, abs=0)


def test_a_constant_column_stays_constant_and_changes_nothing(model, well):
    paths = fit(np.c_[np.full(len(well), 0.1), well]).sample(300, 3)
    np.testing.assert_allclose(paths[..., 0], 0.1)
    np.testing.assert_array_equal(paths[..., 1:], model.sample(300, 3))


@pytest.mark.parametrize("ridge", ["auto", 0])
def test_duplicate_columns_stay_duplicates(well, ridge):
    paths = fit(np.c_[well, well], ridge=ridge).sample(20_000, 16)
    np.testing.assert_allclose(paths[..., 0], paths[..., 1], atol=1e-3)
    assert kinetics.measure(paths).rate == pytest.approx(kinetics.measure(well).rate, rel=0.25)


@pytest.mark.parametrize("step", [0.25, 0.5, 1.0])
def test_a_signal_quantised_to_a_few_levels(well, step):
    x = (well / step).round() * step
    model = fit(x)
    np.testing.assert_allclose(model.stable_states_[:, 0], [-1, 1], atol=0.15)
    rule = {"states": [-1, 1], "window": 1}
    found = kinetics.measure(model.sample(20_000, 16), **rule).rate
    assert found == pytest.approx(kinetics.measure(x, **rule).rate, rel=0.2)


def test_a_two_level_signal():
    x = np.random.default_rng(0).random(30_000) < 0.005
    x = x.cumsum() % 2 == 1
    model = fit(x)
    np.testing.assert_allclose(model.stable_states_[:, 0], [0, 1], atol=1e-6)
    assert model.kinetics().rate == pytest.approx(kinetics.measure(x).rate, rel=0.1)


def test_one_huge_spike_is_named_and_left_out(well):
    spiked, holed = well.copy(), well.copy()
    spiked[4000], holed[4000] = 1e6, np.nan
    with pytest.warns(UserWarning, match="spike.*row 4000"):
        assert_same(fit(spiked), fit(holed))


def test_a_gap_a_hole_in_the_index_and_two_recordings_are_the_same(well):
    holed = pd.Series(well, index=clock(len(well)), copy=True)
    holed.iloc[3000:3050] = np.nan
    model = fit([well[:3000], well[3050:]])
    for X in (holed, holed.dropna()):
        assert_same(fit(X), model)
    noise = model.transform(holed.to_numpy())[:, 0]
    assert np.flatnonzero(np.isnan(noise)).tolist() == list(range(3000, 3050))
    np.testing.assert_allclose(noise[3050:], model.transform(well[3050:])[:, 0], atol=1e-6)


def test_a_forecast_runs_through_a_final_gap(model, well):
    late = model.forecast(np.r_[well, np.nan, np.nan], 5)
    np.testing.assert_array_equal(late, model.forecast(well, 7)[:, 2:])


def test_a_history_far_outside_the_training_range_is_named(model, well):
    with pytest.warns(FitWarning, match="far outside the range"):
        model.forecast(well + 10, 5)


REFUSED = {
    "Column 0 only rises": lambda x: np.c_[np.arange(len(x)) * 0.01, x],
    "Column 'age' only falls": lambda x: pd.DataFrame({"x": x, "age": -np.arange(len(x))}),
    "Column 't' holds times": lambda x: pd.DataFrame({"t": clock(len(x)), "x": x}),
    r"list\(X\) if each row is a recording": lambda x: x.reshape(5, -1),
    "time seems to run along each row": lambda x: x.reshape(200, -1),
    "unevenly spaced": lambda x: pd.Series(x, index=np.abs(x).cumsum()),
    "runs backwards": lambda x: pd.Series(x, index=clock(len(x))[::-1]),
    "infinity, first in row 2": lambda x: np.r_[0, 0, np.inf, x],
    "holds text": lambda x: pd.DataFrame({"x": x, "label": "open"}),
    "too few rows": lambda x: x[:5],
    "constant": lambda x: np.ones(100),
    "no complete row": lambda x: np.c_[x, x * np.nan],
    "same number of columns": lambda x: [x, np.c_[x, x]],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_learned_is_named(well, message):
    with pytest.raises(ValueError, match=message):
        fit(REFUSED[message](well))


def test_an_angle_that_wraps(model, well):
    angle = pd.DataFrame({"phi": (well + 1 + 2 * np.pi) % (2 * np.pi) - np.pi})
    wrapped = fit(angle, periodic={"phi": 2 * np.pi})
    paths = wrapped.sample(20_000, 16)
    assert np.abs(paths).max() <= np.pi and len(wrapped.stable_states_) == 2
    unwrapped = (paths + 0.0 - 1 + 2 * np.pi) % (2 * np.pi) - np.pi
    found = kinetics.measure(unwrapped, [-1, 1]).rate
    assert found == pytest.approx(kinetics.measure(well, [-1, 1]).rate, rel=0.2)
    assert np.abs(wrapped.transform(angle)).max() < 1
    with pytest.warns(UserWarning, match="periodic="):
        fit(angle, self_check=False)


def test_a_single_state():
    x = np.random.default_rng(0).standard_normal(3000)
    with pytest.warns(FitWarning, match="single stable state"):
        model = fit(x)
    assert model.kinetics().rate == model.transition_probability(x, 100) == 0
    assert model.sample(5000, 4).std() == pytest.approx(x.std(), rel=0.03)


def test_two_states_with_no_transition():
    x = np.array([-1, 1])[:, None, None] + 0.1 * np.random.default_rng(0).normal(size=(2, 2000, 1))
    with pytest.warns(FitWarning, match="only 0 transition"):
        k = fit(x).kinetics()
    assert k.rate == k.rate_interval[0] == 0
    assert k.mean_dwell_interval[:, 1].tolist() == [np.inf, np.inf]
    assert k.rate_interval[1] == pytest.approx(-np.log(0.025) / 4000, rel=0.01)
