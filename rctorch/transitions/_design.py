"""How a recording was made, so that a model can be recorded in the same way."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from rctorch._backend import Floats, Integers
from rctorch.series import Series
from rctorch.transitions._contract import PathModel


@dataclass(frozen=True)
class Design:
    """The ``lengths`` of the gap-free stretches, and the standardised ``controls`` along them."""

    lengths: Integers
    controls: Floats | None = None

    @classmethod
    def of(cls, series: Series, at_most: int = 2**18) -> "Design":
        """Of a series, or of ``at_most`` of its samples."""
        controls = series.controls
        if controls is not None:
            controls = replace(series, values=controls).samples()
        return cls(series.lengths, controls).shortened(at_most)

    def shortened(self, at_most: int) -> "Design":
        """The first stretches, along which the whole protocol runs faster."""
        n_samples = int(self.lengths.sum())
        if n_samples <= at_most:
            return self
        lengths = np.diff(self.lengths.cumsum().clip(max=at_most), prepend=0)
        rows = np.arange(at_most) * n_samples // at_most
        return Design(lengths[lengths > 0], None if self.controls is None else self.controls[rows])

    def record(self, model: PathModel, n_paths: int, n_steps: int, seed: int) -> Series:
        """Paths cut as the data is by its gaps, so that both lose the same at the cuts.

        Under controls, each path takes up the recorded protocol at another point.
        """
        whole = np.append(0, self.lengths.cumsum())
        if self.controls is None:
            like = Series(np.empty((0, 0)), np.stack([whole[:-1], whole[1:]], axis=1))
            return Series.from_paths(model.simulate(n_paths, n_steps, seed)).cut_like(like)
        rows = (np.arange(n_paths)[:, None] * whole[-1] // n_paths + np.arange(n_steps)) % whole[-1]
        protocols = torch.from_numpy(self.controls[rows - 1])  # each drives the next row
        paths = Series.from_paths(model.simulate(n_paths, n_steps, seed, protocols))
        cuts = np.append(paths.segments[:, 0], np.flatnonzero(np.isin(rows, whole)))
        return replace(Series.from_breaks(paths.values, cuts), controls=self.controls[rows.ravel()])
