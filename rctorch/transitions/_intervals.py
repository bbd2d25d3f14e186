"""The uncertainty that finite training data leaves in a model's rates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit
from torch import Tensor
from tqdm import tqdm

from rctorch._backend import Floats, serial_blas, streamed
from rctorch.kinetics import Kinetics
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._design import Design
from rctorch.transitions._settings import TransitionSettings

_N_REPLICAS, _N_PATHS = 24, 16
_FEWEST_TRANSITIONS, _ENOUGH_TRANSITIONS = 10, 40
_FEWEST_SAMPLES = 2**13
_LONGER, _MOST_STEPS = 6, 2**20  # a replica's paths, over its training data and in all


@dataclass(frozen=True)
class Bootstrap:
    """Records a model as the data was recorded, learns from that again, and simulates the result.

    That tells how precise such a model is beside a plain count of the same recording. The count's
    own interval, which knows of bursts and of unlike recordings, is scaled by this ratio.
    """

    model: PathModel
    settings: TransitionSettings
    design: Design
    counted: Kinetics  # in the training data
    measure: Callable[[Series], Kinetics]

    def intervals(
        self, generated: Kinetics, seed: int, controls: Tensor | None, verbose: bool
    ) -> dict[str, Floats]:
        """The intervals of the model's ``generated`` kinetics, as ``Kinetics`` takes them."""
        counted = self.counted
        estimate, count, bounds = _rates(generated), _rates(counted), _bounds(counted)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Without replicas: the count's interval, and the same moved to the estimate.
            moved = np.where(
                count[:, None] > 0, bounds * (estimate / count)[:, None], bounds + estimate[:, None]
            )
            if controls is None:
                moved = np.stack([np.fmin(moved, bounds)[:, 0], np.fmax(moved, bounds)[:, 1]], 1)
            error = self._log_error(generated, seed, controls, verbose)
            half_width = stdtrit(_N_REPLICAS - 1, (1 + counted.level) / 2) * error
            own = estimate[:, None] * np.exp(half_width[:, None] * [-1, 1])
            n_states = len(counted.states)
            rate, exits, pairs = np.split(
                np.where(np.isfinite(own) & (own > 0), own, moved), [1, 1 + n_states]
            )
            pairs = pairs.reshape(n_states, n_states, 2)
            pairs[np.diag_indices(n_states)] = np.nan
            return {"rate": rate[0], "mean_dwell": 1 / exits[:, ::-1], "rates": pairs}

    def _log_error(
        self, generated: Kinetics, seed: int, controls: Tensor | None, verbose: bool
    ) -> Floats:
        """The standard error of each log rate; NaN where the bootstrap cannot tell."""
        counted, n_counted = self.counted, max(1, self.counted.n_transitions)
        unknown = np.full_like(_rates(counted), np.nan)
        if not self.model.can_refit or (controls is None and n_counted < _FEWEST_TRANSITIONS):
            return unknown
        # The ratio hardly depends on the size. Several conditions need more than one does.
        n_samples = int(counted.dwells.length.sum())
        wanted = max(_FEWEST_SAMPLES, n_samples * _ENOUGH_TRANSITIONS // n_counted)
        design = self.design.shortened(wanted * (1 if controls is None else 2))
        size = int(design.lengths.sum())
        slower = counted.rate / generated.rate if generated.rate else 1
        n_steps = int(min(_LONGER * size * np.clip(slower, 0.25, 100), _MOST_STEPS)) // _N_PATHS
        seeds = np.random.default_rng([seed, 1]).integers(2**62, size=1 + _N_REPLICAS).tolist()
        recordings = design.record(self.model, _N_REPLICAS, size, seeds[0])

        def replica(index: int) -> list[Floats]:
            recording = recordings.between(index * size, (index + 1) * size).compact()
            model = self.model.refit(recording, self.settings)
            paths = model.simulate(_N_PATHS, n_steps, seeds[1 + index], controls)
            own = self.measure(Series.from_paths(paths))
            return [_log_rates(own), _log_rates(self.measure(recording)), 1 / (_events(own)[0] + 1)]

        with serial_blas():
            replicas = streamed(replica, range(_N_REPLICAS), _N_REPLICAS)
            bar = tqdm(replicas, "intervals", _N_REPLICAS, disable=not verbose)
            models, counts, chance = np.array(list(bar)).transpose(1, 0, 2)
        # The replicas' paths are finite, which adds a variance of its own.
        variance = np.fmax(models.var(axis=0) - chance.mean(axis=0), models.var(axis=0) / 2)
        scale = _log_error_of(counted) / counts.std(axis=0)
        if controls is None:
            # A model that lies further from the count than its replicas do is biased by the rest.
            distance = _log_rates(generated) - _log_rates(counted)
            bias = (distance**2 - (2 * scale) ** 2 * (models - counts).var(axis=0)).clip(0)
        else:  # the error elsewhere owes less to the count, so that can only widen it
            least, bias = np.sqrt(size / max(size, n_samples)), 0
            scale = np.fmax(np.nan_to_num(scale, posinf=0), least)
        return np.sqrt(scale**2 * variance + bias + 1 / _events(generated)[0])


def _log_error_of(counted: Kinetics) -> Floats:
    """The standard error ``e`` of a log count, whose exact interval is ``2 z e + e²`` wide."""
    (low, high), z = _bounds(counted).T, ndtri((1 + counted.level) / 2)
    return np.sqrt(z**2 + np.log(high / low)) - z


def _events(kinetics: Kinetics) -> tuple[Floats, Floats]:
    """Transitions and the time for them: all, those out of each state, and each pair's."""
    counts, times = kinetics.expected_counts, kinetics.time_in_state
    return (
        np.concatenate([[counts.sum()], counts.sum(axis=1), counts.ravel()]),
        np.concatenate([[times.sum()], times, times.repeat(len(times))]),
    )


def _rates(kinetics: Kinetics) -> Floats:
    rates = kinetics.rates
    return np.concatenate([[kinetics.rate], abs(rates.diagonal()), rates.clip(0).ravel()])


def _log_rates(kinetics: Kinetics) -> Floats:
    """With half a transition added, which keeps them finite and nearly unbiased."""
    counts, times = _events(kinetics)
    return np.log((counts + 0.5) / (times + kinetics.dt))


def _bounds(kinetics: Kinetics) -> Floats:
    with np.errstate(divide="ignore"):
        exits = 1 / kinetics.mean_dwell_interval[:, ::-1]
    return np.vstack([kinetics.rate_interval, exits, kinetics.rates_interval.reshape(-1, 2)])
