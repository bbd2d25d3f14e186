"""Find the stable states, and the averaging that keeps noise from counting as transitions."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations, islice
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from rctorch._backend import serial_blas
from rctorch.kinetics._cores import Cores, Dwells
from rctorch.kinetics._modes import density_modes, resolution
from rctorch.series import Coordinates, Series

_SAMPLES = 500_000
_MOST_STATES = 100
_RETURNS = 8
_ENOUGH_TRANSITIONS = 30  # to choose the window from a quarter of the samples


def choose_cores(
    series: Series, coordinates: Coordinates, states: np.ndarray | None = None
) -> Cores:
    """Cores around the user's ``states``, or around those found, sorted."""
    if states is not None and series.n_samples > _SAMPLES:
        part = series.portion(_SAMPLES // 4)
        cores = choose_cores(part, coordinates, states)
        if cores.dwells(part, coordinates).n_transitions >= _ENOUGH_TRANSITIONS:
            return cores
    series = coordinates.encode_series(series.portion(_SAMPLES))
    with serial_blas():
        if states is None:
            centres = _find_centres(series)
            centres = centres[np.lexsort(coordinates.decode(centres).T[::-1])]
        else:
            centres = coordinates.encode(states)
            if not pdist(centres).all():
                raise ValueError("Two of the states coincide in the columns that vary. Drop one.")
        return Cores(centres, _choose_window(series, Cores(centres)))


def read_points(name: str, points: Any, n_columns: int) -> np.ndarray:
    """The user's points as ``(K, d)``. A flat list is ``K`` points if ``d`` is 1, else one."""
    wanted = f"{name} must be finite numbers, of shape (K, {n_columns}); got"
    try:
        array = np.array(points, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted} {points!r}.") from error
    if array.ndim == 1:
        array = array[:, None] if n_columns == 1 else array[None]
    if array.shape[1:] != (n_columns,) or not len(array):
        raise ValueError(f"{wanted} shape {np.shape(points)}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{wanted} NaN or infinity.")
    return array


def read_states(states: Any, n_columns: int) -> np.ndarray:
    points = read_points("states", states, n_columns)
    if len(points) > _MOST_STATES:
        raise ValueError(
            f"states holds {len(points):,} points, and the limit is {_MOST_STATES}. "
            "Give the states' positions, not a label for each sample."
        )
    return points


def _windows(series: Series) -> Iterator[int]:
    window = 1
    while window == 1 or (8 * window <= series.typical_length and 200 * window <= series.n_samples):
        yield window
        window *= 2


def _dwells_by_window(series: Series, centres: np.ndarray) -> Callable[[int], Dwells]:
    return cache(lambda window: Cores(centres, window).dwells(series))


def _count_is_steady(dwells_at: Callable[[int], Dwells], window: int) -> bool:
    """Whether 60% of the transitions survive averaging over four times the window."""
    return dwells_at(4 * window).n_transitions >= 0.6 * dwells_at(window).n_transitions


def _find_centres(series: Series) -> np.ndarray:
    lag, steps = min(10, 1 + series.n_samples // 1000), resolution(series)
    unaveraged = density_modes(series, lag, steps)
    for window in _windows(series):
        smooth = series.averaged(window)
        centres = unaveraged if window == 1 else density_modes(smooth, max(lag, window), steps)
        if len(centres) > 1 and _count_is_steady(_dwells_by_window(series, centres), window):
            return centres
    if len(unaveraged) > 1:
        return unaveraged
    # A slow wanderer also leaves shallow peaks, but it does not return to them often.
    for window in islice(_windows(series), 0, 5, 2):
        shallow = density_modes(series.averaged(window), lag, steps, shallow=True)
        if Cores(shallow, window).dwells(series).n_transitions >= _RETURNS:
            return shallow
    return unaveraged


def _choose_window(series: Series, cores: Cores) -> int:
    """The shortest moving average at which the count has come down to its plateau."""
    if len(cores.centres) == 1:
        return 1
    gap = pdist(cores.centres).min()
    scatter = np.quantile(cdist(series.samples(50_000), cores.centres).min(axis=1), 0.95) / 2
    if 8 * scatter < gap:
        return 1  # noise cannot reach another core, so even the briefest visit is real
    counts = _plateau_counts(series, cores)
    if not counts:
        return 1
    plateau, noise = counts[max(counts)], _white_noise(series, cores) / gap
    # The count is too erratic to show a modest excess, but uncorrelated noise can be measured.
    needed = (14 * noise) ** 2 if 8 * noise > 1 else 1
    window = next((window for window in counts if window >= needed), max(counts))
    if counts[window] <= 1.6 * plateau + 2 * plateau**0.5:
        return window
    window = next(window for window, count in counts.items() if count <= 1.2 * plateau)
    # One more doubling steps back from the edge, where the count is most sensitive to noise.
    return 2 * window if window <= max(counts) / 4 else window


def _plateau_counts(series: Series, cores: Cores) -> dict[int, int]:
    """Transitions by window, as far as the window stays under a tenth of each mean dwell."""
    dwells_at = _dwells_by_window(series, cores.centres)
    counts: dict[int, int] = {}
    on_plateau = False
    for window in _windows(series):
        dwells = dwells_at(window)
        time, visits = np.bincount(dwells.state, dwells.length), np.bincount(dwells.state)
        is_short = dwells.n_transitions > 0 and bool((time >= 10 * window * visits).all())
        if on_plateau and not is_short:
            break
        counts[window] = dwells.n_transitions
        on_plateau = on_plateau or (is_short and _count_is_steady(dwells_at, window))
    return counts if on_plateau else {}


def _white_noise(series: Series, cores: Cores) -> float:
    """The deviation of uncorrelated noise along the line between the two closest states.

    It is the part of the mean squared step that does not grow with the lag.
    """
    pairs = combinations(cores.centres, 2)
    axis = min((second - first for first, second in pairs), key=np.linalg.norm)
    rows = series.trimmed(tail=2).rows(1 + series.n_samples // 100_000)
    along = series.values @ (axis / np.linalg.norm(axis))
    one, two = (np.mean((along[rows + lag] - along[rows]) ** 2) for lag in (1, 2))
    return float(np.sqrt(max(0.0, one - two / 2)))
