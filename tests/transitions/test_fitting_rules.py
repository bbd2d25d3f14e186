"""Each special rule in fitting, on data that needs it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.signal import bessel, lfilter

from benchmarks._transition_cases import noisy_telegraph
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.kinetics import Cores
from rctorch.series import Series
from rctorch.transitions import Learner, Reference, TransitionSettings, on_grid
from rctorch.transitions._calibration import _calibrate

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.kinetics.FitWarning")
CORES = Cores(np.array([[-1.0], [1.0]]))


def as_series(x):
    x = np.atleast_2d(x)
    return on_grid(Series.from_paths(x[..., None] / x.std()))


def learned(x, **settings):
    series = as_series(x)
    learner = Learner(series, CORES, CORES.count(series), [], 0, torch.device("cpu"))
    return learner.learn(TransitionSettings(**settings), self_check=False).model


def test_linear_memory_finds_an_echo():
    kicks = np.random.default_rng(0).standard_normal(12_000)
    x = lfilter([1], [1, -0.3, 0, 0, 0, 0, 0.6], kicks)
    model, fresh = learned(x[:6000]), x[6000:, None] / x[:6000].std()
    errors = fresh[1:] - model.predict(Series.from_paths(fresh[None]))[:-1]
    assert errors.std() * x[:6000].std() == pytest.approx(1, abs=0.03)


def test_with_memory_the_noise_may_depend_on_the_speed():
    def step(u, normals, dt):
        u[1] += -0.1 * u[1] - 0.02 * u[0] + (0.1 + 0.3 * min(abs(u[1]), 0.8)) * normals[0]
        u[0] += u[1]

    def loudness_by_speed(paths):
        speed = np.diff(paths)
        kicks = speed[:, 1:] - 0.9 * speed[:, :-1] + 0.02 * paths[:, 1:-1]
        return np.corrcoef(abs(speed[:, :-1]).ravel(), abs(kicks).ravel())[0, 1]

    system = systems.StochasticSystem(
        equation=step, dt=1, start=(0.0,), parameters={}, find_states=list, n_hidden=1
    )
    x = system(15_000, random_state=0)[..., 0]
    generated = learned(x).simulate(8, 5000, 0)[..., 0]
    assert loudness_by_speed(generated) == pytest.approx(loudness_by_speed(x), rel=0.25)


def test_memory_that_wins_by_chance_is_dropped():
    wells = systems.double_well(3000, 100, random_state=0)[..., 0]
    assert np.mean([learned(x, n_units=40).has_memory for x in wells]) <= 0.1


def test_units_forget_their_start_within_a_short_recording():
    pieces = systems.inertial_well(6000, random_state=0).reshape(30, 200)
    reservoir = learned(pieces, memory=1.0).loop.reservoir
    inputs = torch.tensor(pieces[0, :100, None], dtype=torch.float32)
    ends = [reservoir(inputs, torch.full((200,), start))[-1] for start in (-1.0, 1.0)]
    torch.testing.assert_close(*ends, atol=1e-3, rtol=0)


def test_a_reservoir_in_a_state_it_never_saw_takes_no_wild_step():
    x = systems.inertial_well(6000, random_state=0)[0, :, 0]
    model = learned(x, ridge=1e-9)
    value, state = model.stationary_starts(50, 0)
    (paths,) = model.blocks((-value, state), 1, noisy=False)
    assert (paths[:, 0] + value).abs().max() < 2 * np.abs(np.diff(x)).max() / x.std()


def square_wave(rate, n_steps):
    wave = np.where(np.arange(n_steps) * rate % 2 < 1, -1.0, 1.0)
    return Series.from_paths(wave[None, :, None])


@pytest.mark.parametrize(
    ("has_memory", "before", "after"),
    [
        (False, 1.7, (1.6, 1.8)),
        (True, 0.9, (0.8, 1.0)),
        (True, 1.15, (0.2, 0.6)),
        (True, 5, (-0.3, 0.3)),
    ],
)
def test_calibration_trusts_a_model_less_the_further_it_is_from_the_count(
    has_memory, before, after
):
    """In standard errors of the log of 100 transitions. A model here is just its rate."""
    reference = Reference(square_wave(0.01, 10_050), CORES)
    reference.simulate = lambda model, seed: square_wave(model.rate, 10**6)
    model = SimpleNamespace(rate=0.01 * np.exp(before / 10), has_memory=has_memory)

    def adjusted(knob):
        return SimpleNamespace(rate=model.rate * np.exp(knob))

    found, _ = _calibrate(model, adjusted, None, 2.0, reference, 0)
    assert after[0] < 10 * np.log(found.rate / 0.01) < after[1]


def test_the_start_of_a_stretch_is_not_taken_for_noise():
    """There the reservoir cannot know the speed yet."""
    x = systems.inertial_well(12_000, random_state=0)[0, :, 0]
    cut, whole = (learned(y).loop.noise.residuals.std().item() for y in (x.reshape(-1, 150), x))
    assert cut == pytest.approx(whole, rel=0.1)


def test_many_columns_drive_the_units_no_harder_than_two():
    """Saturated units are steps, from which no smooth force can be built."""

    def saturated(n_columns):
        x = systems.double_well(1000, n_columns, random_state=0)[..., 0].T
        series = on_grid(Series.from_paths(x[None] / x.std()))
        cores = Cores(np.ones((1, n_columns)))
        learner = Learner(series, cores, cores.count(series), [], 0, torch.device("cpu"))
        reservoir = learner.learn(TransitionSettings(leak_rate=1.0), False).model.loop.reservoir
        return (reservoir(torch.tensor(series.values).float()).abs() > 0.99).float().mean()

    assert saturated(40) < 1.3 * saturated(2)


@pytest.mark.parametrize(("cutoff", "method"), [(0.2, "auto"), (0.05, "auto"), (0.05, "levels")])
def test_a_well_behind_a_filter_gets_paths_that_are_as_smooth(cutoff, method):
    x = lfilter(*bessel(4, cutoff), systems.double_well(20_200, random_state=50)[0, :, 0])[200:]
    model = NoiseTransitionRC(method=method, random_state=0).fit(x)
    assert model.data_kinetics_.is_hidden == (method == "levels")
    assert np.diff(model.sample(5000, 8), axis=1).std() == pytest.approx(np.diff(x).std(), rel=0.08)


def test_rare_jumps_get_small_leaves_if_the_reservoir_must_make_them():
    model = NoiseTransitionRC(method="wells", random_state=50).fit(noisy_telegraph(20_000, 1, 50))
    assert not model.check_.misses
