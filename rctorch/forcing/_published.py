"""The two-reservoir forecast of Lin, Lu, Di and Tang (2024), with their settings."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from rctorch._checks import check_choice, check_number, check_paths_fit
from rctorch.reservoir import Reservoir
from rctorch.series import Series
from rctorch.transitions import Regression, TransitionModel, TransitionSettings


class PublishedReservoir(NamedTuple):
    """One reservoir without biases, on a graph whose edges all have ``edge_weight``."""

    n_units: int
    input_scaling: float
    degree: float
    edge_weight: float
    leak_rate: float
    ridge: float  # summed over the rows


class PublishedSettings(NamedTuple):
    """The slow reservoir, and the second one, which learns the last ``window`` steps of noise."""

    slow: PublishedReservoir
    second: PublishedReservoir
    window: int


PUBLISHED_SETTINGS = {
    "Lorenz-63": PublishedSettings(
        PublishedReservoir(1000, 1.5, 3.2, 1.25 / 3000, 0.25, 1e-7),
        PublishedReservoir(800, 0.996, 0.996, 1.25 / 1.55, 0.065, 1e-7),
        window=580,
    ),
    "Lorenz-96": PublishedSettings(
        PublishedReservoir(1200, 3.0, 3.0, 1.25 / 3000, 0.45, 1e-6),
        PublishedReservoir(800, 0.996, 0.996, 1.25 / 1.25, 0.048, 1e-8),
        window=1000,
    ),
    "mixed-frequency": PublishedSettings(
        PublishedReservoir(1000, 3.0, 3.5, 1.25 / 4000, 0.2, 1e-7),
        PublishedReservoir(800, 0.996, 0.996, 1.25 / 1.88, 0.065, 1e-7),
        window=2050,
    ),
}


class PublishedMethod:
    """A slow reservoir fitted to ``training``, ``(T,)`` or ``(T, d)``, in its raw units.

    This is the paper's method for coloured noise (its Figure 3), kept for comparison.
    ``NoiseTransitionRC(noise="reservoir")`` forecasts better. The slow reservoir predicts
    ``ũ[t+1]``, a second one learns the noise ``η[t] = u[t] - ũ[t]`` from its own past, and a
    forecast is the sum of the two.

    Parameters
    ----------
    training : array of shape (T,) or (T, d)
        One recording without gaps.
    example : "Lorenz-63", "Lorenz-96" or "mixed-frequency"
        Names one of ``PUBLISHED_SETTINGS``.
    random_state : int
        Seeds the slow reservoir.

    References
    ----------
    Lin, Lu, Di and Tang, Nature Communications (2024), doi:10.1038/s41467-024-50905-w.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.forcing import PublishedMethod
    >>> x = systems.lorenz63_well(700, random_state=0)[0]
    >>> PublishedMethod(x, "Lorenz-63").forecast(x, 5, n_replicates=2).shape
    (2, 5, 1)
    """

    def __init__(self, training: ArrayLike, example: str, random_state: int = 0) -> None:
        check_choice("example", example, PUBLISHED_SETTINGS)
        self.settings = PUBLISHED_SETTINGS[example]
        values = self._read("training", training)
        self._slow = _fit(values, self.settings.slow, random_state, graph_seed=random_state)

    def separate(self, history: ArrayLike) -> np.ndarray:
        """The noise ``(T - 1, d)`` that led to each step after the first (Eq. 7)."""
        values = self._read("history", history)
        return values[1:] - self._slow.predict(Series.from_paths(values[None, :-1]))

    def relax(self, starts: ArrayLike, n_steps: int) -> np.ndarray:
        """Noise-free paths ``(n_starts, n_steps, d)`` of the slow reservoir."""
        points = np.asarray(starts, np.float64).reshape(-1, self._slow.loop.reservoir.n_inputs)
        return self._slow(self._slow.resting_starts(points), n_steps).numpy()

    def forecast(
        self, history: ArrayLike, n_steps: int, n_replicates: int = 50, random_state: int = 0
    ) -> np.ndarray:
        """Paths ``(n_replicates, n_steps, d)`` after ``history`` (Eq. 8). Some may diverge.

        Each has a second reservoir of its own, and these differ only in their input weights.
        """
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        values = self._read("history", history)[-2 * self.settings.window :]
        check_paths_fit(n_replicates, n_steps, 3 * values[0].nbytes)
        noise = self.separate(values)[-self.settings.window :]
        seeds = np.random.default_rng(random_state).integers(2**31, size=n_replicates).tolist()
        seconds = (_fit(noise, self.settings.second, seed, random_state) for seed in seeds)
        pushes = torch.cat([second(second.starts_after(noise, 1), n_steps) for second in seconds])
        value, state = self._slow.starts_after(values, n_replicates)
        return self._slow.loop(value, state, n_steps, forcing=pushes, noise_scale=0).paths.numpy()

    def _read(self, name: str, series: ArrayLike) -> np.ndarray:
        values = np.asarray(series, np.float64)
        fewest = self.settings.window + 1
        if values.ndim not in (1, 2) or len(values) < fewest or not np.isfinite(values).all():
            raise ValueError(
                f"{name} must be one recording without gaps, (T,) or (T, d), of at least "
                f"{fewest} steps; got shape {values.shape}."
            )
        return values.reshape(len(values), -1)


def _fit(
    values: np.ndarray, own: PublishedReservoir, seed: int, graph_seed: int
) -> TransitionModel:
    """The published regression, in a loop that draws no noise."""
    reservoir, wired = (
        Reservoir(
            values.shape[1],
            own.n_units,
            leak_rate=own.leak_rate,
            input_scaling=own.input_scaling,
            bias_scaling=0.0,
            degree=own.degree,
            signed=False,
            random_state=each,
            dtype=torch.float64,
        )
        for each in (seed, graph_seed)
    )
    # At a degree near one the radius is zero or one by chance, so the weight is what is fixed.
    reservoir.set_adjacency(own.edge_weight * wired.adjacency().sign())
    settings = TransitionSettings(
        ridge=own.ridge, noise="pooled", noise_scale=0.0, variant="paper", memory=1.0
    )
    regression = Regression(Series.from_paths(values[None]), reservoir, settings, [])
    return TransitionModel(*regression.solve(settings))
