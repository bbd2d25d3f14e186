"""Signals that jump between levels, against the labels that made them."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, stats

from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.kinetics import FitWarning
from rctorch.kinetics._chain import Chain, Track
from rctorch.systems._levels import ARTEFACTS

pytestmark = pytest.mark.filterwarnings(
    "error::rctorch.kinetics.FitWarning", "ignore:X is drifting"
)


def cycle(n_steps, dwells, seed=0):
    """States that follow each other in turn, with geometric dwells."""
    lengths = np.random.default_rng(seed).geometric(1 / np.resize(dwells, n_steps))
    return np.searchsorted(lengths.cumsum(), np.arange(n_steps), side="right") % len(dwells)


def white(n, seed=1):
    return np.random.default_rng(seed).standard_normal(n)


def rate_of(labels):
    return np.mean(np.diff(labels) != 0)


def assert_found(x, labels, tolerance=0.05, **options):
    k = kinetics.measure(x, **options)
    assert len(k.states) == len(np.unique(labels))
    assert k.rate == pytest.approx(rate_of(labels), rel=tolerance)
    return k


def test_the_filter_equals_a_sum_over_all_paths():
    """With one lag the pair of states is all the history, so nothing is approximated."""
    levels, widths = np.array([-1.0, 0.2, 1.0]), np.array([0.5, 0.7, 0.4])
    steps = np.array([[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.1, 0.8]])
    first, weights, x = np.array([0.2, 0.3, 0.5]), np.zeros((1, 11)), white(6)
    weights[0, 0], weights[0, -1] = 0.4, 0.3
    chain = Chain(
        levels[:, None],
        widths[:, None] ** 2,
        steps,
        first,
        weights,
        np.array([0.05]),
        np.zeros(1),
        0.0,
        1.0,
    )
    fit = chain.fit_to(Track(x[:, None].astype(np.float32), np.array([0, 6]), np.array([0])))
    total, counts = 0.0, np.zeros((3, 3))
    for path in map(np.array, itertools.product(range(3), repeat=6)):
        before, now = levels[path[:-1]], levels[path[1:]]
        mean = now + 0.3 * (before - now) + 0.4 * (x[:-1] - before)
        width = np.sqrt(widths[path[1:]] ** 2 + 0.05 * (before - now) ** 2)
        weight = first[path[0]] * stats.norm.pdf(x[0], levels[path[0]], widths[path[0]] / 0.84**0.5)
        weight *= np.prod(steps[path[:-1], path[1:]] * stats.norm.pdf(x[1:], mean, width))
        total += weight
        np.add.at(counts, (path[:-1], path[1:]), weight)
    assert fit.likelihood == pytest.approx(np.log(total), abs=1e-4)
    np.testing.assert_allclose(fit.counts, counts / total, atol=1e-4)


def test_probabilities_are_hmmlearns_under_white_noise():
    hmm = pytest.importorskip("hmmlearn.hmm")
    labels = cycle(20_000, [40, 20])
    x = labels + 0.5 * white(20_000)
    true = hmm.GaussianHMM(2)
    true.startprob_, true.transmat_ = [2 / 3, 1 / 3], [[0.975, 0.025], [0.05, 0.95]]
    true.means_, true.covars_ = np.array([[0.0], [1.0]]), np.full((2, 1), 0.25)
    ours = kinetics.assign_states(x, probabilities=True)
    assert np.abs(ours - true.predict_proba(x[:, None])).mean() < 0.005
    np.testing.assert_array_equal(kinetics.assign_states(x), ours.argmax(axis=1))


@pytest.mark.parametrize("artefact", ARTEFACTS)
@pytest.mark.parametrize(("n_levels", "noise"), [(2, 0.5), (5, 0.3)])
@pytest.mark.slow
def test_the_simulated_family(artefact, n_levels, noise):
    made = systems.level_signal(
        20_000, n_levels=n_levels, dwell=40, noise=noise, artefact=artefact, random_state=700
    )
    k = assert_found(made.data, made.labels, 0.1)
    np.testing.assert_allclose(np.diff(k.states[:, 0]), np.diff(made.levels), atol=0.1)


@pytest.mark.parametrize(
    ("positions", "dwells", "noise"),
    [
        ([0, 1], [200, 20], 0.5),
        ([0, 1], [10, 10], 0.15),
        ([0, 0.15, 1], [200, 200, 200], 0.01),
        ([0, 1, 2], [300, 300, 5], 0.05),
        (range(8), [200] * 8, 0.05),
        ([0, 1], [100, 50], 0.0),
    ],
)
def test_uneven_brief_rare_and_noiseless_levels(positions, dwells, noise):
    labels = cycle(30_000, dwells)
    k = assert_found(np.array(positions)[labels] + noise * white(30_000), labels, 0.08)
    np.testing.assert_allclose(k.states[:, 0], positions, atol=0.03)
    np.testing.assert_allclose(k.widths, noise, atol=0.03)


def test_a_signal_sampled_far_above_its_bandwidth():
    labels = cycle(60_000, [300, 300])
    x = signal.lfilter(*signal.bessel(4, 0.05), labels + white(60_000))
    k = assert_found(x, labels, 0.1)
    assert "filter" in k.method and k.dwell_mixture(0).dt > 5
    assert k.dwell_mixture(0).means == pytest.approx([k.mean_dwell[0]], rel=0.1)


@pytest.mark.parametrize("states", [None, [0, 1]])
def test_hum_is_no_state(states):
    labels = cycle(20_000, [300, 300])
    x = labels + 0.1 * white(20_000) + 0.5 * np.sin(2 * np.pi * np.arange(20_000) / 20)
    assert "hum" in str(assert_found(x, labels, 0.02, states=states))


def test_missing_samples_and_holes_in_an_index_are_summed_over():
    pandas = pytest.importorskip("pandas")
    labels = cycle(20_000, [100, 100])
    x = pandas.Series(labels + 0.45 * white(20_000))
    x[::10] = np.nan
    assert assert_found(x, labels).rate == kinetics.measure(x.dropna()).rate
    assert (kinetics.assign_states(x)[::10] == -1).all()
    weekdays = pandas.Series(
        labels + 0.45 * white(20_000), pandas.bdate_range("1950", periods=20_000)
    )
    k = kinetics.measure(weekdays)
    assert len(k.states) == 2 and k.rate * 86_400 * 7 / 5 == pytest.approx(rate_of(labels), rel=0.1)


@pytest.mark.parametrize("noise", ["poisson", "skewed", "spiky"])
def test_noise_that_is_not_normal_adds_no_level(noise):
    labels, rng = cycle(20_000, [100, 100]), np.random.default_rng(2)
    x = {
        "poisson": rng.poisson(2 + 6 * labels),
        "skewed": labels + 0.3 * rng.exponential(size=20_000),
        "spiky": labels + 0.15 * rng.standard_t(3, 20_000),
    }[noise]
    assert_found(x, labels, 0.1)


def test_levels_that_only_two_columns_tell_apart():
    labels, corners = cycle(20_000, [50, 80, 30]), np.array([[0, 0], [0, 1], [1, 0.5]])
    k = assert_found(corners[labels] + 0.3 * white((20_000, 2)), labels)
    np.testing.assert_allclose(k.states[np.argsort(k.states @ [2, 1])], corners, atol=0.03)


def test_bursts_are_hidden_states_of_one_level_and_show_in_the_dwells():
    labels = cycle(60_000, [600, 300]) * cycle(60_000, [4, 12], seed=5)
    k = assert_found(labels + 0.3 * white(60_000), labels)
    closed = k.dwell_mixture(0)
    assert "3 hidden states" in k.method and len(k.dwell_mixture(1).means) == 1
    np.testing.assert_allclose(
        closed.means, kinetics.measure(labels).dwell_mixture(0).means, rtol=0.1
    )


def test_a_chain_has_no_direct_rate_past_its_middle():
    made = systems.level_signal(
        30_000, n_levels=3, dwell=10, noise=0.35, artefact="clean", random_state=3
    )
    k = kinetics.measure(made.data)
    assert k.rates_interval[0, 2, 0] < 1e-3 * k.rates[0, 1] and k.rates[0, 2] < 0.02 * k.rates[0, 1]
    labels = cycle(30_000, [30, 30, 30])
    assert kinetics.measure(labels + 0.2 * white(30_000)).rates_interval[2, 0, 0] > 0.025


def test_intervals_cover_the_truth_when_brief_visits_are_missed():
    counted = [
        kinetics.measure(cycle(4000, [15, 15], i) + 0.5 * white(4000, 99 + i)) for i in range(30)
    ]
    low, high = np.array([k.rate_interval for k in counted]).T
    assert np.mean((low < 1 / 15) & (high > 1 / 15)) >= 0.9 and np.mean(high / low) < 1.6
    assert np.mean([k.n_transitions for k in counted]) < 0.9 * 4000 / 15


def test_intervals_widen_where_molecules_differ():
    covered, rng = [], np.random.default_rng(0)
    for _ in range(60):
        rates = 0.02 * rng.lognormal(-0.18, 0.6, 50)
        traces = (rng.random((50, 2000)) < rates[:, None]).cumsum(axis=1) % 2
        k = kinetics.measure(traces[..., None], [0, 1], window=1)
        covered.append(k.rate_interval[0] < 0.02 < k.rate_interval[1])
    assert np.mean(covered) >= 0.9
    pytest.importorskip("pandas")
    table = kinetics.measure(traces[..., None] + 0.2 * white((50, 2000, 1))).by_recording()
    np.testing.assert_allclose(table["rate"], (np.diff(traces) != 0).mean(axis=1), rtol=0.1)


def test_method_and_n_states_overrule_the_choice():
    labels = cycle(10_000, [50, 50, 50])
    x, well = labels + 0.1 * white(10_000), systems.double_well(10_000, random_state=0)
    assert "cores" in assert_found(x, labels, method="wells").method
    assert "cores" in kinetics.measure(x, window=2).method
    assert "hidden Markov" in kinetics.measure(well, method="levels").method
    for data, n_states in itertools.product((x, well), (1, 2, 4)):
        assert len(kinetics.find_states(data, n_states=n_states)) == n_states
    assert kinetics.assign_states(x, n_states=2).max() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 4}, "n_states"),
        ({"states": [0, 1], "n_states": 3}, "Give one"),
        ({"method": "levels", "window": 4}, "window.*no cores"),
        ({"method": "levels"}, "at least 100 steps"),
        ({"method": "hmm"}, "method must be"),
    ],
)
def test_settings_that_conflict_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kinetics.measure([0, 1, 0, 1], **options)


def slow(memory, shape, seed):
    return signal.lfilter([1], [1, -memory], white(shape, seed), axis=0)


NO_STATES = {
    "random walk": lambda: white(20_000).cumsum(),
    "wander": lambda: slow(0.999, 30_000, 6),
    "wander in two columns": lambda: slow(0.998, (30_000, 2), 1),
    "flat noise": lambda: np.random.default_rng(0).random(2000),
    "skewed noise": lambda: np.random.default_rng(0).exponential(size=10_000),
    "skewed and slow": lambda: np.exp(0.3 * slow(0.9, 10_000, 2)),
    "sine": lambda: np.sin(np.arange(20_000) / 50) + 0.3 * white(20_000),
}


@pytest.mark.parametrize("name", NO_STATES)
def test_no_state_is_invented(name):
    with pytest.warns(FitWarning) as caught:
        k = kinetics.measure(NO_STATES[name]())
    assert len(k.states) == 1 and k.rate_interval == (0, np.inf) and "Rate" not in str(k)
    said = " ".join(str(warning.message) for warning in caught)
    assert "random walk" in said and ("oscillation" in said) == (name == "sine")


def test_a_drifting_baseline_is_followed_and_reported():
    labels = cycle(30_000, [300, 300])
    with pytest.warns(FitWarning, match="drifting"):
        assert_found(labels + 0.1 * white(30_000) + np.linspace(0, 1, 30_000), labels, 0.02)


def recorded(name):
    return np.load(Path(os.environ["RCTORCH_DATA"], "series", name))


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["bursts", "three", "five", "hum", "drift"])
@pytest.mark.slow
def test_labelled_ion_channels(name):
    x, truth = recorded("channels.npz")[name], recorded("channels.npz")[f"{name}_open"]
    prepared = kinetics.prepare(x)
    assert prepared.kinetics.rate == pytest.approx(rate_of(truth), rel=0.05)
    levels = np.array([x[truth == level].mean() for level in np.unique(truth)])
    assert len(prepared.states) == len(levels)
    thresholded = np.mean(np.abs(x[:, None] - levels).argmin(axis=1) == truth)
    assert np.mean(prepared.labeller.labels(prepared.encoded) == truth) > max(0.95, thresholded)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("file", "name", "dt", "state"),
    [
        ("riboswitch", "a", 1e-4, 665.5),
        ("riboswitch", "b", 1e-4, 702.5),
        ("rnase_h", "x", 1e-3, -8.6),
    ],
)
@pytest.mark.slow
def test_tweezers_rates_survive_averaging(file, name, dt, state):
    x = recorded(f"{file}.npz")[name]
    raw, pairs = kinetics.measure(x, dt=dt), kinetics.measure(x.reshape(-1, 2).mean(1), dt=2 * dt)
    assert 0.5 < pairs.rate / raw.rate < 2 and raw.rate < 150
    assert len(raw.states) >= 3 and np.abs(raw.states - state).min() < 0.3


@pytest.mark.real_data
@pytest.mark.parametrize("temperature", [0, 26, 33])
def test_the_basins_of_alanine(temperature):
    phi, psi = kinetics.find_states(recorded("alanine.npz")["angles"][temperature], periodic=360).T
    assert ((phi < 0) & (np.abs(psi + 50) < 30)).any() and ((phi < 0) & (psi > 120)).any()


def test_slow_jumps_under_noise_far_larger_than_they_are():
    labels = cycle(300_000, [2000, 2000])
    assert "averages" in assert_found(labels + 2.5 * white(300_000), labels, 0.2).method


def test_one_short_trace_and_one_with_every_other_sample_missing():
    labels = cycle(300, [12, 12])
    assert_found(labels + 0.15 * white(300), labels)
    labels = cycle(10_000, [100, 100])
    assert_found(np.where(np.arange(10_000) % 2, np.nan, labels + 0.3 * white(10_000)), labels, 0.1)


def test_cores_that_count_noise_say_so():
    x = cycle(20_000, [1000, 1000]) + 0.3 * white(20_000)
    with pytest.warns(FitWarning, match="very brief visits"):
        kinetics.measure(x, [0, 1], window=1)


def test_a_level_between_two_given_states_is_on_the_way():
    made = systems.level_signal(
        30_000, n_levels=3, dwell=30, noise=0.25, artefact="clean", random_state=4
    )
    ends = made.labels[made.labels != 1]
    k = kinetics.measure(made.labels + 0.25 * white(30_000), states=[0, 2])
    assert k.expected_counts.sum() == pytest.approx(np.count_nonzero(np.diff(ends)), rel=0.04)


def test_the_search_for_a_baseline_at_the_start_adds_no_level():
    made = systems.level_signal(30_000, artefact="drift", random_state=3014)
    assert_found(made.data, made.labels)


def test_a_slow_sine_is_named_and_ripples_in_flat_noise_are_no_wells():
    rng = np.random.default_rng(7008)
    sine = np.sin(np.arange(20_000) / rng.uniform(5, 500)) + 0.3 * rng.standard_normal(20_000)
    with pytest.warns(FitWarning, match="oscillation"):
        assert len(kinetics.measure(sine).states) == 2
    for seed in (7010, 7015):
        assert len(kinetics.find_states(np.random.default_rng(seed).random(20_000))) == 1


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "n_levels"), [("bursts", 2), ("three", 4)])
def test_the_readmes_three_lines_on_labelled_channels(name, n_levels):
    channels = recorded("channels.npz")
    k = NoiseTransitionRC(dt=1e-4, random_state=0).fit(channels[name]).kinetics()
    assert len(k.states) == n_levels
    assert k.rate == pytest.approx(1e4 * rate_of(channels[f"{name}_open"]), rel=0.05)


def test_a_few_photons_a_sample_are_levels_and_no_rounding():
    labels = cycle(20_000, [200, 200])
    assert (
        "hidden Markov"
        in assert_found(np.random.default_rng(0).poisson(1 + 4 * labels), labels).method
    )
