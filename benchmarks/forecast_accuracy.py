"""Forecasts of single transitions under coloured noise, from the past only.

    python -m benchmarks.forecast_accuracy [--seed N] [case ...]

Each model is fitted on the start of a fresh path, and forecasts from origins in the rest. A
transition is the first change of sign. It is announced if more than a given share of the ensemble
changes sign within the window, at the median of those members' times. Quiet origins have no change
within the window.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks._report import print_header, print_row
from rctorch import datasets, kinetics, systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.forcing import PublishedMethod
from rctorch.transitions import FitWarning

N_PATHS, ORIGINS_PER_PATH, N_MEMBERS = 4, 10, 50
N_TRAINING, N_LATER = 8000, 22_000
DT, SEED = 0.01, 2027


class Lead(NamedTuple):
    """The steps from an origin to its transition, and the forecast's length."""

    shortest: int = 100
    longest: int = 280
    window: int = 300
    share: float = 0.5  # of the members, above which a transition is announced


class Case(NamedTuple):
    system: systems.System
    leads: tuple = (Lead(),)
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
SHORT = (Lead(10, 25, 30), Lead(10, 25, 30, 0.1), Lead())
CASES = {
    "Lorenz-63": Case(systems.lorenz63_well),
    "Lorenz-63, sine drift": Case(sine_well),
    "Lorenz-63, noise 1e-5": Case(systems.lorenz63_well, observation_noise=1e-5),
    "Lorenz-63, noise 1e-3": Case(systems.lorenz63_well, (Lead(50, 150, 170), Lead()), 1e-3),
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
    shortest, longest, window, _ = lead
    steps = np.arange(N_TRAINING, len(path) - window)
    crossings = np.append(np.flatnonzero(path[1:] * path[:-1] < 0) + 1, 2 * len(path))
    following = crossings[np.searchsorted(crossings, steps, side="right")]
    ahead = following - steps
    inside = (ahead >= shortest) & (ahead <= longest)
    events = np.resize(rng.permutation(np.unique(following[inside])), ORIGINS_PER_PATH)
    before = [rng.choice(steps[inside & (following == event)]) for event in events]
    return before, rng.choice(steps[ahead > window], ORIGINS_PER_PATH, replace=False)


def announced(paths, start, share=0.5):
    """The steps until the transition that an ensemble ``(n, T, 1)`` announces; else infinity."""
    times = first_crossing(paths[..., 0], start)
    crossing = np.isfinite(times)
    return np.median(times[crossing]) if crossing.mean() > share else np.inf


def announced_at(origin, model, observed, lead):
    paths = model.forecast(observed[: origin + 1], lead.window, N_MEMBERS, random_state=int(origin))
    return announced(paths, observed[origin], lead.share)


def judge(models, paths, observed, lead, seed):
    """Transitions caught, false alarms, and the median time error of those caught."""
    errors, alarms = [], 0
    for index, (model, path, seen) in enumerate(zip(models, paths, observed, strict=True)):
        before, quiet = choose_origins(path, lead, np.random.default_rng([seed, index]))
        for origin in before:
            true = first_crossing(path[origin + 1 :], path[origin])
            errors.append(DT * abs(announced_at(origin, model, seen, lead) - true))
        alarms += sum(np.isfinite(announced_at(origin, model, seen, lead)) for origin in quiet)
    caught = [error for error in errors if np.isfinite(error)]
    n = len(errors)
    return f"{len(caught)}/{n}", f"{alarms}/{n}", float(np.median(caught)) if caught else "-"


def fit(series, seed, noise="reservoir"):
    return NoiseTransitionRC(noise=noise, dt=DT, random_state=seed).fit(series[:N_TRAINING])


def simulate(case, seed):
    """The true paths, and the same as they are observed."""
    paths = case.system(N_TRAINING + N_LATER, N_PATHS, random_state=seed)[..., 0]
    rng = np.random.default_rng(seed)
    return paths, paths + case.observation_noise * rng.standard_normal(paths.shape)


def report_case(name, seed):
    case = CASES[name]
    paths, observed = simulate(case, seed)
    models, plain = (
        [fit(series, seed + index, noise) for index, series in enumerate(observed)]
        for noise in ("reservoir", "conditional")
    )
    horizon = float(np.median([model.forecast_horizon_ for model in models]))
    for lead in case.leads:
        ours, theirs = (judge(each, paths, observed, lead, seed) for each in (models, plain))
        leads = f"{lead.shortest * DT:g} to {lead.longest * DT:g}"
        print_row(name, horizon, leads, lead.share, *ours, *theirs)


def report_random_forcing(seed):
    print_header("Random forcing", "Horizon in steps, each of five recordings")
    for name in ("double well", "Lévy noise", "measurement noise", "Ornstein-Uhlenbeck forcing"):
        paths = systems.CATALOGUE[name](N_TRAINING, 5, random_state=seed)
        print_row(name, ", ".join(f"{fit(path, seed).forecast_horizon_ / DT:g}" for path in paths))


def report_long_run_rates(seed):
    """The mean error of the rate in ``sample``, against 100 long paths of the true system."""

    def rate(paths):
        return kinetics.measure(paths, states=[-1, 1], window=1).rate

    print_header("Error of the long-run rate, %", 'noise="reservoir"', "Default noise", "Counting")
    for name in ("Lorenz-63", "mixed-frequency"):
        paths, rates = CASES[name].system(20_000, 100 + N_PATHS, random_state=seed), []
        for index, path in enumerate(paths[:N_PATHS]):
            models = (fit(path, seed + index, noise) for noise in ("reservoir", "conditional"))
            rates.append([*(rate(m.sample(20_000, 100)) for m in models), rate(path[:N_TRAINING])])
        errors = np.abs(np.array(rates) / rate(paths[N_PATHS:]) - 1)
        print_row(name, *(100 * errors.mean(axis=0)).tolist())


def report_the_papers_transition(seed):
    """The paper's Figure 3: its own path, from step 2,200, with ten seeds of each method."""
    path = datasets.fetch_lorenz63_forced().data
    past, seeds = path[:2200], range(seed, seed + 10)
    true = first_crossing(path[2200:], past[-1])
    forecasts = {
        'noise="reservoir", the past only': lambda s: fit(past, s).forecast(past, 300, N_MEMBERS),
        "published, the past only": lambda s: published(past, past, s),
        "published, slow model on 8,000 steps": lambda s: published(path[:N_TRAINING], past, s),
    }
    print_header("The paper's transition", "Caught", "Time error", "Largest", "Members crossing, %")
    for name, forecast in forecasts.items():
        ensembles = np.array([forecast(s) for s in seeds])
        errors = DT * np.abs([announced(paths, past[-1]) - true for paths in ensembles])
        caught = errors[np.isfinite(errors)]
        summary = (float(np.median(caught)), float(caught.max())) if len(caught) else ("-", "-")
        crossing = 100 * float(np.isfinite(first_crossing(ensembles[..., 0], past[-1])).mean())
        print_row(name, f"{len(caught)}/{len(errors)}", *summary, crossing)


def published(training, past, seed):
    """Ten members are enough, because they differ only in their input weights."""
    return PublishedMethod(training, "Lorenz-63", seed).forecast(past, 300, 10, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    others = {
        "random": report_random_forcing,
        "rates": report_long_run_rates,
        "paper": report_the_papers_transition,
    }
    parser.add_argument("cases", nargs="*", help=f"any of {[*CASES, *others]}")
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    chosen = arguments.cases or [*CASES, *others]
    if forced := [name for name in chosen if name not in others]:
        scores = ("Caught", "False alarms", "Time error")
        plain = (f"{score}, default noise" for score in scores)
        print_header("Forcing", "Horizon", "Lead", "Share", *scores, *plain)
    for name in forced:
        report_case(name, arguments.seed)
    for name, report in others.items():
        if name in chosen:
            report(arguments.seed)


if __name__ == "__main__":
    main()
