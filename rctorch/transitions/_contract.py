"""What every generator of paths offers, so that no caller asks which kind it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from rctorch._backend import Stateful, recording
from rctorch._checks import check_number, check_paths_fit
from rctorch.kinetics import Kinetics
from rctorch.series import Series
from rctorch.transitions._settings import TransitionSettings

Starts = tuple[Any, ...]


class PathModel(Stateful, ABC):
    """A module that generates paths from starts: the ``module_`` of a ``NoiseTransitionRC``.

    Values are in the standardised columns of the estimator's ``coordinates_``, and time is counted
    in steps. *Starts* are a tuple. Its first entry holds the present values ``(B, d)``, and the
    others hold whatever else this kind of model remembers.

    Attributes
    ----------
    horizon : int
        The steps for which the noise itself can be forecast; zero where it is random.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)
    >>> module = NoiseTransitionRC(random_state=0).fit(x).module_
    >>> module(module.stationary_starts(8, seed=0), n_steps=100, seed=1).shape
    torch.Size([8, 100, 1])
    """

    horizon: int = 0
    can_refit: ClassVar[bool] = False

    @abstractmethod
    def stream(
        self, starts: Starts, n_steps: int, seed: int, controls: Tensor | None, noisy: bool
    ) -> Iterator[Tensor]:
        """The paths of ``forward`` as stretches of time ``(B, T_i, d)``, each of bounded size.

        Unless ``noisy``, they follow the slow dynamics alone.
        """

    @abstractmethod
    def stationary_starts(self, n_paths: int, seed: int, controls: Tensor | None = None) -> Starts:
        """Starts whose paths are stationary from their first step.

        ``controls`` are held constant: ``(k,)``, or ``(n_paths, k)``.
        """

    @abstractmethod
    def starts_after(
        self, history: np.ndarray, n_paths: int, controls: np.ndarray | None = None
    ) -> Starts:
        """Starts that continue a gap-free ``history`` ``(T, d)``, with ``controls`` ``(T, k)``."""

    @abstractmethod
    def resting_starts(self, values: np.ndarray) -> Starts:
        """Starts that have stood still at ``values`` ``(B, d)``."""

    @abstractmethod
    def predict(self, series: Series) -> np.ndarray:
        """For each row of a compact series, the slow dynamics' value for the next step."""

    def refit(self, series: Series, settings: TransitionSettings) -> "PathModel":
        """A model of the same make, learned from a compact ``series``, if ``can_refit``.

        Intervals call it a few dozen times. Without it, they are those of counting.
        """
        raise NotImplementedError

    def exact_kinetics(
        self, counted: Kinetics, seed: int, controls: Tensor | None
    ) -> Kinetics | None:
        """The kinetics, where they need no simulation. ``counted`` are the training data's."""
        return None

    def exact_chance(self, starts: Starts, n_steps: int, controls: Tensor | None) -> float | None:
        """The chance of a transition within ``n_steps``, where it needs no simulation."""
        return None

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value that a path can take in each column."""
        return np.array([-np.inf]), np.array([np.inf])

    def forward(
        self, starts: Starts, n_steps: int, seed: int = 0, controls: Tensor | None = None
    ) -> Tensor:
        """Generate the ``n_steps`` values that follow ``starts``.

        Parameters
        ----------
        starts : tuple
            From ``stationary_starts``, ``starts_after`` or ``resting_starts``.
        n_steps : int
        seed : int
            Decides every draw.
        controls : tensor of shape (k,), (n_steps, k) or (B, n_steps, k), optional
            For a model that was fitted with controls: their standardised values, which are either
            constant or given for each step.

        Returns
        -------
        tensor of shape (B, n_steps, d)
        """
        if not recording():
            check_number("n_steps", n_steps, 1, integer=True)
            values = starts[0]
            check_paths_fit(len(values), n_steps, 2 * values[0].nbytes, values.device)
            if controls is not None and controls.shape[-2:-1] not in ((), (1,), (n_steps,)):
                raise ValueError(
                    f"controls must have shape (k,), ({n_steps}, k) or (B, {n_steps}, k); "
                    f"got {tuple(controls.shape)}."
                )
        return torch.cat(list(self.stream(starts, n_steps, seed, controls, True)), dim=1)

    @torch.no_grad()
    def blocks(
        self,
        starts: Starts,
        n_steps: int,
        seed: int = 0,
        noisy: bool = True,
        verbose: bool = False,
        controls: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """``stream`` without gradients, and with a progress bar if ``verbose``."""
        blocks = self.stream(starts, n_steps, seed, controls, noisy)
        yield from tqdm(blocks, desc="paths", unit="block") if verbose else blocks

    def simulate(
        self, n_paths: int, n_steps: int, seed: int, controls: Tensor | None = None
    ) -> np.ndarray:
        """An array of paths ``(n_paths, n_steps, d)``, stationary at the first ``controls``."""
        first = None if controls is None else during(controls, 0, 1)[:, 0]
        starts = self.stationary_starts(n_paths, seed, first)
        blocks = self.blocks(starts, n_steps, seed, controls=controls)
        return np.concatenate([block.numpy(force=True) for block in blocks], axis=1)


def during(controls: Tensor | None, first: int, n_steps: int) -> Tensor:
    """The ``controls`` of these steps, ``(B, n_steps, k)``, with axes of one where they repeat."""
    if controls is None:
        raise ValueError("This model was fitted with controls, so it needs them: pass controls=.")
    controls = controls[(None,) * (3 - controls.ndim)]
    return controls if controls.shape[1] == 1 else controls[:, first : first + n_steps]
