"""Time and peak memory as the work grows: ``python -m benchmarks.growth_transitions``.

Each case runs in a new process, after a small call that compiles what it needs.
"""

import warnings
from functools import partial

from benchmarks._report import in_new_process, peak_gib, print_header, print_row, seconds
from benchmarks.speed_transitions import level_signal
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC


def warmed_up():
    warnings.simplefilter("ignore")
    model = NoiseTransitionRC(random_state=0).fit(systems.measured_well(20_000, random_state=0))
    model.sample(100)
    return model


def fitting(name, n_steps):
    warnings.simplefilter("ignore")
    make = (
        level_signal if name == "three levels" else partial(systems.CATALOGUE[name], random_state=1)
    )
    model, x = NoiseTransitionRC(random_state=0).fit(make(20_000)), make(n_steps)
    return seconds(model.fit, x), peak_gib()


def calling(method, *arguments):
    model = warmed_up()
    before = peak_gib()
    return seconds(getattr(model, method), *arguments), peak_gib() - before


def main():
    print_header("default `fit`", "samples", "s", "process peak, GiB")
    for name in ("double well", "measurement noise", "three levels"):
        for n_steps in (20_000, 200_000, 2_000_000):
            print_row(name, f"{n_steps:,}", *in_new_process(fitting, name, n_steps))
    print_header("call", "result, GiB", "s", "added to the peak, GiB")
    for n_paths in (100, 1000):
        figures = in_new_process(calling, "sample", 100_000, n_paths)
        print_row(f"`sample(100_000, {n_paths})`", 8e5 * n_paths / 2**30, *figures)
    print_row("`kinetics()`", 0, *in_new_process(calling, "kinetics"))


if __name__ == "__main__":
    main()
