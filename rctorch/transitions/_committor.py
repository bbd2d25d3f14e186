"""The chance of reaching each state first, from the paths of any model."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.special import stdtrit
from torch import Tensor

from rctorch._backend import Floats, Integers, serial_blas, streamed
from rctorch.kinetics import CoreEdges, Labeller
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._design import Design
from rctorch.transitions._settings import TransitionSettings

_N_PATHS = 32
_LONGER, _FEWEST_STEPS, _MOST_VALUES = 50, 2**19, 2**22  # of paths, beside the training data
_WIDTH = 1 / 40  # of a neighbourhood, as a share of the distance between the closest states
_NEIGHBOURS, _POINTS_AT_ONCE = 32, 4096
_ENOUGH_VISITS = 200
_N_SHOTS, _SHOTS_AT_ONCE, _LONGEST_SHOT, _UNDECIDED = 1024, 8192, 2**15, 0.01
_N_REPLICAS, _MOST_SAMPLES, _REPLICA_LONGER = 16, 2**15, 4


@dataclass(frozen=True)
class Committor:
    """The committor of a ``model`` that learned from ``n_samples``, at constant ``controls``.

    The model's stationary paths pass close to a point many times, each time with another past, and
    then go on to some core. The shares of these visits give the committor, so a start has the
    history that it would have at equilibrium. Where visits are too few, paths are started at rest.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> fit = NoiseTransitionRC(random_state=0).fit(systems.double_well(10_000, random_state=0))
    >>> Committor(fit.module_, fit.cores_, 10_000).at(np.zeros((1, 1)), seed=0).shape
    (1, 2)
    """

    model: PathModel
    labeller: Labeller
    n_samples: int
    controls: Tensor | None = None

    def at(self, points: Floats, seed: int) -> Floats:
        """``(n, K)``, for standardised ``points`` ``(n, d)``."""
        if len(self.labeller.centres) < 2:
            raise ValueError(
                "A committor needs two states or more, and this model has one. Fit a recording "
                "with transitions, or name the states with states=."
            )
        return self._estimate(self.model, points, self._n_steps, seed)

    def interval(
        self,
        points: Floats,
        estimate: Floats,
        settings: TransitionSettings,
        design: Design,
        level: float,
        seed: int,
    ) -> Floats:
        """``(n, K, 2)``: the spread of models that learn again from recordings of this one."""
        size = min(self.n_samples, int(design.lengths.sum()), _MOST_SAMPLES)
        seeds = np.random.default_rng([seed, 2]).integers(2**62, size=(_N_REPLICAS, 3)).tolist()
        can_refit = self.model.can_refit
        recordings = design.record(self.model, _N_REPLICAS, size, seeds[0][0])
        n_steps = _REPLICA_LONGER * size if can_refit else size

        def replica(index: int) -> list[Floats]:
            recording = recordings.between(index * size, (index + 1) * size).compact()
            model = self.model.refit(recording, settings) if can_refit else self.model
            return [_angle(self._estimate(model, points, n_steps, own)) for own in seeds[index][1:]]

        with serial_blas():
            twins = np.array(list(streamed(replica, range(_N_REPLICAS), _N_REPLICAS)))
        # Two runs of one replica differ by chance alone. Without a refit, that is a count's error.
        total, chance = twins.mean(axis=1).var(axis=0, ddof=1), twins.var(axis=1, ddof=1).mean(0)
        learning = np.maximum(total - chance / 2, total / 2) if can_refit else chance
        variance = learning * size / self.n_samples + chance * n_steps / self._n_steps
        half_width = stdtrit(_N_REPLICAS - 1, (1 + level) / 2) * np.sqrt(variance)
        angles = _angle(estimate)[..., None] + half_width[..., None] * [-1, 1]
        return np.sin(angles.clip(0, np.pi / 2)) ** 2

    @property
    def _n_steps(self) -> int:
        most = _MOST_VALUES // self.labeller.centres.shape[1]
        return min(max(_LONGER * self.n_samples, _FEWEST_STEPS), most)

    def _estimate(self, model: PathModel, points: Floats, n_steps: int, seed: int) -> Floats:
        edges = CoreEdges.of(self.labeller)
        states = range(len(edges.centres))
        chances = np.transpose([edges.progress(points, k) <= edges.reach for k in states]) * 1.0
        between = np.flatnonzero(~chances.any(axis=1))
        if not len(between):
            return chances
        length = max(n_steps // _N_PATHS, 8 * edges.window)
        paths = Series.from_paths(model.simulate(_N_PATHS, length, seed, self.controls))
        edges = edges.quietened(paths)
        visits = _Visits(paths.averaged(edges.window).compact(), edges)
        for some in np.array_split(between, -(-len(between) // _POINTS_AT_ONCE)):
            chances[some] = visits.near(points[some])
        rare = np.flatnonzero(np.isnan(chances[:, 0]))
        n_shots = max(_N_SHOTS // 16, min(_N_SHOTS, _N_SHOTS * n_steps // self._n_steps))
        size = _SHOTS_AT_ONCE // n_shots
        for first in range(0, len(rare), size):
            some = rare[first : first + size]
            starts = np.repeat(points[some], n_shots, axis=0)
            ends = _shoot(model, starts, edges, visits.reaches, seed + first, self.controls)
            counts = (ends.reshape(len(some), n_shots, 1) == states).sum(axis=1)
            if not counts.any(axis=1).all():
                raise ValueError(
                    f"No path from points[{some[counts.any(axis=1).argmin()]}] reached a state in "
                    f"{_LONGEST_SHOT:,} steps. The model may have a well there: add it to states=."
                )
            chances[some] = counts
        return chances / chances.sum(axis=1, keepdims=True)


class _Visits:
    """The samples of compact paths that lie between the cores, pooled in small cells.

    Each cell knows its mean position, and how many of its samples went on to each core.
    """

    def __init__(self, paths: Series, edges: CoreEdges) -> None:
        values, n_states = paths.values, len(edges.centres)
        cores, is_between = np.full(len(values), -1, np.int8), np.ones(len(values), bool)
        self.reaches = []
        for state in range(n_states):
            progress = edges.progress(values, state)
            self.reaches.append(edges.widened(progress, paths))
            cores[progress <= self.reaches[-1]] = state
            is_between &= progress > edges.reach
        cores[paths.segments[:, 0]] = n_states  # a new path begins, and decides nothing
        marks = np.append(np.flatnonzero(cores >= 0), len(values))
        ends = np.repeat(np.append(cores[marks[1:-1]], n_states), np.diff(marks))
        rows = np.flatnonzero(is_between & (ends < n_states))
        self.width = _WIDTH * pdist(edges.centres).min()
        values, ends = values[rows] / self.width, ends[rows]
        cells = _cell_numbers(values)
        n_cells = cells.max(initial=-1) + 1
        counts = np.bincount(cells * n_states + ends, None, n_cells * n_states)
        self.counts = counts.reshape(n_cells, n_states)
        sums = np.transpose([np.bincount(cells, column, n_cells) for column in values.T])
        self.positions = sums / self.counts.sum(axis=1, keepdims=True)
        self.tree = KDTree(self.positions)

    def near(self, points: Floats) -> Floats:
        """A straight line or plane through the shares around each point; NaN if visits are few."""
        chances = np.full((len(points), self.counts.shape[1]), np.nan)
        if not len(self.counts):
            return chances
        ranks = np.arange(1, 1 + min(_NEIGHBOURS, len(self.counts)))
        distances, cells = self.tree.query(points / self.width, ranks)
        counts = self.counts[cells] * np.exp(-(distances[..., None] ** 2) / 2)
        known = counts.sum(axis=(1, 2)) >= _ENOUGH_VISITS
        counts = counts[known] / counts[known].sum(axis=(1, 2), keepdims=True)
        offsets = self.positions[cells[known]] - points[known, None] / self.width
        terms = np.concatenate([np.ones_like(offsets[..., :1]), offsets], axis=2)
        gram = np.einsum("nc,nci,ncj->nij", counts.sum(axis=2), terms, terms)
        # Visits may have no spread in some direction, as across the circle of an angle.
        gram[:, 1:, 1:] += 0.01 * np.eye(points.shape[1])
        chances[known] = np.linalg.solve(gram, terms.transpose(0, 2, 1) @ counts)[:, 0].clip(0)
        return chances


def _cell_numbers(values: Floats) -> Integers:
    """Number the unit cells that hold any of ``values`` ``(n, d)``."""
    cells = np.zeros(len(values), np.int64)
    for column in values.T if len(values) else ():
        bins = (column - column.min()).astype(np.int64)
        cells = cells * (bins.max() + 1) + bins
        if cells.max() > 4 * len(cells):
            cells = np.unique(cells, return_inverse=True)[1]
    return (np.bincount(cells) > 0).cumsum()[cells] - 1


def _shoot(
    model: PathModel,
    starts: Floats,
    edges: CoreEdges,
    reaches: list[float],
    seed: int,
    controls: Tensor | None,
) -> Integers:
    """The first core that a path from rest at each of ``starts`` enters; -1 if none is reached."""
    ends, going = np.full(len(starts), -1), np.arange(len(starts))
    past = np.repeat(starts[:, None], edges.window - 1, axis=1)
    for block in model.blocks(model.resting_starts(starts), _LONGEST_SHOT, seed, controls=controls):
        paths = np.concatenate([past, block.numpy(force=True)[going]], axis=1)
        values = Series.from_paths(paths).averaged(edges.window).samples()
        cores = np.full((len(going), block.shape[1]), -1, np.int8)
        for state, reach in enumerate(reaches):
            cores[edges.progress(values, state).reshape(cores.shape) <= reach] = state
        ends[going] = cores[np.arange(len(going)), (cores >= 0).argmax(axis=1)]
        past, going = paths[ends[going] < 0, block.shape[1] :], going[ends[going] < 0]
        if len(going) <= _UNDECIDED * len(starts):
            break
    return ends


def _angle(chances: Floats) -> Floats:
    """The scale on which a share's error does not depend on the share."""
    return np.arcsin(np.sqrt(chances.clip(0, 1)))
