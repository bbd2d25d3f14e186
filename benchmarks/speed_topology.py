"""Persistent Laplacians against petls: ``python -m benchmarks.speed_topology [sweeps] [sizes]``.

Each time includes building the complex, and covers dimensions 0, 1 and 2 at 20 scales. petls
gives whole spectra, from which the Betti number and the smallest nonzero eigenvalue are read.
"""

import sys

import numpy as np
import petls

from benchmarks._report import best_time, print_header, print_row, seconds
from rctorch.topology import RipsFiltration

DIMS, N_SCALES = range(3), 20
ZERO_IN_FLOAT32 = 1e-3


def sphere(n):
    """Points on a sphere, and the scale at which each has about 12 neighbours."""
    points = np.random.default_rng(0).normal(size=(n, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True), 7 / n**0.5


def cube(n):
    return np.random.default_rng(0).random((n, 3)), 1.45 / n ** (1 / 3)


def sweep(top, lag):
    return np.linspace(0.3 * top, 0.999 * (1 - lag) * top, N_SCALES).tolist(), lag * top


def ours(points, top, lag):
    rips = RipsFiltration(points, DIMS[-1], top)
    return np.array([rips.curves(dim, *sweep(top, lag)) for dim in DIMS])


def theirs(points, top, lag):
    rips = petls.Rips(points=points, max_dim=DIMS[-1] + 1, threshold=top)
    scales, persistence = sweep(top, lag)

    def read(spectrum):
        nonzero = [value for value in spectrum if value > ZERO_IN_FLOAT32]
        return len(spectrum) - len(nonzero), min(nonzero, default=np.nan)

    found = [[read(rips.spectra(dim, a, a + persistence)) for a in scales] for dim in DIMS]
    return np.swapaxes(found, 1, 2)


def n_simplices(points, top):
    rips = RipsFiltration(points, DIMS[-1], top)
    return f"{sum(len(rips.simplices(dim, top)) for dim in range(DIMS[-1] + 2)):,}"


def sweeps():
    print_header("Cloud", "Simplices", "b - a", "petls, s", "curves, s", "Times faster", "Agree")
    for cloud, n in (sphere, 50), (sphere, 150), (cube, 300):
        for lag in 0, 0.1:
            task = (*cloud(n), lag)
            agree = np.isclose(ours(*task), theirs(*task), atol=1e-2, equal_nan=True).mean()
            slow, fast = (best_time(lambda f=f, task=task: f(*task), 2) for f in (theirs, ours))
            labels = f"{cloud.__name__}, {n}", n_simplices(*task[:2]), f"{lag:.0%} of the range"
            print_row(*labels, slow, fast, slow / fast, f"{agree:.0%}")


def sizes():
    print_header("Cloud", "Simplices", "b = a, s", "b - a = 10% of the range, s")
    ours(*sphere(50), 0.1)
    for cloud, n in (sphere, 1500), (cube, 3000), (sphere, 15_000):
        times = [seconds(ours, *cloud(n), lag) for lag in (0, 0.1)]
        print_row(f"{cloud.__name__}, {n:,}", n_simplices(*cloud(n)), *times)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sweeps", "sizes"]:
        {"sweeps": sweeps, "sizes": sizes}[part]()
