"""Signals that jump between flat levels, as instruments record them, with the truth behind each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from rctorch._backend import Floats, Integers
from rctorch._checks import check_choice, check_memory, check_number

ARTEFACTS = ("clean", "coloured", "filtered", "hum", "drift", "missing", "short")
_RUN_IN = 200  # samples in which a filter settles


@dataclass(frozen=True)
class LevelSignal:
    """A simulated recording and its truth.

    Attributes
    ----------
    data : (T,) or, for short traces, (R, T, 1) array
    labels : (T,) or (R, T) array
        The true level of each sample.
    levels : (K,) array
    dwell, noise : float
        The chain's mean dwell in samples, and the noise's deviation in mean spacings.
    artefact : str

    Examples
    --------
    >>> from rctorch import systems
    >>> made = systems.level_signal(5000, noise=0.2, artefact="clean", random_state=0)
    >>> print((made.data - made.levels[made.labels]).std().round(2))
    0.2
    """

    data: Floats
    labels: Integers
    levels: Floats
    dwell: float
    noise: float
    artefact: str

    @property
    def rate(self) -> float:
        """The share of steps between successive samples at which the level changes."""
        return float(np.mean(np.diff(self.labels) != 0))


def level_signal(
    n_steps: int = 50_000,
    *,
    n_levels: int | None = None,
    dwell: float | None = None,
    noise: float | None = None,
    artefact: str | None = None,
    random_state: Any = None,
) -> LevelSignal:
    """Simulate jumps between neighbouring levels. What is left as None is drawn at random.

    Parameters
    ----------
    n_steps : int
        The number of samples.
    n_levels : int, optional
        Drawn from 2 to 8. The spacings are uneven, between 0.7 and 1.3 before their mean is made 1.
    dwell : float, optional
        The mean dwell in samples, drawn log-uniformly from 10 to 300. Each level's own is within a
        factor of 1.5 of it.
    noise : float, optional
        The deviation of the recorded noise, in mean spacings. Drawn from 0.1 to 0.7 for two levels,
        and from 0.1 to 0.4 for more.
    artefact : str, optional
        "clean" is white noise. "coloured" noise keeps 50 to 90% of its value from one sample to the
        next. "filtered" passes jumps and noise through a four-pole Bessel filter at 10 to 25% of
        the sampling rate. "hum" adds a sine of 0.2 to 0.6 spacings and its third harmonic. "drift"
        adds a ramp, a slow wave or a random walk that spans 0.5 to 1.5 spacings. "missing" makes
        5% of the samples NaN. "short" cuts the recording into traces of 100 to 500 samples.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    LevelSignal

    Examples
    --------
    >>> from rctorch import systems
    >>> made = systems.level_signal(10_000, n_levels=3, artefact="hum", random_state=0)
    >>> made.data.shape, made.levels.shape
    ((10000,), (3,))
    """
    check_number("n_steps", n_steps, 500, integer=True)
    check_number("n_levels", n_levels, 2, integer=True, also=[None])
    check_number("dwell", dwell, 1.5, also=[None])
    check_number("noise", noise, 0, also=[None])
    check_choice("artefact", artefact, [*ARTEFACTS, None])
    check_memory(64.0 * n_steps, f"{n_steps:,} steps", "Ask for fewer steps at a time.")
    rng = np.random.default_rng(random_state)
    n_levels = n_levels or int(rng.integers(2, 9))
    dwell = dwell or float(10 * 30 ** rng.random())
    noise = rng.uniform(0.1, 0.7 if n_levels == 2 else 0.4) if noise is None else noise
    artefact = artefact or ARTEFACTS[rng.integers(len(ARTEFACTS))]
    spacings = rng.uniform(0.7, 1.3, n_levels - 1)
    levels = np.append(0, spacings.cumsum() / spacings.mean())
    labels = _walk(n_steps + _RUN_IN, dwell * 1.5 ** rng.uniform(-1, 1, n_levels), rng)
    data, labels = _recorded(levels[labels], noise, artefact, rng)[_RUN_IN:], labels[_RUN_IN:]
    if artefact == "short":
        length = int(rng.integers(100, 501))
        labels = labels[: n_steps // length * length].reshape(-1, length)
        data = data[: labels.size].reshape(-1, length, 1)
    return LevelSignal(data, labels, levels, dwell, noise, artefact)


def _walk(n_steps: int, dwells: Floats, rng: np.random.Generator) -> Integers:
    """A reflected random walk over the levels, with geometric dwells."""
    n_visits, cycle = int(2 * n_steps / dwells.min()) + 100, 2 * len(dwells) - 2
    phase = (rng.integers(cycle) + rng.choice([-1, 1], n_visits).cumsum()) % cycle
    visits = np.minimum(phase, cycle - phase)
    lengths = rng.geometric(1 / dwells[visits])
    needed = np.searchsorted(lengths.cumsum(), n_steps) + 1
    return np.repeat(visits[:needed], lengths[:needed])[:n_steps]


def _recorded(clean: Floats, noise: float, artefact: str, rng: np.random.Generator) -> Floats:
    errors, time = rng.standard_normal(len(clean)), np.arange(len(clean))
    if artefact == "coloured":
        errors = signal.lfilter([1], [1, -rng.uniform(0.5, 0.9)], errors)
    elif artefact == "filtered":
        bessel = signal.bessel(4, rng.uniform(0.2, 0.5), norm="mag")
        clean, errors = signal.lfilter(*bessel, [clean, errors])
    data = clean + noise * errors / errors.std()
    if artefact == "hum":
        phase = 2 * np.pi * (time / rng.uniform(10, 200) + rng.random())
        data += rng.uniform(0.2, 0.6) * (np.sin(phase) + 0.2 * np.sin(3 * phase))
    elif artefact == "drift":
        wave = np.sin(2 * np.pi * (rng.uniform(1, 3) * time / len(time) + rng.random()))
        shape = (time, wave, rng.standard_normal(len(time)).cumsum())[rng.integers(3)]
        data += rng.uniform(0.5, 1.5) * (shape - shape.mean()) / np.ptp(shape)
    elif artefact == "missing":
        data[rng.random(len(data)) < 0.05] = np.nan
    return data
