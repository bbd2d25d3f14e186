"""What a pandas index and column names say."""

import numpy as np
import pandas as pd
import pytest

from rctorch import kinetics

pytestmark = pytest.mark.filterwarnings("error")

STEPS = np.tile(np.repeat([0.0, 1.0], 10), 30)
RULE = {"states": [0, 1], "window": 1}


@pytest.mark.parametrize(
    ("index", "dt"),
    [
        (pd.RangeIndex(600), 1),
        (np.arange(600) * 5, 5),
        (1e6 + np.arange(600) * 0.01, 0.01),
        (-10.0 * np.arange(600), 10),
        (pd.date_range("2020", periods=600, freq="250us"), 250e-6),
        (pd.date_range("2020", periods=600, freq="h", unit="s", tz="UTC"), 3600),
        (pd.to_timedelta(np.arange(600), unit="ms"), 1e-3),
    ],
)
def test_an_even_index_gives_dt(index, dt):
    k = kinetics.measure(pd.Series(STEPS, index), **RULE)
    assert k.dt == pytest.approx(dt) and k.rate == pytest.approx(59 / 599 / dt)


def test_a_given_dt_wins_and_is_questioned_unless_it_is_another_unit():
    x = pd.Series(STEPS, np.arange(600) * 0.01)
    assert kinetics.measure(x, dt=10, **RULE).dt == 10
    with pytest.warns(UserWarning, match="advances by 0.01"):
        assert kinetics.measure(x, dt=0.05, **RULE).dt == 0.05


@pytest.mark.parametrize("dt", ["auto", 0.01])
def test_recordings_with_different_steps_are_refused(dt):
    x = pd.Series(STEPS, np.arange(600) * 0.01)
    with pytest.raises(ValueError, match=r"different time steps, from 0\.01 to 0\.05"):
        kinetics.measure([x, x.iloc[::5]], dt=dt, **RULE)


def test_a_table_of_states_is_read_by_its_names():
    x, states = (
        pd.DataFrame({"a": STEPS, "b": -5 * STEPS}),
        pd.DataFrame({"b": [0, -5], "a": [0, 1]}),
    )
    k = kinetics.measure(x, states, window=1)
    assert k.states.tolist() == [[0, 0], [1, -5]] and k.n_transitions == 59
    with pytest.raises(ValueError, match=r"columns \['c', 'a'\]"):
        kinetics.measure(x, states.rename(columns={"b": "c"}))


def test_rows_padded_with_nan_are_told_to_be_a_list():
    rows = np.tile(STEPS, (30, 1))
    rows[np.arange(600) >= np.linspace(200, 590, 30)[:, None]] = np.nan
    with pytest.raises(ValueError, match=r"list\(X\)"):
        kinetics.measure(rows)
    assert len(kinetics.measure(list(rows), **RULE).by_recording()) == 30


def test_a_multi_index_tells_recordings_apart():
    traces = [pd.Series(STEPS, np.arange(600) * 0.5) for _ in range(3)]
    long = pd.concat(dict(zip("abc", traces, strict=True)))
    k = kinetics.measure(long, **RULE)
    assert (k.dt, k.n_transitions, len(k.by_recording())) == (0.5, 3 * 59, 3)
    assert kinetics.assign_states(long, [0, 1], method="wells").shape == (1800,)
    with pytest.raises(ValueError, match="stand together"):
        kinetics.measure(long.swaplevel().sort_index().swaplevel())


def test_other_collections_of_recordings_are_told_to_be_a_list():
    table = pd.DataFrame({"molecule": np.arange(600) // 200, "x": STEPS})
    for X in ({"a": STEPS}, iter([STEPS]), table.groupby("molecule")["x"], pd.Series([STEPS] * 2)):
        with pytest.raises(ValueError, match="as a list"):
            kinetics.measure(X)


def test_sweeps_in_columns_are_named():
    sweeps = (np.random.default_rng(0).random((3000, 6)) < 0.02).cumsum(axis=0) % 2
    with pytest.warns(UserWarning, match="separate sweeps"):
        kinetics.find_states(sweeps, n_states=1)
    kinetics.find_states(sweeps[:, [0, 0, 0]], n_states=1)


def test_rounded_times_and_thinned_row_numbers_need_no_remark():
    k = kinetics.measure(pd.Series(STEPS, np.round(np.arange(600) / 3000, 4)), **RULE)
    assert k.dt == pytest.approx(1 / 3000, rel=1e-3) and k.n_transitions == 59
    assert kinetics.measure(pd.Series(STEPS)[::2], dt=0.3, **RULE).dt == 0.3


def test_a_signal_that_alternates_is_not_averaged_away():
    x = np.arange(300) % 2 + 0.15 * np.random.default_rng(0).standard_normal(300)
    assert kinetics.measure(x, [0, 1], reach=0.5).n_transitions == 299
