"""How much better any forecast could be, in the two cases where long leads fail.

    python -m benchmarks.forecast_limits [--seed N]

Under measurement noise, the rival is an ensemble Kalman filter that is given the true equations. On
Lorenz-96 forcing, it is a neural network that is given 25 times the data.
"""

import argparse
import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from benchmarks._report import print_header, print_row
from benchmarks.forecast_accuracy import (
    CASES,
    DT,
    N_MEMBERS,
    N_TRAINING,
    SEED,
    announced,
    choose_origins,
    fit,
    simulate,
)
from rctorch import systems
from rctorch.transitions import FitWarning

N_ASSIMILATED, N_LAGS = 500, 40
LEADS = np.array([1, 5, 10, 30, 60])


def true_step(states, system):
    """One row of the simulator: two steps of the 3/8 rule, on ``(4, n_origins, n_members)``."""

    def field(at):
        rates = np.empty_like(at)
        system.equation(rates, at, 0.0, *system.parameters.values())
        return rates * system.dt / 2

    for _ in range(2):
        a = field(states)
        b = field(states + a / 3)
        c = field(states + b - a / 3)
        states = states + (a + 3 * b + 3 * c + field(states + a - b + c)) / 8
    return states


def kalman_forecasts(histories, case, n_steps, rng):
    """``(n_origins, n_members, n_steps, 1)``, from a square-root filter over each history."""
    variance, shape = case.observation_noise**2, (len(histories), N_MEMBERS)
    states = np.stack([rng.normal(mean, 8, shape) for mean in (0, 0, 0, 25)])
    states[0] = rng.normal(histories[:, :1], case.observation_noise, shape)
    for step, observed in enumerate(histories.T[1:]):
        states = true_step(states, case.system)
        mean = states.mean(2, keepdims=True)
        offsets = (states - mean) * (1.1 if step < 150 else 1.005)  # wide until it locks on
        covariance = (offsets * offsets[0]).mean(2, keepdims=True)
        total = covariance[0] + variance
        misses = observed[:, None] - mean[0] - offsets[0] / (1 + np.sqrt(variance / total))
        states = mean + offsets + covariance / total * misses
    paths = [(states := true_step(states, case.system))[0] for _ in range(n_steps)]
    return np.stack(paths, axis=-1)[..., None]


def under_measurement_noise(seed):
    case = CASES["Lorenz-63, noise 1e-3"]
    paths, observed = simulate(case, seed)
    print_header("Kalman filter with the true equations: lead", "Caught", "False alarms")
    for lead in case.leads:
        counts = []
        for index, (path, seen) in enumerate(zip(paths, observed, strict=True)):
            origins = np.array(choose_origins(path, lead, np.random.default_rng([seed, index])))
            histories = seen[origins.reshape(-1, 1) + np.arange(-N_ASSIMILATED, 1)]
            ensembles = kalman_forecasts(histories, case, lead.window, np.random.default_rng(seed))
            times = [announced(*pair) for pair in zip(ensembles, histories[:, -1], strict=True)]
            counts.append(np.isfinite(times).reshape(origins.shape))
        caught, alarms = (f"{row.sum()}/{len(row)}" for row in np.hstack(counts))
        print_row(f"{lead.shortest * DT:g} to {lead.longest * DT:g}", caught, alarms)


def lagged(path):
    """Powers of the present value and the past changes; and the change to come, at each lead."""
    windows = sliding_window_view(path, N_LAGS + 1 + LEADS[-1])
    now = windows[:, N_LAGS, None]
    features = np.hstack([now, now**2, now**3, 30 * np.diff(windows[:, : N_LAGS + 1])])
    return features, windows[:, N_LAGS + LEADS] - now


def on_lorenz96(seed):
    path, *others = systems.lorenz96_well(25_000, 9, random_state=seed)[..., 0]
    X, y = map(np.concatenate, zip(*map(lagged, others), strict=True))
    linear = Ridge(1e-8).fit(X, y)
    scale = (y - linear.predict(X)).std(axis=0)
    network = MLPRegressor(hidden_layer_sizes=(128, 128), max_iter=8, random_state=seed)
    network.fit(X, (y - linear.predict(X)) / scale)
    origins, model = np.arange(N_TRAINING, len(path) - LEADS[-1], 40), fit(path, seed)
    features, changes = (part[origins - N_LAGS] for part in lagged(path))
    means = [model.forecast(path[: t + 1], LEADS[-1], 200).mean(0)[LEADS - 1, 0] for t in origins]
    guesses = {
        "no change": 0.0,
        'noise="reservoir", 8,000 steps': np.array(means) - path[origins, None],
        "neural network, 200,000 steps": linear.predict(features)
        + scale * network.predict(features),
    }
    print_header("Lorenz-96: RMS error at lead", *(f"{lead * DT:g}" for lead in LEADS))
    for name, guess in guesses.items():
        print_row(name, *np.sqrt(np.mean((guess - changes) ** 2, axis=0)).tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=SEED)
    seed = parser.parse_args().seed
    for category in (FitWarning, ConvergenceWarning):
        warnings.simplefilter("ignore", category)
    under_measurement_noise(seed)
    on_lorenz96(seed)


if __name__ == "__main__":
    main()
