import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from rctorch import kinetics

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.kinetics.FitWarning")

LEVELS = {"states": [0, 1], "window": 1}


def chain(rates, n_jumps, seed):
    """A jump process with the given off-diagonal rates per step, as a series of state numbers."""
    rng, rates, states = np.random.default_rng(seed), np.array(rates), [0]
    exits = rates.sum(axis=1)
    thresholds = (rates / exits[:, None]).cumsum(axis=1)
    for draw in rng.random(n_jumps):
        states.append(int((draw > thresholds[states[-1]]).sum()))
    return np.repeat(states, rng.geometric(exits[states])).astype(float)


def test_a_series_counted_by_eye():
    x = [0.5, 0, 0, 0.6, 0, 0.5, 1, 0.4, 1, 0, 0, 1, 1]
    k = kinetics.measure(x, dt=2.0, **LEVELS)
    assert k.counts.tolist() == [[0, 2], [1, 0]]
    assert k.time_in_state.tolist() == [14, 8]
    assert k.rate == 3 / 22
    assert k.mean_dwell.tolist() == [7, 8]
    assert k.dwell_times().tolist() == [6, 4]
    assert k.dwell_times(0, to=1).tolist() == [4]
    assert k.counts_per(11).tolist() == [1, 2]
    assert kinetics.assign_states(x, [0, 1]).tolist() == [-1, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1, 1]


def test_nothing_is_counted_across_a_gap_or_between_recordings():
    low, high = np.zeros(5), np.ones(5)
    for x in (np.r_[low, np.nan, high], [low, high], np.stack([low, high])[..., None]):
        k = kinetics.measure(x, **LEVELS)
        assert k.n_transitions == 0
        assert k.time_in_state.tolist() == [4, 4]
        assert np.isinf(k.mean_dwell).all()


@pytest.mark.parametrize("rule", [{"window": 1}, {"window": 5}, {"hold": 4}], ids=str)
def test_cutting_the_search_into_chunks_changes_nothing(rule, monkeypatch):
    x = np.sin(np.random.default_rng(0).normal(0, 0.6, 5000).cumsum())
    x[::333] = np.nan
    whole = kinetics.measure(x, [-1, 1], **rule).dwells
    monkeypatch.setattr("rctorch.kinetics._entries._CHUNK", 7)
    np.testing.assert_equal(kinetics.measure(x, [-1, 1], **rule).dwells, whole)
    assert whole.n_transitions > 50


def test_the_papers_rule_needs_the_crossing_to_hold():
    x = np.repeat([-1, 0.1, -1, 0.1, -0.1], [60, 49, 60, 50, 60])
    assert kinetics.measure(x, [-1, 1], hold=50).n_transitions == 2
    assert kinetics.measure(x, [-1, 1], hold=49).n_transitions == 4
    assert kinetics.measure(x, [-1, 1]).n_transitions == 0


@given(st.lists(st.sampled_from([0, 0.3, 0.7, 1, np.nan]), min_size=2, max_size=45))
def test_counts_equal_a_plain_loop(values):
    x, last, counts = [0, 1, *values], None, np.zeros((2, 2), int)
    for value in x:
        if np.isnan(value):
            last = None
        elif value in (0, 1):
            if last not in (None, value):
                counts[int(last), int(value)] += 1
            last = value
    np.testing.assert_array_equal(kinetics.measure(x, **LEVELS).counts, counts)


def test_rates_passage_times_and_occupancies_of_a_birth_death_chain():
    rates = [[0, 0.02, 0], [0.04, 0, 0.01], [0, 0.03, 0]]
    k = kinetics.measure(chain(rates, 40_000, seed=0), [0, 1, 2])
    np.testing.assert_allclose(k.rates.clip(0), rates, rtol=0.05)
    np.testing.assert_allclose(k.rates.sum(axis=1), 0, atol=1e-15)
    np.testing.assert_allclose(k.occupancy, [0.6, 0.3, 0.1], rtol=0.05)
    # From 1, the way up takes (1 + 0.04 / 0.02) / 0.01.
    np.testing.assert_allclose(k.mfpt[[0, 1, 0], [1, 2, 2]], [50, 300, 350], rtol=0.05)


