"""The two-reservoir forecast of Lin, Lu, Di and Tang (2024), with their settings."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rctorch._backend import State, scan
from rctorch._checks import check_choice, check_memory, check_number
from rctorch.forcing._regression import ridge_path, triangle
from rctorch.reservoir import Reservoir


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

    This is the paper's method for coloured noise (its Figure 3), kept for comparison. ``example``
    names one of ``PUBLISHED_SETTINGS``. ``NoiseTransitionRC(noise="reservoir")`` forecasts better.
    """

    def __init__(self, training: ArrayLike, example: str, random_state: int = 0) -> None:
        check_choice("example", example, PUBLISHED_SETTINGS)
        self.settings = PUBLISHED_SETTINGS[example]
        values = self._read("training", training)
        self._slow = _Map(values, self.settings.slow, random_state, graph_seed=random_state)

    def separate(self, history: ArrayLike) -> np.ndarray:
        """The noise ``(T - 1, d)`` that led to each step after the first (Eq. 7)."""
        values = self._read("history", history)
        return (values[1:] - self._slow.predict(values[:-1])).numpy()

    def relax(self, starts: ArrayLike, n_steps: int) -> np.ndarray:
        """Noise-free paths ``(n_starts, n_steps, d)`` of the slow reservoir."""
        check_number("n_steps", n_steps, 1, integer=True)
        points = torch.tensor(np.asarray(starts, np.float64)).reshape(-1, 1, self._slow.n_columns)
        resting = points.expand(-1, self.settings.window, -1)
        return self._slow.run(resting, torch.zeros_like(points).expand(-1, n_steps, -1)).numpy()

    def forecast(
        self, history: ArrayLike, n_steps: int, n_replicates: int = 50, random_state: int = 0
    ) -> np.ndarray:
        """Paths ``(n_replicates, n_steps, d)`` after ``history`` (Eq. 8). Some may diverge.

        Each has a second reservoir of its own, and these differ only in their input weights.
        """
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        values = self._read("history", history)[-2 * self.settings.window :]
        n_bytes = 8.0 * n_replicates * (3 * n_steps * values.shape[1] + self.settings.slow.n_units)
        check_memory(n_bytes, f"{n_replicates:,} forecasts", "Ask for fewer paths or steps.")
        noise = torch.from_numpy(self.separate(values))[-self.settings.window :]
        silence = noise.new_zeros(1, n_steps, noise.shape[1])
        seeds = np.random.default_rng(random_state).integers(2**31, size=n_replicates).tolist()
        seconds = (_Map(noise, self.settings.second, seed, random_state) for seed in seeds)
        pushes = torch.cat([second.run(noise[None], silence) for second in seconds])
        return self._slow.run(values[None], pushes).numpy()

    def _read(self, name: str, series: ArrayLike) -> Tensor:
        values = np.asarray(series, np.float64)
        fewest = self.settings.window + 1
        if values.ndim not in (1, 2) or len(values) < fewest or not np.isfinite(values).all():
            raise ValueError(
                f"{name} must be one recording without gaps, (T,) or (T, d), of at least "
                f"{fewest} steps; got shape {values.shape}."
            )
        return torch.from_numpy(values.reshape(len(values), -1).copy())


class _Map:
    """A reservoir with a readout from ``[u, r]`` to the next ``u``: no intercept, no washout."""

    def __init__(
        self, values: Tensor, settings: PublishedReservoir, seed: int, graph_seed: int
    ) -> None:
        self.n_columns = values.shape[1]
        self.reservoir, wired = (
            Reservoir(
                self.n_columns,
                settings.n_units,
                leak_rate=settings.leak_rate,
                input_scaling=settings.input_scaling,
                bias_scaling=0.0,
                degree=settings.degree,
                signed=False,
                random_state=each,
                dtype=torch.float64,
            )
            for each in (seed, graph_seed)
        )
        # At a degree near one the radius is zero or one by chance, so the weight is what is fixed.
        self.reservoir.set_adjacency(settings.edge_weight * wired.adjacency().sign())
        factor = triangle(torch.cat([self._features(values[:-1]), values[1:]], dim=1))
        self.readout = ridge_path(factor, self.n_columns, values.new_tensor([settings.ridge]))[0]

    def predict(self, values: Tensor) -> Tensor:
        return self._features(values) @ self.readout

    def run(self, histories: Tensor, pushes: Tensor) -> Tensor:
        """Continue ``histories``, one or ``(B, T, d)``, adding ``pushes`` ``(B, n_steps, d)``."""
        leak_rate = self.reservoir.leak_rate[:, None]

        def advance(carried: State, given: State) -> tuple[State, Tensor]:
            state = self.reservoir.step(carried[0], carried[1], leak_rate)
            value = self.readout.T @ torch.cat([carried[0], state]) + given[0]
            return (value, state), value

        start = (histories[:, -1], self.reservoir(histories[:, :-1])[:, -1])
        carried = tuple(part.expand(len(pushes), -1).T.contiguous() for part in start)
        _, paths = scan(advance, carried, pushes.shape[1], [pushes.permute(1, 2, 0)])
        return paths.permute(2, 0, 1)

    def _features(self, values: Tensor) -> Tensor:
        return torch.cat([values, self.reservoir(values)], dim=1)
