"""A hidden Markov chain of levels under noise with memory, and its estimation by EM."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import WIDTH, Floats, Integers, read_only
from rctorch.kinetics import _filter
from rctorch.kinetics._filter import BLOCK, N_FEATURES, N_LAGS, N_NOISE

MOST_STATES = WIDTH
N_FOLDS = 4
LEAST_VARIANCE = 1e-6  # of the whole signal's, so that a level with no noise has a density
PRIOR_STEPS = 0.02  # added to the count of every transition
_PRIOR_SAMPLES = 10  # of the pooled variance, added to each state's own
_SLOW = slice(N_LAGS + 1, N_NOISE)  # the features that follow a baseline
_BRIEF_DWELL, _WIDEST_BRIEF = 8, 1.5  # in samples; in typical deviations
_MOST_BLUR = 0.1  # a jump at a uniformly random moment within a sample has 1/12
_OUTLIER_SHARES = 1e-6, 0.02
_CHANCE_OUTLIERS = 3  # so few could be visits of one sample, which would then pass for outliers


class Track(NamedTuple):
    """Samples on an even grid, ``(T, d)`` in float32, with NaN where one is missing."""

    values: Floats
    starts: Integers  # of the stretches, and then T
    owners: Integers  # each stretch's recording


@dataclass(frozen=True)
class Chain:
    """With hidden state ``i`` at step ``t - 1`` and ``j`` at ``t``, in each column

    ``x[t] = μ_j + θ (μ_i - μ_j) + a·noise + b·edges + ε``, where ``Var ε = σ_j² + κ (μ_i - μ_j)²``.

    ``noise`` is the last three values of ``x - μ`` and four of its running averages, which follow
    coloured noise and a wandering baseline. ``edges`` holds the levels that came before, less
    ``μ_i``, which a filter lets linger. A share of the samples are outliers, from anywhere.
    """

    levels: Floats  # μ, (K, d)
    variances: Floats  # σ², (K, d)
    transitions: Floats  # (K, K), whose rows sum to one
    occupancy: Floats  # (K,)
    weights: Floats  # a, b and θ, (d, N_FEATURES + 1)
    blur: Floats  # κ, (d,)
    wander: Floats  # (d,): the variance of the baseline
    outliers: float
    volume: float  # that outliers fill

    @cached_property
    def jumps(self) -> Floats:
        """``μ_i - μ_j``, ``(d, K, K)``."""
        return self.levels.T[:, :, None] - self.levels.T[:, None]

    @cached_property
    def step_variances(self) -> Floats:
        """``(d, K, K)``."""
        return self.variances.T[:, None] + self.blur[:, None, None] * self.jumps**2

    @cached_property
    def slopes(self) -> Floats:
        """A prediction's derivatives by the present level, the last one, and the history's."""
        noise, edges, lag = np.split(self.weights, [N_NOISE, N_FEATURES], axis=1)
        recent = noise[:, : N_LAGS + 1].sum(axis=1, keepdims=True)
        earlier = edges - noise[:, 1 : N_LAGS + 1]
        return np.hstack([1 - lag, lag - recent, earlier, -noise[:, N_LAGS + 1 :]])

    @property
    def memory(self) -> Floats:
        """``(d,)``: the share of a steady deviation from a level that the next few samples keep."""
        return self.weights[:, : _SLOW.start].sum(axis=1)

    @property
    def wanders(self) -> bool:
        return bool((self.wander > 0.1 * self.occupancy @ self.variances).any())

    def with_flows(self, flows: Floats, **changes: Any) -> "Chain":
        """With the transitions and occupancy of ``flows``: the steps from each state to each."""
        leaving = flows.sum(axis=1)
        transitions, occupancy = flows / leaving[:, None], leaving / leaving.sum()
        return replace(self, transitions=transitions, occupancy=occupancy, **changes)

    @property
    def n_parameters(self) -> float:
        """Transitions that never happen are not counted."""
        n_links = np.count_nonzero(self.occupancy[:, None] * self.transitions > 1e-5)
        return float(2 * self.levels.size + n_links - len(self.levels))

    def tables(self) -> _filter.Tables:
        n_states, n_columns = self.levels.shape
        # The first sample of a stretch has no history, and so the noise's whole variance.
        kept = self.weights[:, :N_LAGS].sum(axis=1).clip(0, 0.95)
        first = (self.variances / (1 - kept**2) + self.wander).T[:, None]
        settling = self.occupancy @ self.variances / (self.wander + 1e-12)
        variances = np.concatenate([self.step_variances, first], axis=1)
        transitions = np.vstack([self.transitions, self.occupancy])
        heights = (1 - self.outliers) * transitions / np.sqrt(2 * np.pi * variances).prod(axis=0)
        lagging = np.concatenate([self.weights[:, -1, None, None] * self.jumps, 0 * first], axis=1)
        padded = np.zeros((1, 2 + 2 * n_columns, WIDTH + 1, WIDTH), np.float32)
        parts = [transitions[None], heights[None], self.levels.T[:, None] + lagging, 1 / variances]
        padded[0, :, np.r_[:n_states, _filter.START], :n_states] = np.concatenate(parts).swapaxes(
            0, 1
        )
        levels = np.zeros((1, n_columns, WIDTH), np.float32)
        levels[0, :, :n_states] = self.levels.T
        return _filter.Tables(
            padded[:, 0],
            padded[:, 1],
            np.array([self.outliers / self.volume], np.float32),
            padded[:, 2 : 2 + n_columns],
            padded[:, 2 + n_columns :],
            levels,
            self.weights[None, :, :N_FEATURES].astype(np.float32),
            settling.clip(max=10).astype(np.float32),
            self.slopes.astype(np.float32),
        )

    def fit_to(self, track: Track) -> "ChainFit":
        """The E-step."""
        size = (_filter.N_SHARED + self.levels.shape[1] * _filter.N_PER_COLUMN) * WIDTH**2
        results = run_filter(track, self.tables(), len(self.levels), sums=np.zeros((N_FOLDS, size)))
        return ChainFit(
            self, float(results.scores.sum()), results.sums.reshape(N_FOLDS, -1, WIDTH, WIDTH)
        )

    def updated(self, sums: Floats, plain: bool = False) -> "Chain":
        """The M-step: exact for the transitions, and one step of Fisher scoring for the rest.

        A ``plain`` step leaves the memory and the blur as they are, and gives all states one width.
        """
        n_states, n_columns = self.levels.shape
        counts, inliers, outliers = sums[: _filter.N_SHARED, :n_states, :n_states]
        squares, pulls, moments, trails = np.moveaxis(
            sums[_filter.N_SHARED :].reshape(n_columns, -1, WIDTH, WIDTH), 1, 0
        )
        squares, pulls, trails = (x[:, :n_states, :n_states] for x in (squares, pulls, trails))
        precisions = inliers / self.step_variances
        variances, blur = self._updated_variances(inliers, squares)
        counts = counts + PRIOR_STEPS
        occupancy = counts.sum(axis=1) / counts.sum()
        # A brief, wide state could stand in for several levels that flicker.
        typical = np.quantile(variances, 0.5, axis=0, weights=occupancy, method="inverted_cdf")
        is_brief = counts.diagonal() < (1 - 1 / _BRIEF_DWELL) * counts.sum(axis=1)
        variances[is_brief] = np.minimum(variances[is_brief], _WIDEST_BRIEF**2 * typical)
        offset, wander = self._baseline(
            moments / (precisions.sum(axis=(1, 2)) + 1e-9)[:, None, None]
        )
        change = self._level_change(precisions, pulls, moments, trails)
        # As far as the baseline is followed, nothing else ties the levels to its mean.
        change += (offset - occupancy @ change) * self.weights[:, _SLOW].sum(axis=1).clip(0, 1)
        share = float(np.clip((outliers.sum() - _CHANCE_OUTLIERS) / counts.sum(), *_OUTLIER_SHARES))
        chain = self.with_flows(counts, levels=self.levels + change, outliers=share)
        if plain:
            return replace(chain, variances=np.broadcast_to(occupancy @ variances, variances.shape))
        weights = self.weights + self._weight_change(precisions, pulls, moments)
        return replace(chain, variances=variances, weights=weights, blur=blur, wander=wander)

    def _baseline(self, moments: Floats) -> tuple[Floats, Floats]:
        """The mean of the noise, and the variance of the part that the slow averages follow."""
        means, weights = moments[:, _filter.MEANS, _SLOW], self.weights[:, _SLOW]
        covariance = moments[:, _SLOW, _SLOW] - means[:, :, None] * means[:, None]
        wander = np.einsum("ci,cij,cj->c", weights, covariance, weights)
        fresh = 1 - self.memory.clip(0, 0.9)
        return means[:, 0], (wander / fresh**2).clip(0, 1)

    def level_information(self, sums: Floats) -> Floats:
        """The Fisher information of the levels if the states were known, ``(d, K, K)``."""
        n_states = len(self.levels)
        trails = sums[_filter.N_SHARED + _filter.TRAILS :: _filter.N_PER_COLUMN]
        precisions = sums[_filter.INLIERS, :n_states, :n_states] / self.step_variances
        return self._information(precisions, trails[:, :n_states, :n_states])

    def _information(self, precisions: Floats, trails: Floats) -> Floats:
        present, last = self.slopes[:, 0, None, None], self.slopes[:, 1, None, None]
        own = (
            present**2 * precisions.sum(axis=1)[:, None] + last**2 * precisions.sum(axis=2)[:, None]
        )
        mixed = present * last * precisions + trails
        # Where the baseline is followed, a shift of all levels changes nothing: hence the damping.
        own = own + 1e-4 * precisions.sum(axis=1)[:, None] + 1 / self.variances.T[:, None]
        return own * np.eye(len(self.levels)) + mixed + mixed.swapaxes(1, 2)

    def _level_change(
        self, precisions: Floats, pulls: Floats, moments: Floats, trails: Floats
    ) -> Floats:
        gradient = self.slopes[:, :1] * pulls.sum(axis=1) + self.slopes[:, 1:2] * pulls.sum(axis=2)
        gradient += moments[:, _filter.TRAIL_PULLS, : len(self.levels)]
        information = self._information(precisions, trails)
        change = np.linalg.solve(information, gradient[..., None])[..., 0].T
        return change.clip(-0.5, 0.5)

    def _weight_change(self, precisions: Floats, pulls: Floats, moments: Floats) -> Floats:
        gram = moments[:, : N_FEATURES + 1, : N_FEATURES + 1].copy()
        gram[:, :, -1] = gram[:, -1]
        gram[:, -1, -1] = (precisions * self.jumps**2).sum(axis=(1, 2))
        gradient = moments[:, _filter.FEATURE_PULLS, : N_FEATURES + 1].copy()
        gradient[:, -1] = (pulls * self.jumps).sum(axis=(1, 2))
        # A standard normal prior on each weight, and a little damping.
        diagonal = 1 + 1e-5 * np.diagonal(gram, axis1=1, axis2=2)[:, None]
        gram += diagonal * np.eye(N_FEATURES + 1)
        return np.linalg.solve(gram, (gradient - self.weights)[..., None])[..., 0]

    def _updated_variances(self, inliers: Floats, squares: Floats) -> tuple[Floats, Floats]:
        jumps, own = self.jumps**2, self.variances.T[:, None]
        trust = (own / self.step_variances) ** 2
        explained = inliers * self.blur[:, None, None] * jumps
        spread, size = (trust * (squares - explained)).sum(axis=1), (trust * inliers).sum(axis=1)
        pooled = spread.sum(axis=1, keepdims=True) / (size.sum(axis=1, keepdims=True) + 1e-9)
        variances = (spread + _PRIOR_SAMPLES * pooled) / (size + _PRIOR_SAMPLES)
        leverage = jumps / self.step_variances**2
        blur = (leverage * (squares - inliers * own)).sum(axis=(1, 2))
        blur /= (leverage * inliers * jumps).sum(axis=(1, 2)) + 1e-9
        return np.maximum(variances.T, LEAST_VARIANCE), blur.clip(0, _MOST_BLUR)


@dataclass(frozen=True)
class ChainFit:
    """A chain, its log-likelihood on a track, and the sums of each fold."""

    chain: Chain
    likelihood: float
    fold_sums: Floats

    @cached_property
    def sums(self) -> Floats:
        return self.fold_sums.sum(axis=0)

    @cached_property
    def counts(self) -> Floats:
        """The expected steps from each hidden state to each."""
        n_states = len(self.chain.levels)
        return self.sums[_filter.COUNTS, :n_states, :n_states]

    def improved(
        self, track: Track, most_steps: int, tolerance: float, plain: bool = False
    ) -> "ChainFit":
        """EM, until a step gains fewer nats than ``tolerance``."""
        best = current = self
        for _ in range(most_steps):
            before, current = current, current.chain.updated(current.sums, plain).fit_to(track)
            best = current if current.likelihood > best.likelihood else best
            if not abs(current.likelihood - before.likelihood) >= tolerance:
                break
        return best

    def held_out_scores(self, track: Track) -> Floats:
        """Each block's log-likelihood, under the chain that the other folds give."""
        folds = [self.chain.updated(self.sums - own).tables() for own in self.fold_sums]
        tables = _filter.Tables(*map(np.concatenate, zip(*folds, strict=True)))
        return run_filter(track, tables, len(self.chain.levels)).scores


def run_filter(
    track: Track, tables: _filter.Tables, n_states: int, **wanted: Floats
) -> _filter.Results:
    """One pass, which fills in the ``wanted`` arrays and scores every block."""
    absent = _filter.Results(
        np.zeros(-(-len(track.values) // BLOCK)),
        np.zeros((0, 0)),
        np.zeros((0, WIDTH), np.float32),
        np.zeros(0, np.int8),
        np.zeros((0, 0), np.float32),
        np.zeros((0, n_states, n_states)),
    )
    results, work = absent._replace(**wanted), _filter.Ring.make(track.values.shape[1])
    _filter.run(*map(read_only, track), _filter.Tables(*map(read_only, tables)), results, work)
    return results
