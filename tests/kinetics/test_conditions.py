"""The table over conditions, ratios of rates, and fitted laws."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import PoissonRegressor

from rctorch import kinetics, systems
from rctorch.kinetics import ArrheniusLaw, BellLaw, Estimate
from rctorch.series import Series

FORCES, KT = np.array([12.0, 13.0, 14.0, 15.0]), 4.11


def telegraph(up, down, n_steps, rng):
    """Labels that change with these chances in each step."""
    lengths = rng.geometric([up, down], (int(2 * n_steps * max(up, down)) + 20, 2)).ravel()
    return np.repeat(np.arange(len(lengths)) % 2, lengths.clip(max=n_steps))[:n_steps] * 1.0


def hairpin_rates(force):
    """The distances to the barrier are 3 and -2."""
    return 0.01 * np.exp(np.array([3, -2]) * (force - 13.5) / KT)


def counted(labels):
    return kinetics.Cores(np.array([[0.0], [1.0]])).count(Series.from_paths(labels[None, :, None]))


def rate_of(found):
    return Estimate(found.rates[0, 1], *found.rates_interval[0, 1])


@pytest.fixture(scope="module")
def tilted():
    tilts = [0.1, -0.1, 0.0, 0.1]
    X = [systems.double_well(15_000, tilt=c, random_state=i)[0] for i, c in enumerate(tilts)]
    return X, tilts, kinetics.by_condition(X, tilts, dt=0.01)


def test_each_row_is_a_count_between_the_shared_states(tilted):
    X, _, table = tilted
    assert table.controls.tolist() == [[-0.1], [0.0], [0.1]]
    np.testing.assert_allclose(table.states, [[-1], [1]], atol=0.15)
    pooled = kinetics.measure([X[0], X[3]], table.states, 0.01, window=1)
    np.testing.assert_allclose(table.at(0.1).rates, pooled.rates)
    np.testing.assert_allclose(table.rates_interval[2], pooled.rates_interval)
    ratio = table.ratio(0.1, -0.1, 1, 0)
    assert 1 < ratio.low < ratio.value == pytest.approx(table.rates[2, 1, 0] / table.rates[0, 1, 0])
    assert "rate 1 to 0" in repr(table)


def test_steps_of_the_control_within_one_recording_are_conditions(tilted):
    X, tilts, table = tilted
    joined = kinetics.by_condition(np.concatenate(X), np.repeat(tilts, 15_000), table.states, 0.01)
    np.testing.assert_allclose(joined.rates, table.rates)


def test_the_table_keeps_the_names_of_its_controls(tilted):
    pandas = pytest.importorskip("pandas")
    X, tilts, table = tilted
    controls = pandas.DataFrame({"tilt": tilts, "salt": [1, 1, 1, 2]})
    both = kinetics.by_condition(X, controls, table.states, 0.01)
    frame = both.to_frame()
    assert frame.index.names == ["tilt", "salt"] and len(frame) == 4
    assert frame.loc[(0.0, 1.0), "rate_0_to_1"] == table.rates[1, 0, 1]
    assert both.at({"salt": 1, "tilt": 0}).rate == table.at(0).rate
    assert table.to_frame().loc[0.1, "rate_high"] == table.at(0.1).rate_interval[1]
    with pytest.raises(ValueError, match="one control"):
        both.bell(0, 1)


def test_a_ramp_is_cut_into_bins():
    tilt = np.linspace(-0.2, 0.2, 160_000)
    x = systems.double_well(len(tilt), tilt=tilt, random_state=0)[0]
    table = kinetics.by_condition(x, tilt, [-1, 1])
    np.testing.assert_allclose(table.controls[:, 0], np.linspace(-0.175, 0.175, 8), atol=1e-5)
    steady = systems.double_well(200_000, tilt=0.1, random_state=1)
    low, high = table.bell(1, 0).rate_interval(0.1)
    assert low < kinetics.measure(steady, [-1, 1], window=1).rates[1, 0] < high < 1.5 * low


@pytest.mark.parametrize("movement", [0.0, 0.15, 0.7])
@pytest.mark.slow
def test_levels_are_followed_as_they_move_with_the_force(movement):
    rng, X = np.random.default_rng(1), []
    for force in FORCES:
        labels = telegraph(*hairpin_rates(force), 12_000, rng)
        X.append(labels + movement * (force - 13.5) + 0.2 * rng.normal(size=len(labels)))
    table = kinetics.by_condition(X, FORCES)
    for force, found in zip(FORCES, table.kinetics, strict=True):
        np.testing.assert_allclose(
            found.states[:, 0] - movement * (force - 13.5), [0, 1], atol=0.05
        )
    assert ("moving" in repr(table)) == (movement > 0)
    assert table.bell(0, 1, KT).distance.value == pytest.approx(3, abs=0.7)
    assert table.bell(1, 0, KT).distance.value == pytest.approx(-2, abs=0.7)


def test_conditions_that_show_different_levels_of_one_ladder_are_not_taken_to_move():
    rng = np.random.default_rng(0)
    X = [low + telegraph(0.01, 0.01, 6000, rng) + 0.15 * rng.normal(size=6000) for low in (0, 1)]
    table = kinetics.by_condition(X, [1, 10])
    np.testing.assert_allclose(table.states[:, 0], [0, 1, 2], atol=0.05)


def test_many_rates_are_printed_one_below_another():
    X = [np.tile(np.repeat([0.0, 1, 2, 3, 2, 1], n), 20) for n in (10, 20)]
    lines = repr(kinetics.by_condition(X, [1, 2], [0, 1, 2, 3], method="wells")).splitlines()
    assert max(map(len, lines)) < 100 and lines[-1].split()[:5] == ["3", "to", "2", "2", "0.05"]


def test_a_state_that_is_never_left_or_never_visited_gives_no_rate_of_zero():
    X = [systems.double_well(5000, noise=c, random_state=0)[0] for c in (0.01, 0.2, 0.3)]
    table = kinetics.by_condition(X, [0.01, 0.2, 0.3], [-1, 1])
    assert np.isnan(table.rates[0, 0, 1]) and "not visited  " in repr(table)
    assert "under 0.000738" in repr(table)  # -ln(0.025) / 5000
    ratio = table.ratio(0.01, 0.3, 1, 0)
    assert ratio[:2] == (0, 0) and 0 < ratio.high < 0.5
    assert np.isfinite(table.arrhenius(0, 1).activation_energy).all()


def test_the_ratio_has_the_exact_binomial_interval():
    # Even dwells, so that nothing widens the counts' intervals.
    first, second = (counted(np.tile(np.repeat([0.0, 1], n), k)) for n, k in ((10, 7), (30, 19)))
    exact = np.array(binomtest(7, 26).proportion_ci())
    ratio = kinetics.rate_ratio(first, second, 0, 1)
    assert ratio.value == pytest.approx(3)
    np.testing.assert_allclose(ratio[1:], exact / (1 - exact) * 570 / 70, rtol=1e-3)
    inverse = kinetics.rate_ratio(second, first, 0, 1)
    np.testing.assert_allclose(1 / np.array(inverse)[[0, 2, 1]], ratio)


def test_the_law_is_a_poisson_regression():
    dwells, counts = np.array([40, 25, 9, 6]), np.array([12, 30, 44, 90])
    tables = [
        counted(np.tile(np.repeat([0.0, 1], n), k)) for n, k in zip(dwells, counts, strict=True)
    ]
    law = BellLaw.fit(FORCES, [rate_of(found) for found in tables], KT, 0.95)
    u = FORCES[:, None] - 13.5
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    peer.fit(u, 1 / dwells, dwells * counts)
    assert law.distance.value == pytest.approx(KT * peer.coef_[0], rel=1e-3)
    np.testing.assert_allclose(law.rate(FORCES), peer.predict(u), rtol=1e-3)
    assert law.prefactor.value == law.rate(0)


@pytest.mark.parametrize("scatter", [0.0, 0.3])
def test_the_laws_intervals_cover_also_where_conditions_scatter(scatter):
    rng, kelvin, covered, rejected = np.random.default_rng(0), np.linspace(280, 350, 8), [], []
    for _ in range(100):
        rates = 500 * np.exp(-30 / (0.008314 * kelvin) + scatter * rng.normal(size=8))
        found = [rate_of(counted(telegraph(rate, 0.1, 6000, rng))) for rate in rates]
        law = ArrheniusLaw.fit(kelvin, found, 0.008314, 0.95)
        covered.append(law.activation_energy.low < 30 < law.activation_energy.high)
        rejected.append("depart" in repr(law))
    assert np.mean(covered) >= (0.85 if scatter else 0.9)
    assert (np.mean(rejected) > 0.7) if scatter else (np.mean(rejected) < 0.1)
    widths = np.diff(np.log(law.rate_interval([320, 260, 220])))[:, 0]
    assert widths[0] < widths[1] < widths[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, table: kinetics.by_condition(X, [1, 2, 3]), "4 recordings"),
        (lambda X, table: kinetics.by_condition(X, [1, 1, 1, 1]), "constant"),
        (lambda X, table: kinetics.by_condition(X, [1, 2, np.nan, 3]), "gap"),
        (lambda X, table: kinetics.by_condition(X, None), "missing"),
        (lambda X, table: kinetics.by_condition(X[0], X[1][:, 0]), "too quickly"),
        (lambda X, table: table.at(0.05), "Nothing was recorded"),
        (lambda X, table: table.bell(0, 0), "different states"),
        (lambda X, table: table.bell(0, 2), "target"),
        (lambda X, table: table.arrhenius(0, 1), "absolute temperatures"),
    ],
)
def test_bad_input_is_named(tilted, call, message):
    with pytest.raises(ValueError, match=message):
        call(tilted[0], tilted[2])


@pytest.mark.real_data
def test_alanine_keeps_its_basins_over_temperatures():
    alanine = np.load(Path(os.environ["RCTORCH_DATA"]) / "series" / "alanine.npz")
    angles, kelvin = alanine["angles"][12::6], alanine["kelvin"][12::6]
    X, controls = angles.reshape(-1, 20, 2), kelvin.repeat(angles.shape[1])
    table = kinetics.by_condition(X, controls, method="wells", periodic=360)
    alpha = np.abs(table.states[:, 1] + 40).argmin()
    assert abs(table.states[alpha, 1] + 40) < 25
    # A direct count: leaving the α range of ψ for the β range, with a margin between them.
    for psi, rates in zip(angles[..., 1], table.rates, strict=True):
        cores = np.select([np.abs(psi + 45) < 35, np.abs(psi % 360 - 155) < 35], [1, 2])
        last = np.maximum.accumulate(np.where(cores > 0, np.arange(20), 0), axis=1)
        labels = np.take_along_axis(cores, last, axis=1)
        exits = np.sum((labels[:, :-1] == 1) & (labels[:, 1:] == 2))
        assert -rates[alpha, alpha] == pytest.approx(exits / np.sum(labels[:, :-1] == 1), rel=0.3)


def test_states_keep_their_numbers_across_a_reversal_potential():
    rng, voltages = np.random.default_rng(0), [-80, -60, -40, 40]
    is_open = np.repeat(np.tile([0, 1], 150), rng.geometric(np.tile([1 / 60, 1 / 20], 150)))
    currents = [v / 20 * is_open + 0.2 * rng.standard_normal(len(is_open)) for v in voltages]
    closing = kinetics.by_condition(currents, {"mV": voltages}).rates[:, 0, 1]
    np.testing.assert_allclose(closing, 150 / is_open.sum(), rtol=0.03)
