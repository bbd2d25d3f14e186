"""Where a continuous path meets the cores, when only samples of it are known."""

from dataclasses import dataclass, replace

import numpy as np

from rctorch._backend import Floats
from rctorch.kinetics._cores import Cores, closest_axis
from rctorch.kinetics._labeller import Labeller
from rctorch.series import Series

_SAMPLES = 100_000
_QUIET = 0.25  # the noise that is left in an average, over the distance diffused within it
_FURTHEST = 0.45  # of the way to the next state, so that widened cores stay apart


@dataclass(frozen=True)
class CoreEdges:
    """The cores around ``centres``, in standardised columns, for paths that move between samples.

    Sampling misses brief touches of a core, and the first sample inside it has overshot its edge.
    Cores that are widened by the mean overshoot make up for both: the samples meet them as the
    continuous path meets the true ones (Broadie, Glasserman and Kou, Math. Finance 7, 325, 1997).

    Examples
    --------
    >>> edges = CoreEdges(np.array([[0.0], [2.0]]))
    >>> edges.progress(np.array([[0.5], [2.0]]), state=0).tolist()
    [0.25, 1.0]
    """

    centres: Floats
    window: int = 1
    reach: float = 0.1

    def quietened(self, series: Series) -> "CoreEdges":
        """With a moving average so long that white noise is small beside the motion within it.

        Noise too weak to be counted as a transition still touches the cores early. It is the part
        of the steps that the next step undoes, and the one after that does not.
        """
        rows = series.trimmed(tail=3).rows(1 + series.n_samples // _SAMPLES)
        if len(self.centres) < 2 or not len(rows):
            return self
        axis = closest_axis(self.centres)
        steps = np.diff(series.values[rows + np.arange(4)[:, None]] @ axis, axis=0)
        total, undone = np.mean(steps[0] ** 2), steps[0] * (steps[2] - steps[1])
        noise = undone.mean() if undone.mean() > 3 * undone.std() / len(rows) ** 0.5 else 0.0
        needed = np.sqrt(noise / max(total - 2 * noise, total / 100, 1e-300)) / _QUIET
        return replace(
            self, window=max(self.window, min(round(needed), series.typical_length // 8))
        )

    @classmethod
    def of(cls, labeller: Labeller) -> "CoreEdges":
        """Around any labeller's states, with its moving average and reach if it has them."""
        if isinstance(labeller, Cores):
            return cls(labeller.centres, labeller.window, labeller.reach)
        return cls(labeller.centres)

    def progress(self, values: Floats, state: int) -> Floats:
        """The share of the way from ``state`` to another that each of ``values`` has come."""
        centre = self.centres[state]
        furthest = np.full(len(values), -np.inf)
        for axis in np.delete(self.centres, state, axis=0) - centre:
            axis = axis / (axis @ axis)
            along = values[:, 0] * axis[0] if len(axis) == 1 else values @ axis
            np.maximum(furthest, along - centre @ axis, out=furthest)
        return furthest

    def widened(self, progress: Floats, series: Series) -> float:
        """The reach of one state's widened core, from its ``progress`` along ``series``.

        A moving average misses touches as if there were one sample in each window.
        """
        inside, lag = progress <= self.reach, self.window
        entries = np.flatnonzero(inside[lag:] & ~inside[:-lag]) + lag
        starts, stops = series.segments[np.searchsorted(series.segments[1:, 0], entries, "right")].T
        entries = entries[(starts + lag <= entries) & (entries < stops)]
        overshoot = self.reach - progress[entries].mean() if len(entries) else 0.0
        return max(self.reach, min(self.reach + float(overshoot), _FURTHEST))
