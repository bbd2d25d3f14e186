"""The peaks of a series' density, in any dimension."""

import numpy as np
from scipy import ndimage

from rctorch._backend import Floats, Integers
from rctorch.series import Series

_SAMPLES = 200_000
_BANDWIDTHS = (0.2, 0.3, 0.35)  # in deviations, for one, two and three dimensions
_CELLS_PER_BANDWIDTH = (6, 3, 1.5)
_DEPTHS = 0.15 * 2.0 ** np.arange(5)  # log heights over the saddle
_SHALLOWEST = 0.02
_FAR = 1.8  # deviations
_MOST_LEVELS = 64
_BLUR = 0.43  # steps: the least that leaves the ripple between levels shallower than a peak


def rounding_steps(series: Series) -> Floats:
    """Each column's step, if it is a continuous signal rounded to a few levels, and else zero.

    Such a signal chatters between neighbouring levels. One that jumps between true states does not.
    """
    steps = np.zeros(series.n_columns)
    for column, values in enumerate(series.samples()[:_SAMPLES].T):
        if len(np.unique(values[:1000])) > _MOST_LEVELS:
            continue
        levels, changes = np.unique(values), np.diff(values)
        undone = np.count_nonzero(changes[1:] * changes[:-1] < 0)
        if 2 < len(levels) <= _MOST_LEVELS and undone > 0.1 * np.count_nonzero(changes):
            steps[column] = np.median(np.diff(levels))
    return steps


def density_modes(series: Series, lag: int, steps: Floats, shallow: bool = False) -> Floats:
    """The peaks ``(K, d)`` that stand clear of their saddles and hold 2% of the samples.

    Beyond two columns, the density is that of the slowest two or three directions at ``lag``. If
    it has one peak, the slowest direction alone is searched, where a shallow well shows best.
    With ``shallow``, the faintest peak will do there, if it lies far from the main one. Nothing
    finer than the columns' ``steps`` is resolved.
    """
    samples = series.samples(_SAMPLES).astype(np.float64)
    centred = samples - samples.mean(axis=0)
    if series.n_columns == 1:
        return _modes(centred, steps, samples, shallow)
    directions, speeds = slow_directions(series, lag)
    # Up to three, each within tenfold of the slowest, and slower than halfway to white noise.
    n_slow = max(1, np.count_nonzero(speeds[:3] <= min(10 * speeds[0], 1 + speeds[0] / 2)))
    directions = directions[:, :n_slow]
    slow, slow_steps = centred @ directions, np.sqrt(steps**2 @ directions**2)
    points, steps = (centred, steps) if series.n_columns == 2 else (slow, slow_steps)
    modes = _modes(points, steps, samples)
    if len(modes) > 1:
        return modes
    return max(modes, _modes(slow[:, :1], slow_steps[:1], samples, shallow), key=len)


def _modes(points: Floats, steps: Floats, samples: Floats, shallow: bool = False) -> Floats:
    """The peaks of the density of ``points``, in the columns of ``samples``."""
    n_dims = points.shape[1]
    bandwidth, per_unit = _BANDWIDTHS[n_dims - 1], _CELLS_PER_BANDWIDTH[n_dims - 1]
    extremes = np.quantile(points, [0.002, 0.998], axis=0)
    unit = np.maximum(bandwidth * points.clip(*extremes).std(axis=0), _BLUR * steps + 1e-13)
    points, extremes = points / unit, extremes / unit
    corner, shape = extremes[0] - 3, np.ceil((np.ptp(extremes, axis=0) + 6) * per_unit).astype(int)
    cells = np.floor((points - corner) * per_unit).clip(-1, shape).astype(np.int64)
    cells = cells[((cells >= 0) & (cells < shape)).all(axis=1)]
    tally = np.bincount(np.ravel_multi_index(cells.T, shape), minlength=shape.prod())
    counts = tally.reshape(shape).astype(np.float64)
    density, wider = (
        ndimage.gaussian_filter(counts, per_unit * factor, mode="constant")
        for factor in (1, 2**0.5)
    )
    # Smoothing pulls neighbouring peaks together. This combination cancels that, to first order.
    sharp = 2 * density - wider
    peaks = _clear_peaks(counts, density, _DEPTHS)
    if len(peaks) == 1 and shallow:
        top, *faint = _clear_peaks(counts, sharp, np.append(_SHALLOWEST, _DEPTHS))
        peaks += [peak for peak in faint if abs(peak - top) * bandwidth > _FAR * per_unit][:1]
    positions = [corner + (_summit(sharp, peak) + 0.5) / per_unit for peak in peaks]
    positions = list({tuple(position): position for position in positions}.values())
    return np.array([_lift(points - position, samples) for position in positions])


