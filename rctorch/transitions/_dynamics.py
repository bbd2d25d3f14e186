"""The fitted model together with a learned forcing, and which of the two answers each request."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch.forcing import ForcedModel
from rctorch.series import Series
from rctorch.transitions._comparison import Comparison, Reference
from rctorch.transitions._findings import FitWarning
from rctorch.transitions._model import TransitionModel

_FAR_OUTSIDE = 0.25  # of the training range


@dataclass(frozen=True)
class Dynamics:
    """``forced`` forecasts if it has a horizon, and also samples if ``samples_forcing`` is set.

    Everything else falls to ``model``. Values are in standardised columns, and paths come as
    blocks of time.
    """

    model: TransitionModel
    forced: ForcedModel | None = None
    samples_forcing: bool = False

    def export(self) -> dict[str, Any]:
        return {
            "model": self.model.export(),
            "forced": self.forced and self.forced.export(),
            "samples_forcing": self.samples_forcing,
        }

    @classmethod
    def restore(cls, exported: Mapping[str, Any], device: torch.device) -> "Dynamics":
        forced = exported["forced"] and ForcedModel.restore(exported["forced"]).to(device)
        model = TransitionModel.restore(exported["model"]).to(device)
        return cls(model, forced, exported["samples_forcing"])

    @property
    def horizon(self) -> int:
        return self.forced.horizon if self.forced else 0

    @property
    def generator(self) -> TransitionModel | ForcedModel:
        return self.forced if self.forced and self.samples_forcing else self.model

    def with_forced_sampling(
        self, reference: Reference, seed: int, check: Comparison | None
    ) -> tuple["Dynamics", Comparison | None]:
        """Let the learned forcing sample, unless its free runs die down or blow up.

        Nothing else is judged: they rightly reach wells that a short recording never saw. If they
        take over, their comparison takes the place of the model's ``check``.
        """
        forced = replace(self, samples_forcing=True)
        own = forced.compare(reference, seed)
        return (forced, check and own) if 0.8 < own.step_ratio < 1.25 else (self, check)

    def compare(self, reference: Reference, seed: int) -> Comparison:
        return reference.compare(self.generator, reference.simulate(self.generator, seed))

    def stationary(self, n_paths: int, n_steps: int, seed: int, verbose: bool) -> Iterable[Tensor]:
        if isinstance(self.generator, ForcedModel):
            return self.generator.blocks(n_paths, n_steps, seed, verbose)
        starts = self.model.stationary_starts(n_paths, seed)
        return self.model.blocks(starts, n_steps, seed, verbose=verbose)

    def continuations(
        self, history: np.ndarray, n_paths: int, n_steps: int, seed: int, verbose: bool
    ) -> Iterable[Tensor]:
        """Paths that follow a gap-free ``history`` ``(T, d)``."""
        if self.forced and self.horizon:
            return [self.forced.forecast(self._tensor(history), n_steps, n_paths, seed)]
        low, high = (x.numpy(force=True) for x in (self.model.loop.lower, self.model.loop.upper))
        beyond = np.maximum(low - history[-1], history[-1] - high)
        if (beyond > _FAR_OUTSIDE * (high - low)).any():
            warnings.warn(
                "X ends far outside the range of the training data, where the model knows nothing: "
                "its paths jump back into that range. Check the units, or fit data that covers it.",
                FitWarning,
                stacklevel=3,
            )
        starts = self.model.starts_after(history, n_paths)
        return self.model.blocks(starts, n_steps, seed, verbose=verbose)

    def relaxations(self, starts: np.ndarray, n_steps: int) -> Iterable[Tensor]:
        """Noise-free paths from ``starts`` ``(B, d)``."""
        if self.forced and self.horizon:
            value = self._tensor(starts)
            no_forcing = value.new_zeros((len(value), n_steps, value.shape[1]))
            return [self.forced.drift.integrate(value, no_forcing)]
        return self.model.blocks(self.model.resting_starts(starts), n_steps, noisy=False)

    def predict(self, series: Series) -> np.ndarray:
        """For each row of a compact series, the slow model's value for the next step."""
        if not self.horizon:
            return self.model.predict(series)
        (steps,) = self.relaxations(series.values, 1)
        return steps[:, 0].numpy(force=True)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.model.start_values.device)
