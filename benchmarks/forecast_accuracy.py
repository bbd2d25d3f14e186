"""Forecasts of single transitions under coloured noise, from the past only.

    python -m benchmarks.forecast_accuracy [--seed N] [case ...]

Each model is fitted on the start of a fresh path, and forecasts from origins in the rest. A
transition is the first change of sign. It is announced if most of the ensemble changes sign within
the window, at the median of the members' times. Quiet origins have no change within the window.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks._report import print_header, print_row
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import FitWarning

N_PATHS, ORIGINS_PER_PATH, N_MEMBERS = 4, 10, 50
N_TRAINING, N_LATER = 8000, 22_000
DT = 0.01
LONG = (100, 280, 300)  # the shortest and longest lead, and the window, in steps


class Case(NamedTuple):
    system: systems.System
    leads: tuple = (LONG,)
    observation_noise: float = 0.0


def _sine_well(rates, state, t, psi, epsilon):
    """The Lorenz-63 well with a drift that no cubic fits."""
    u, x, y, z = state[0], state[1], state[2], state[3]
    rates[0] = 0.38 * np.sin(np.pi * u) - 0.04 * u**7 + psi / epsilon * y
    rates[1] = 10 * (y - x) / epsilon**2
    rates[2] = (28 * x - x * z - y) / epsilon**2
    rates[3] = (x * y - 8 / 3 * z) / epsilon**2


sine_well = systems.ForcedSystem(
    **vars(systems.lorenz63_well)
    | {"equation": _sine_well, "parameters": {"psi": 0.08, "epsilon": 0.5}}
)
SHORT = ((10, 25, 30), (25, 50, 60), (50, 100, 120))
CASES = {
    "Lorenz-63": Case(systems.lorenz63_well),
    "Lorenz-63, sine drift": Case(sine_well),
    "Lorenz-63, noise 1e-5": Case(systems.lorenz63_well, observation_noise=1e-5),
    "Lorenz-63, noise 1e-3": Case(systems.lorenz63_well, (SHORT[2], (100, 180, 200), LONG), 1e-3),
    "mixed-frequency": Case(systems.mixed_frequency_well),
    "Lorenz-96": Case(systems.lorenz96_well, SHORT),
    "Lorenz-96, slow site": Case(systems.slow_lorenz96_well, SHORT),
}


def first_crossing(paths, start):
    """Steps until each path ``(..., T)`` first differs in sign from ``start``; else infinity."""
    crossed = paths * start < 0
    return np.where(crossed.any(axis=-1), crossed.argmax(axis=-1) + 1, np.inf)


def choose_origins(path, lead, rng):
    """Origins before a transition, each before another if there are enough, and quiet ones."""
    shortest, longest, window = lead
    steps = np.arange(N_TRAINING, len(path) - window)
    crossings = np.append(np.flatnonzero(path[1:] * path[:-1] < 0) + 1, 2 * len(path))
    following = crossings[np.searchsorted(crossings, steps, side="right")]
    ahead = following - steps
    inside = (ahead >= shortest) & (ahead <= longest)
    events = np.resize(rng.permutation(np.unique(following[inside])), ORIGINS_PER_PATH)
    before = [rng.choice(steps[inside & (following == event)]) for event in events]
    return before, rng.choice(steps[ahead > window], ORIGINS_PER_PATH, replace=False)


def announced(model, observed, origin, window):
    paths = model.forecast(observed[: origin + 1], window, N_MEMBERS, random_state=int(origin))
    return np.median(first_crossing(paths[..., 0], observed[origin]))


def judge(models, paths, observed, lead, seed):
    """Transitions caught, false alarms, and the median time error of those caught."""
    errors, alarms = [], 0
    for index, (model, path, seen) in enumerate(zip(models, paths, observed, strict=True)):
        before, quiet = choose_origins(path, lead, np.random.default_rng([seed, index]))
        for origin in before:
            true = first_crossing(path[origin + 1 :], path[origin])
            errors.append(DT * abs(announced(model, seen, origin, lead[2]) - true))
        alarms += sum(np.isfinite(announced(model, seen, origin, lead[2])) for origin in quiet)
    caught = [error for error in errors if np.isfinite(error)]
    n = len(errors)
    return f"{len(caught)}/{n}", f"{alarms}/{n}", float(np.median(caught)) if caught else "-"


def fit(series, seed, noise="reservoir"):
    return NoiseTransitionRC(noise=noise, dt=DT, random_state=seed).fit(series[:N_TRAINING])


def report_case(name, seed):
    case = CASES[name]
    paths = case.system(N_TRAINING + N_LATER, N_PATHS, random_state=seed)[..., 0]
    rng = np.random.default_rng(seed)
    observed = paths + case.observation_noise * rng.standard_normal(paths.shape)
    models, plain = (
        [fit(series, seed + index, noise) for index, series in enumerate(observed)]
        for noise in ("reservoir", "conditional")
    )
    horizon = float(np.median([model.forecast_horizon_ for model in models]))
    for lead in case.leads:
        ours, theirs = (judge(each, paths, observed, lead, seed) for each in (models, plain))
        leads = f"{lead[0] * DT:g} to {lead[1] * DT:g}"
        print_row(name, leads, horizon, *ours, *theirs)


def report_random_forcing(seed):
    print_header("Random forcing", "Horizon in steps, each of five recordings")
    for name in ("double well", "Lévy noise", "measurement noise", "Ornstein-Uhlenbeck forcing"):
        paths = systems.CATALOGUE[name](N_TRAINING, 5, random_state=seed)
        print_row(name, ", ".join(f"{fit(path, seed).forecast_horizon_ / DT:g}" for path in paths))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {[*CASES, 'random']}")
    parser.add_argument("--seed", type=int, default=2024)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    chosen = arguments.cases or [*CASES, "random"]
    scores = ("Caught", "False alarms", "Time error")
    print_header("Forcing", "Lead", "Horizon", *scores, *(f"{s}, default noise" for s in scores))
    for name in chosen:
        if name != "random":
            report_case(name, arguments.seed)
    if "random" in chosen:
        report_random_forcing(arguments.seed)


if __name__ == "__main__":
    main()
