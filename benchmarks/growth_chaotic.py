"""Time and peak memory as the rows grow: ``python -m benchmarks.growth_chaotic``.

Each case runs in a new process, after a small call that compiles what it needs.
"""

import time

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

from benchmarks._report import in_new_process, peak_gib, print_header, print_row, run_sections
from rctorch.estimators import TEPCTransformer
from rctorch.topology import RipsFiltration


def measure(n_rows, approximate):
    X, y = make_blobs(n_rows, 50, centers=20, cluster_std=12, random_state=0)
    model = TEPCTransformer()
    if approximate:
        from pynndescent import PyNNDescentTransformer

        model.set_params(neighbors=PyNNDescentTransformer(random_state=0))
    model.fit_transform(X[:5000])
    start = time.perf_counter()
    features = model.fit_transform(X)
    seconds = time.perf_counter() - start
    peak = peak_gib()
    classifier = KNeighborsClassifier().fit(features[:2000], y[:2000])
    return seconds, peak, 100 * classifier.score(features[2000:10_000], y[2000:10_000])


def refusals():
    X = np.random.default_rng(0).normal(size=(200_000, 50))
    print_header("Request", "Refused after, s")
    for name, call in [
        ("All pairs of 200,000 rows", lambda: TEPCTransformer(filtration="equal_width").fit(X)),
        ("10,000 replicas of them", lambda: TEPCTransformer(n_replicas=10_000).fit(X)),
        ("The full complex on 1,300 points", lambda: RipsFiltration(X[:1300, :3], 2)),
    ]:
        start = time.perf_counter()
        try:
            call()
        except MemoryError:
            print_row(name, time.perf_counter() - start)
        else:
            print_row(name, "not refused")


def rows():
    print_header("Rows x 50", "Search", "`fit_transform`, s", "Peak, GiB", "KNN accuracy, %")
    for case in [(10_000, False), (30_000, False), (100_000, False), (100_000, True)]:
        figures = in_new_process(measure, *case)
        print_row(f"{case[0]:,}", "pynndescent" if case[1] else "exact", *figures)


if __name__ == "__main__":
    run_sections(rows, refusals)