def _clear_peaks(counts: Floats, density: Floats, depths: Floats) -> list[Integers]:
    """The cells of the peaks, highest first. Rare peaks count only if they alone make a second."""
    is_peak = (density == ndimage.maximum_filter(density, 3)) & (density > 1e-4 * density.max())
    peaks = np.argwhere(is_peak)[np.argsort(-density[is_peak], kind="stable")][:32]
    common, rare = [peaks[0]], []
    for rank, peak in enumerate(peaks[1:], start=1):
        mass, isolated = 0.0, True
        for depth in depths:
            regions = ndimage.label(density >= density[*peak] * np.exp(-depth))[0]
            if regions[*peak] in regions[*peaks[:rank].T]:
                isolated = False
                break
            mass = counts[regions == regions[*peak]].sum()
        if mass >= max(10, 0.02 * float(counts.sum())):
            common.append(peak)
        elif isolated and mass >= max(30, 0.002 * float(counts.sum())):
            rare.append(peak)
    return common if len(common) > 1 else common + rare


def _summit(density: Floats, cell: Integers) -> Floats:
    """Climb from ``cell`` to the nearest maximum, and place it between cells by a parabola."""
    padded = np.pad(density, 1, constant_values=density.min() - 1)
    while True:
        around = padded[*(slice(index, index + 3) for index in cell)]
        if around.max() <= density[*cell]:
            break
        cell = cell + np.unravel_index(around.argmax(), around.shape) - 1
    steps = np.eye(len(cell), dtype=np.int64)
    below, above = around[*(1 - steps)], around[*(1 + steps)]
    return cell + 0.5 * (above - below) / np.maximum(2 * density[*cell] - below - above, 1e-30)


def _lift(offsets: Floats, samples: Floats) -> Floats:
    """The samples' columns where ``offsets`` is zero, by a local linear fit."""
    distances = (offsets**2).sum(axis=1)
    near = distances <= distances.min() + 16
    weights = np.exp(-0.25 * distances[near])[:, None]
    offsets, samples = offsets[near], samples[near]
    centre, mean = (np.average(x, axis=0, weights=weights[:, 0] ** 2) for x in (offsets, samples))
    # The ridge leaves a noise-free level exactly where it is.
    spread = (offsets - centre) * weights
    gram = spread.T @ spread + 1e-3 * (weights**2).sum() * np.eye(len(centre))
    return mean - centre @ np.linalg.solve(gram, spread.T @ ((samples - mean) * weights))


def slow_directions(series: Series, lag: int) -> tuple[Floats, Floats]:
    """Time-lagged independent components, slowest first, and their mean squared changes."""
    early = series.trimmed(tail=min(lag, series.typical_length - 1))
    rows = early.rows(max(1, early.n_samples // _SAMPLES))
    now = series.values[rows].astype(np.float64)
    change = series.values[rows + min(lag, series.typical_length - 1)] - now
    variances, axes = np.linalg.eigh(np.cov(now.T, bias=True))
    kept = variances >= 1e-6 * variances[-1]
    whitening = axes[:, kept] / np.sqrt(np.maximum(variances[kept], 1e-30))
    speeds, directions = np.linalg.eigh(whitening.T @ (change.T @ change) @ whitening / len(rows))
    return whitening @ directions, speeds
