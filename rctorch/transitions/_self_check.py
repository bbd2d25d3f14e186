"""Learn a model, compare its paths with the data, and try alternatives on a miss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from rctorch.kinetics import Kinetics, Labeller
from rctorch.series import Series
from rctorch.transitions._calibration import reweight_transitions, scale_noise
from rctorch.transitions._comparison import Comparison, Reference
from rctorch.transitions._contract import PathModel
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._regression import is_smooth, regress
from rctorch.transitions._settings import TransitionSettings, is_auto
from rctorch.transitions._steering import learn_steered
from rctorch.transitions._wiring import with_scalings

FEWEST_TO_CHECK = 200
_SEARCH_SAMPLES = 200_000
_LONGEST_SETTLING = 20_000
# How close, in log, a reservoir must come unaided to the rates of levels: overall, and per level.
_CLOSE_RATE, _CLOSE_DWELL = 0.08, 0.12


class Fit(NamedTuple):
    """A model, the settings it ended with, and the result of its check if it had one."""

    model: PathModel
    settings: TransitionSettings
    comparison: Comparison | None = None

    @property
    def mismatch(self) -> float:
        return self.comparison.mismatch if self.comparison else 0.0

    @property
    def passes(self) -> bool:
        return not (self.comparison and self.comparison.misses)


@dataclass(frozen=True)
class Learner:
    """Fits models to a compact, standardised series."""

    series: Series
    labeller: Labeller
    counted: Kinetics  # in the series, per step
    circles: list[int]
    seed: int
    device: torch.device

    @torch.no_grad()
    def learn(self, given: TransitionSettings, self_check: bool, verbose: bool = False) -> Fit:
        """Fit with the ``given`` settings; the self-check varies only those that are "auto"."""
        checkable = self.series.n_samples >= FEWEST_TO_CHECK and self.series.typical_length >= 4
        with tqdm(desc="fit", unit="model", disable=not verbose) as bar:
            reference = None
            if self_check and checkable:
                reference = Reference(self.series, self.labeller, True)
            may_steer = given.variant != "paper" and len(self.labeller.centres) > 1
            has_levels = may_steer and self.counted.is_hidden
            best = (self._for_levels if has_levels else self.attempt)(given, reference)
            bar.update()
            if best.passes or (has_levels and self.series.controls is not None):
                return best
            if may_steer and best.comparison and best.comparison.trend > 1:
                return self._steered(given, reference)
            # One-step error cannot rank generators, but paths can.
            for settings in _alternatives(given, self.series, has_levels):
                best = min(best, self.attempt(settings, reference), key=lambda fit: fit.mismatch)
                bar.update()
                if best.passes:
                    break
            return best

    def _for_levels(self, given: TransitionSettings, reference: Reference | None) -> Fit:
        """The reservoir alone if it finds the rates with no calibration, and else a steered one."""
        if reference is None or self.series.controls is not None:
            return self._steered(given, reference)
        part = replace(self, series=self.series.portion(_SEARCH_SAMPLES))
        model, settings, _ = part.attempt(given, None)
        found = reference.check(model, self.seed)
        alone = Fit(model, settings, found)
        # The paths' own rates are uncertain, by about half the data's error, which counts too.
        rate = abs(np.log(found.rate_ratio)) + found.rate_error / 2
        dwell = np.abs(np.log(found.dwell_ratios)).max()
        is_close = alone.passes and rate < _CLOSE_RATE and dwell < _CLOSE_DWELL
        return alone if is_close else self._steered(given, reference)

    def _steered(self, given: TransitionSettings, reference: Reference | None) -> Fit:
        data = (self.series, self.labeller, self.counted)
        model, settings = learn_steered(*data, given, self.circles, self.seed)
        return Fit(model, settings, reference.check(model, self.seed) if reference else None)

    def attempt(self, settings: TransitionSettings, reference: Reference | None) -> Fit:
        """One regression; with a reference, also the calibration of its rates and a comparison."""
        settings = with_scalings(settings, self.series.n_columns)
        regression, settings = regress(self.series, settings, self.circles, self.seed, self.device)
        model = TransitionModel(*regression.solve(settings))
        if model.response:
            dwell = int(self.counted.time_in_state.sum()) // max(1, self.counted.n_transitions)
            model.response.settling_steps = min(2 * dwell, _LONGEST_SETTLING)
        if reference is None:
            return Fit(model, settings)
        if not is_auto(settings.noise_scale):
            paths = reference.simulate(model, self.seed)
        elif settings.noise == "pooled":
            model, paths = scale_noise(model, reference, self.seed)
        else:
            model, paths = reweight_transitions(model, regression, reference, self.seed)
        return Fit(model, settings, reference.compare(model, paths))


def _alternatives(
    given: TransitionSettings, series: Series, has_levels: bool
) -> Iterator[TransitionSettings]:
    """Other settings for the reservoir alone. Wells behind a slow filter can pass for levels."""
    if is_auto(given.ridge) and given.variant != "paper" and is_smooth(series):
        yield replace(given, dither=0.1, ridge=1e-7)  # or paths ring with what was amplified
    if given.noise != "pooled" and not has_levels:
        yield replace(given, leaf_size=30)  # rare jumps need their own leaves
