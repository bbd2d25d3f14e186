"""Timing and table printing shared by the benchmarks."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def best_time(call, repeats=3):
    """Seconds for the fastest of ``repeats`` calls, after one call to warm up."""
    call()
    return min(seconds(call) for _ in range(repeats))


def race(*calls, repeats=3, in_a_row=1):
    """Each call's best time. They take turns, so that a busy spell slows them all alike.

    Short calls need several ``in_a_row``, since the first finds the processor's caches cold.
    """

    def turn(call):
        time.sleep(0.15)  # the last library's threads spin for a while, and would take a core
        return min(seconds(call) for _ in range(in_a_row))

    for call in calls:
        call()
    rounds = [[turn(call) for call in calls] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def run_sections(*sections):
    """Run the functions that the command line names, or all of them."""
    by_name = {section.__name__: section for section in sections}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"No section is called {unknown.pop()!r}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def print_header(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names), flush=True)


def print_row(*cells):
    """Print one row of a Markdown table, with floats to three significant figures."""
    texts = [
        (f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}")
        if isinstance(cell, float)
        else cell
        for cell in cells
    ]
    print("| " + " | ".join(map(str, texts)) + " |", flush=True)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gib():
    """The most memory that this process has held. Linux reports it in KiB."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
