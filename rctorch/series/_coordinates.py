"""The map between a user's units and the standardised columns that models work in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import Floats, Integers
from rctorch._checks import check_number
from rctorch.series._reading import Recordings
from rctorch.series._series import Series

Periodic = Mapping[Any, float] | float | None

_SAMPLES = 100_000


def short_way(later: Floats, earlier: Floats, periods: Floats) -> Floats:
    """``later - earlier`` in float64, the short way round in the columns that have ``periods``."""
    change, angles = np.subtract(later, earlier, dtype=np.float64), np.flatnonzero(periods)
    change[..., angles] -= periods[angles] * np.round(change[..., angles] / periods[angles])
    return change


def read_periods(periodic: Periodic, recordings: Recordings) -> Floats:
    """One period per column, zero where there is none, from ``{column: period}`` or one for all."""
    periods = np.zeros(recordings.series.n_columns)
    for_all: Any = {} if periodic is None else dict.fromkeys(range(len(periods)), periodic)
    for column, period in (periodic if isinstance(periodic, Mapping) else for_all).items():
        check_number("The period in periodic={column: period}", period, 0, above=True)
        periods[recordings.find(f"periodic names column {column!r}, which", column)] = period
    return periods


@dataclass(frozen=True)
class Coordinates:
    """Standardises plain columns, drops constant ones, and puts angles on the unit circle.

    The encoded columns are the plain ones, then a cosine and a sine for each angle. An angle comes
    back within one period from its ``offset``.
    """

    offset: Floats
    scale: Floats
    periods: Floats

    @classmethod
    def fit(
        cls,
        series: Series,
        periods: Floats,
        standardise: bool = True,
        including: Floats | None = None,
    ) -> "Coordinates":
        """A column counts as varying also if only the points in ``including`` differ in it."""
        extremes = [*series.extremes, *([] if including is None else including)]
        lowest = np.min(extremes, axis=0)
        span = np.max(extremes, axis=0) - lowest
        varies = span > 8 * np.finfo(np.float64).eps * np.abs(lowest)
        if not varies.any():
            raise ValueError(
                f"X is constant over its {series.n_samples} sample(s): it has no dynamics. "
                "Check that the right column was selected."
            )
        columns = np.ascontiguousarray(series.samples(_SAMPLES).T)
        unit = (columns - lowest[:, None]) / np.where(varies, span, 1)[:, None]  # cannot overflow
        offset = lowest + span * unit.mean(axis=1)
        scale = span * np.maximum(unit.std(axis=1), 1e-4)
        if not standardise:
            offset, scale = np.where(varies, 0.0, lowest), np.ones_like(scale)
        branch = np.where(lowest < 0, -periods / 2, 0.0)
        return cls(np.where(periods > 0, branch, offset), scale * varies, periods)

    @cached_property
    def plain(self) -> Integers:
        return np.flatnonzero((self.scale > 0) & (self.periods == 0))

    @property
    def angles(self) -> Integers:
        return np.flatnonzero(self.periods > 0)

    @property
    def circles(self) -> list[int]:
        """The encoded column of each angle's cosine."""
        return [len(self.plain) + 2 * i for i in range(len(self.angles))]

    def encode(self, values: Floats) -> Floats:
        """``(..., d)`` in the user's units to encoded columns, in float64."""
        plain, angles = self.plain, self.angles
        encoded = values - self.offset if self.is_affine else (values - self.offset)[..., plain]
        encoded /= self.scale[plain]
        if not len(angles):
            return encoded
        phase = values[..., angles] * (2 * np.pi / self.periods[angles])
        pairs = np.stack([np.cos(phase), np.sin(phase)], axis=-1)
        return np.concatenate([encoded, pairs.reshape(*phase.shape[:-1], -1)], axis=-1)

    def encode_series(self, series: Series) -> Series:
        return replace(series, values=self.encode(series.values))

    def decode(self, encoded: Floats) -> Floats:
        """The inverse of ``encode``."""
        if self.is_affine:
            values: Floats = encoded * self.scale
            values += self.offset
            return values
        plain, angles = self.plain, self.angles
        values = np.broadcast_to(self.offset, (*encoded.shape[:-1], len(self.offset))).copy()
        values[..., plain] += encoded[..., : len(plain)] * self.scale[plain]
        phase = np.arctan2(encoded[..., len(plain) + 1 :: 2], encoded[..., len(plain) :: 2])
        periods = self.periods[angles]
        values[..., angles] += (phase * periods / (2 * np.pi) - self.offset[angles]) % periods
        return values

    def decode_into(self, target: Tensor, encoded: Tensor) -> None:
        """Write ``decode(encoded)`` to ``target``, on the card if that is where ``encoded`` is."""
        if self.is_affine and not encoded.is_cpu:
            offset, scale = (torch.tensor(x).to(encoded.device) for x in (self.offset, self.scale))
            target.copy_(torch.addcmul(offset, encoded, scale))
        elif self.is_affine and target.is_cpu and target.dtype == torch.float64:
            # Whole rows at a time, because NumPy is slow to broadcast along a short last axis.
            rows, n_steps = target.numpy().reshape(len(target), -1), target.shape[1]
            np.multiply(encoded.numpy().reshape(rows.shape), np.tile(self.scale, n_steps), out=rows)
            rows += np.tile(self.offset, n_steps)
        elif target.is_cpu:
            target.numpy()[...] = self.decode(encoded.numpy(force=True))
        else:
            target.copy_(torch.from_numpy(self.decode(encoded.numpy(force=True))))

    def difference(self, later: Floats, earlier: Floats) -> Floats:
        """``later - earlier`` in the user's units, the short way round for angles."""
        return short_way(later, earlier, self.periods).astype(later.dtype, copy=False)

    @property
    def is_affine(self) -> bool:
        return len(self.plain) == len(self.scale)
