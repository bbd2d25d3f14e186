"""Timing and table printing shared by the benchmarks."""

import multiprocessing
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