def test_unfinished_dwells_do_not_bias_short_recordings():
    x = chain([[0, 0.01], [0.02, 0]], 8000, seed=1)
    k = kinetics.measure(x[: len(x) // 80 * 80].reshape(-1, 80, 1), **LEVELS)
    np.testing.assert_allclose(k.mean_dwell, [100, 50], rtol=0.05)
    assert k.dwell_times(0).mean() < 40
    times, survival = k.survival(0)
    np.testing.assert_allclose(survival[times < 50], 0.99 ** times[times < 50], atol=0.03)


def test_intervals_cover_the_truth_at_their_level():
    pieces = chain([[0, 0.02], [0.1, 0]], 10_000, seed=2)[:240_000].reshape(200, -1)
    counted = [kinetics.measure(piece, **LEVELS, level=0.9) for piece in pieces]
    for bounds, truth in (("rate_interval", 1 / 30), ("mean_dwell_interval", 50)):
        low, high = np.array([np.ravel(getattr(k, bounds))[:2] for k in counted]).T
        assert 0.87 <= np.mean((low <= truth) & (truth <= high)) <= 0.98


def test_the_interval_is_garwoods_for_even_dwells():
    k = kinetics.measure(np.arange(121) // 10 % 2, **LEVELS)
    expected = stats.chi2.ppf([0.025, 0.975], [24, 26]) / 2 / 120
    np.testing.assert_allclose(k.rate_interval, expected)


@given(st.floats(1e-9, 1e9), st.floats(-1e3, 1e3), st.floats(1e-6, 1e6))
def test_units_of_value_and_time_change_only_units(scale, shift, dt):
    x = chain([[0, 0.02], [0.02, 0]], 40, seed=3)
    x += 0.2 * np.random.default_rng(0).standard_normal(len(x))
    plain, changed = kinetics.measure(x), kinetics.measure(scale * (x + shift), dt=dt)
    np.testing.assert_allclose(changed.states / scale - shift, plain.states, atol=1e-6)
    np.testing.assert_allclose(changed.rates * dt, plain.rates)
    np.testing.assert_allclose(changed.mfpt / dt, plain.mfpt)


def test_the_table_holds_the_results():
    k = kinetics.measure(chain([[0, 0.02], [0.05, 0]], 50, seed=4), dt=0.5)
    frame = k.to_frame()
    np.testing.assert_array_equal(frame["mean_dwell"], k.mean_dwell)
    assert frame["rate_to_1_low"][0] < frame["rate_to_1"][0] == k.rates[0, 1]
    assert f"{k.rate:.3g}" in str(k) and "50 transitions" in str(k)


def test_the_spectrum_equals_scipys():
    x = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal((5000, 2)), axis=0)
    ours = kinetics.spectrum(x, dt=0.1, block=256)
    theirs = signal.welch(x - x.mean(axis=0), 10, nperseg=256, detrend=False, axis=0)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": [[0, 1]]}, r"shape \(K, 1\)"),
        ({"states": [0, 0]}, "coincide"),
        ({"states": np.arange(200)}, "not a label"),
        ({"dt": 0}, "dt"),
        ({"hold": 0.5}, "hold"),
        ({"periodic": {3: 1.0}}, "column 3"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kinetics.measure([0, 1, 0, 1], **options)


def test_a_mixture_of_two_exponentials_is_recovered_from_dwells():
    rng = np.random.default_rng(0)
    closed = rng.geometric(np.where(rng.random(4000) < 0.7, 1 / 5, 1 / 200))
    x = np.repeat(np.tile([0, 1], 4000), np.c_[closed, rng.geometric(1 / 20, 4000)].ravel())
    k = kinetics.measure(x, dt=0.5, **LEVELS)
    for fit in (k.dwell_mixture(0), k.dwell_mixture(0, shortest=2.0)):
        np.testing.assert_allclose(fit.means, [2.5, 100], rtol=0.1)
        np.testing.assert_allclose(fit.weights, [0.7, 0.3], atol=0.03)
    edges, counts = k.dwell_histogram(0)
    expected = k.dwell_mixture(0).expected(edges)
    assert counts.sum() == 3999 and np.abs((counts - expected) / np.sqrt(expected + 1)).max() < 4
    assert k.dwell_mixture(1).means == pytest.approx([k.mean_dwell[1]], rel=0.01)


def test_brief_visits_drop_out_of_the_rate_by_resolution():
    times, rates = kinetics.measure(
        np.tile(np.repeat([0, 1, 0, 1], [50, 3, 47, 100]), 50), **LEVELS
    ).rate_by_resolution()
    np.testing.assert_allclose(rates[times <= 3], 4 / 200, rtol=0.01)
    np.testing.assert_allclose(rates[(times > 3) & (times < 47)], 2 / 200, rtol=0.02)
