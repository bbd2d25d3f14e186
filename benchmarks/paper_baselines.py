"""Two methods that the transitions paper also tried: FORCE learning, and a filter before a fit.

python -m benchmarks.paper_baselines

Each gets the best of its settings for each case, judged against the truth, which favours it.
"""

import warnings
from functools import partial

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.linalg.blas import dsymv, dsyr
from scipy.signal import savgol_filter

from benchmarks._report import print_header, print_row
from benchmarks._transition_baselines import polynomial_langevin
from benchmarks._transition_cases import all_cases
from rctorch.estimators import NoiseTransitionRC

CASES = ("double well", "inertial", "measurement noise", "talin 25,000")
SEEDS, SHAPE = range(1000, 1005), (32, 8000)
N_UNITS, GAIN, WASHOUT = 200, 1.5, 100


def filtered_langevin(x, seed, window):
    """The polynomial fit to a Savitzky-Golay smoothing, with what was smoothed away added back.

    It takes steps of half a window, since closer samples of the smoothed series are not Markov.
    """
    smooth, stride = savgol_filter(x, window, 2, axis=0), window // 2
    knots = np.arange(0, SHAPE[1] + stride, stride)
    coarse = polynomial_langevin(smooth[::stride], (SHAPE[0], len(knots)), seed)
    paths = make_interp_spline(knots, coarse, k=1, axis=1)(np.arange(SHAPE[1]))
    return paths + np.random.default_rng(seed).choice(x - smooth, SHAPE)


def force(x, seed, leak_rate):
    """A chaotic network whose fed-back output is trained online by recursive least squares.

    The output's error is taken for noise and fed back with it, in training and in generation.
    """
    rng, z = np.random.default_rng(seed), ((x - x.mean()) / x.std()).ravel()
    graph = rng.normal(0, GAIN / N_UNITS**0.5, (N_UNITS, N_UNITS)).astype(np.float32)
    feedback, bias = rng.uniform(-1, 1, (2, N_UNITS)).astype(np.float32)

    def step(state, value):
        drive = np.tanh(state) @ graph + np.float32(value)[..., None] * feedback + bias
        return state + leak_rate * (drive - state)

    states, state = np.empty((len(z) - 1, N_UNITS), np.float32), np.zeros(N_UNITS, np.float32)
    weights, inverse = np.zeros(N_UNITS), np.eye(N_UNITS, order="F")
    for t in range(len(states)):
        states[t] = state = step(state, z[t])
        rates = np.tanh(state, dtype=np.float64)
        gain = dsymv(1.0, inverse, rates)
        share = 1 / (1 + rates @ gain)
        weights += share * (z[t + 1] - rates @ weights) * gain
        inverse = dsyr(-share, gain, a=inverse, overwrite_a=True)
    errors = (z[1:] - np.tanh(states) @ weights)[WASHOUT:]
    paths, state = rng.choice(errors, SHAPE), rng.choice(states[WASHOUT:], SHAPE[0])
    for values in paths.T:
        values[:] = (values + np.tanh(state) @ weights).clip(z.min(), z.max())
        state = step(state, values)
    return x.mean() + x.std() * paths[..., None]


def default(x, seed):
    return NoiseTransitionRC(random_state=seed).fit(x).sample(*SHAPE[::-1])


METHODS = {
    "Default": [default],
    "Filter, then polynomial": [partial(filtered_langevin, window=w) for w in (5, 11, 41, 161)],
    "FORCE": [partial(force, leak_rate=rate) for rate in (0.1, 0.5)],
}


def mean_errors(case, method):
    errors = [case.errors(method(case.training(seed), seed))[:2] for seed in SEEDS]
    return tuple(np.mean(errors, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("Error of the rate / dwell times, %", *METHODS)
    for case in all_cases():
        if case.name in CASES:
            best = [min(mean_errors(case, form) for form in forms) for forms in METHODS.values()]
            print_row(case.name, *(f"{rate:.0f} / {dwell:.0f}" for rate, dwell in best))
