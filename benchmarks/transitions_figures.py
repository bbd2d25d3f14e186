"""Figures 2, 4 and 5 of Lin et al. (2024), by the published method and by the default.

python -m benchmarks.transitions_figures     prints the numbers, and draws into figures/
"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot

from benchmarks._report import print_header, print_row
from benchmarks._transition_cases import TALIN_CORES
from rctorch import datasets, kinetics, plots, systems
from rctorch.estimators import NoiseTransitionRC

FOLDER, SEED = Path("figures"), 1000
HYSTERESIS = {"states": [-1, 1], "reach": 0, "window": 1}


def compared(title, example, x, test, **rule):
    """The published model, its paths, and the kinetics of test data and of both models."""
    paper = NoiseTransitionRC.from_paper(example, random_state=SEED).fit(x)
    default = NoiseTransitionRC(dt=paper.dt, random_state=SEED).fit(x)
    paths = {"test": test}
    for name, model in (("paper", paper), ("default", default)):
        generated = model.sample(test.shape[1], max(len(test), 20))
        paths[name] = generated[np.abs(generated).max(axis=(1, 2)) < 100 * np.abs(x).max()]
    counted = {name: kinetics.measure(some, dt=paper.dt, **rule) for name, some in paths.items()}
    for name, found in counted.items():
        n_paths = len(paths[name])
        print_row(title, name, n_paths, found.n_transitions / n_paths, *found.mean_dwell.tolist())
    return paper, paths["paper"], counted


def draw_model(axes, model, x, paths, n_shown):
    states, dt = model.stable_states_, model.dt_
    plots.trace(x[:n_shown], states, dt, ax=axes["b"]).set_title("training data")
    plots.relaxation(model, ax=axes["c"]).set_title("slow model")
    plots.separated_noise(model, x, ax=axes["n"]).set_title("separated noise")
    plots.trace(paths[0, :n_shown], states, dt, ax=axes["d"]).set_title("prediction")


def simulated_figure(number, example, n_steps, n_shown, **rule):
    runs = systems.CATALOGUE[example](2 * n_steps, 100, random_state=SEED)
    x, test = runs[0, :n_steps], runs[:, n_steps:]
    model, paths, counted = compared(f"Fig. {number}", example, x, test, **rule)
    figure, axes = pyplot.subplot_mosaic("bbcn;ddef", figsize=(13, 5.5), layout="constrained")
    draw_model(axes, model, x, paths, n_shown)
    plots.count_histogram(counted, n_steps * model.dt_, ax=axes["e"])
    plots.dwell_histogram(counted, ax=axes["f"])
    figure.savefig(FOLDER / f"transitions-figure-{number}.png", dpi=80)


def talin_figure():
    talin = datasets.fetch_talin().data[:, None]
    figure, axes = pyplot.subplot_mosaic("bbc;ddn;012;345", figsize=(12, 10), layout="constrained")
    for column, size in enumerate((25_000, 7_500, 6_000)):
        x, test = talin[:size], talin[None, 25_000:125_000]
        model, paths, counted = compared(f"Fig. 5, {size:,}", "talin", x, test, **TALIN_CORES)
        if not column:
            draw_model(axes, model, x, paths, size)
        for state, direction in enumerate(("upward", "downward")):
            ax = plots.dwell_histogram(counted, state, ax=axes[str(3 * state + column)])
            ax.set_title(f"{direction}, {size:,} training samples")
    figure.savefig(FOLDER / "transitions-figure-5.png", dpi=80)


def tilted_pair():
    runs = systems.CATALOGUE["tilted well"](20_000, 100, random_state=SEED)
    for example in ("tilted well, up", "tilted well, down"):
        compared(example, example, runs[0, :10_000], runs[:, 10_000:], **HYSTERESIS)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    print_header("figure", "source", "paths", "transitions per path", "time to go up", "down")
    simulated_figure(2, "double well", 10_000, 3_000, **HYSTERESIS)
    simulated_figure(4, "2D non-gradient", 20_000, 20_000, states=[[-1, 0], [1, 0]], hold=50)
    talin_figure()
    tilted_pair()
