"""The estimator of noise-induced transitions."""

from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rctorch import forcing, transitions
from rctorch._backend import device_for
from rctorch._checks import check_choice, check_device, check_number, draw_seed
from rctorch.estimators._noise_paths import GeneratingMixin
from rctorch.estimators._series_format1 import migrate_format1
from rctorch.estimators._series_input import check_enough_steps, fit_controls, validated_recordings
from rctorch.estimators._storage import SavedEstimator
from rctorch.kinetics import (
    Cores,
    Drift,
    Dwells,
    Kinetics,
    Prepared,
    Tally,
    prepare,
    restore_labeller,
    warn_of,
)
from rctorch.series import (
    Controls,
    Coordinates,
    IndexStep,
    Periodic,
    Recordings,
    read_periods,
    screen,
)
from rctorch.transitions import Comparison, Design, Frame, TransitionSettings

_PARTS: dict[str, Any] = {
    "settings_": TransitionSettings,
    "check_": Comparison,
    "controls_": Controls,
    "coordinates_": Coordinates,
    "drift_": Drift,
    "_design": Design,
    "_frame": Frame,
}


@dataclass(eq=False, repr=False)
class NoiseTransitionRC(OneToOneFeatureMixin, TransformerMixin, GeneratingMixin, SavedEstimator):
    """Learn the slow dynamics and the noise of a recording, and generate new paths from them.

    A reservoir predicts the next value ``ũ[t+1]`` from the past. What it leaves,
    ``η[t+1] = u[t+1] - ũ[t+1]``, is the noise, and a new path feeds ``ũ + η`` back with recorded
    ``η``. Where the signal jumps between levels faster than that can follow, a hidden Markov chain
    steers the reservoir. "auto" is chosen from the data, and a value that you give is used as
    given.

    Parameters
    ----------
    n_units : int
        The size of the reservoir. Units with memory are dropped if the data has none. The
        reservoirs that learn a forcing have up to 2.5 times as many.
    leak_rate : "auto", float or (low, high)
        One rate for all units, or a log-uniform range. "auto" mixes time scales.
    input_scaling, bias_scaling : "auto" or float
        Input weights and biases are uniform on plus or minus these. Columns are standardised.
    spectral_radius, degree : float
        Of the reservoir's random graph.
    ridge : "auto" or float
        The penalty per row of data. "auto" is chosen on held-out time.
    noise : "conditional", "pooled" or "reservoir"
        Residuals are drawn from like situations, or from all. "reservoir" learns the noise as a
        forcing with a future of its own, and is "conditional" if that proves unpredictable.
    noise_scale : "auto" or float
        Multiplies the noise. "auto" is 1, and lets the self-check calibrate the rates.
    self_check : bool
        Compare generated paths with the data, and try other values of "auto" settings on a miss.
    states : (K,) or (K, d), optional
        The states between which transitions count. By default they are found.
    n_states : "auto" or int
        How many states to find.
    method : "auto", "levels" or "wells"
        Whether the signal jumps between flat levels, or moves smoothly between wells. "auto" is
        decided on held-out samples, as in ``kinetics.measure``. The published variant and
        ``noise="reservoir"`` take it to mean "wells".
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    variant : "standard" or "paper"
        "paper" is the method as published: raw units, no intercept, equal edge weights, no washout
        or range limit, and ``ridge`` summed over the rows. See ``from_paper``.
    dt : "auto" or float
        The sampling interval, which is the unit of all rates and times. "auto" is the step of a
        pandas time index, in seconds for dates, and otherwise 1.
    device : "cpu" or "cuda"
    random_state : int, optional
        Seeds the fit, and any later draw that is given no seed of its own.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    stable_states_ : (K, d) array
        Under controls that move them, their positions at the controls' mean.
    labeller_ : Labeller
        What turns a series into states: cores for wells, or a hidden chain for levels.
    dt_ : float
        The sampling interval that is used.
    data_kinetics_ : Kinetics
        Counted in the training data.
    check_ : Comparison or None
        The self-check's result.
    drift_ : Drift
        Whether the training data's levels or rate change with time.
    settings_ : TransitionSettings
        The values that were used, chosen ones included.
    forecast_horizon_ : float
        The back-tested time for which the forcing is predictable; zero unless noise="reservoir".
    controls_ : Controls or None
        The range of the controls that ``fit`` was given.
    module_ : PathModel
        The PyTorch module behind every result, in the standardised columns of ``coordinates_``.

    References
    ----------
    Lin, Lu, Di and Tang, Nature Communications (2024), doi:10.1038/s41467-024-50905-w.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)[0]
    >>> model = NoiseTransitionRC(dt=0.01, random_state=0).fit(x)
    >>> model.stable_states_.round().tolist()
    [[-1.0], [1.0]]
    >>> model.sample(500, n_replicates=20).shape
    (20, 500, 1)
    """

    __metadata_request__fit = __metadata_request__score = {"controls": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__transform = __metadata_request__fit

    n_units: int = 200
    _: KW_ONLY
    leak_rate: float | tuple[float, float] | str = "auto"
    input_scaling: float | str = "auto"
    bias_scaling: float | str = "auto"
    spectral_radius: float = 0.2
    degree: float = 3.0
    ridge: float | str = "auto"
    noise: str = "conditional"
    noise_scale: float | str = "auto"
    self_check: bool = True
    states: Any = None
    n_states: int | str = "auto"
    method: str = "auto"
    periodic: Periodic = None
    variant: str = "standard"
    dt: float | str = "auto"
    device: str | torch.device = "cpu"
    random_state: Any = None
    verbose: bool = False

    _saved: ClassVar = {
        "module": "module_",
        "seed": "_seed",
        "single_precision": "_single_precision",
    }

    @classmethod
    def from_paper(cls, example: str, **changes: Any) -> Self:
        """The published method with the settings of one example, such as "double well"."""
        check_choice("example", example, transitions.PAPER_SETTINGS)
        return cls(**transitions.PAPER_SETTINGS[example] | changes)

    def fit(self, X: Any, y: None = None, *, controls: Any = None) -> Self:
        """Learn from a recording. A ``FitWarning`` says what the data or the model lacks.

        Parameters
        ----------
        X : array of shape (T,), (T, d) or (R, T, d), or a list of recordings
            Rows are time steps, and a row with NaN is a gap.
        y : None
            Ignored.
        controls : optional
            Known inputs, such as a force: a value or a row of values for each recording, or for
            each sample. Tables and dicts name their columns. Every later call then needs them too.

        Returns
        -------
        self
        """
        names = {field.name for field in fields(TransitionSettings)}
        settings = TransitionSettings(**{k: v for k, v in self.get_params().items() if k in names})
        settings.check()
        check_choice("self_check", self.self_check, [True, False])
        check_choice("method", self.method, ["auto", "levels", "wells"])
        if controls is not None and self.noise == "reservoir":
            raise ValueError("noise='reservoir' cannot take controls. Use noise='conditional'.")
        device, seed = check_device(self.device), draw_seed(self.random_state)
        with self._keeping_old_fit():
            recordings = validated_recordings(self, X, reset=True)
            check_enough_steps(recordings)
            prepared = self._prepare(recordings, controls)
            self.coordinates_, self.labeller_ = prepared.coordinates, prepared.labeller
            self.stable_states_, self.drift_ = prepared.states, prepared.drift
            self._counted = replace(prepared.kinetics, dt=1.0)
            self.module_, self.settings_, self.check_ = self._learn(
                prepared, settings, seed, device
            )
            self.module_.to(device)
            self._design, self._seed, self._step = Design.of(prepared.series), seed, recordings.step
            self._single_precision = recordings.series.values.dtype == np.float32
            self._tensor_device = recordings.device
        warn_of([*prepared.findings(), self.check_.warning if self.check_ else None])
        return self

    def _prepare(self, recordings: Recordings, controls: Any) -> Prepared:
        """Find the states, in a frame in which the controls do not move them."""
        as_published = self.variant == "paper"
        is_smooth = as_published or self.noise == "reservoir"
        method = "wells" if is_smooth and self.method == "auto" else self.method
        series, self.controls_ = fit_controls(recordings.series, recordings, controls)
        self._frame = None
        if self.controls_:
            declared = read_periods(self.periodic, recordings)
            series, periods = screen(replace(recordings, series=series), declared)
            self._frame, method = transitions.survey(series, periods, method)
        recordings = replace(recordings, series=transitions.held(series, self._frame))
        options: dict[str, Any] = {"dt": self.dt, "n_states": self.n_states, "method": method}
        return prepare(recordings, self.states, self.periodic, not as_published, **options)

    def _learn(
        self, prepared: Prepared, settings: TransitionSettings, seed: int, device: torch.device
    ) -> transitions.Fit:
        """Choose the kind of path model, and fit it."""
        series = self.labeller_.without_hum(prepared.encoded)  # hum is no part of the paths
        series = series.compact() if self.variant == "paper" else transitions.on_grid(series)
        if self.noise == "reservoir":
            reference = transitions.Reference(series, self.labeller_)
            fit = forcing.learn_forcing(prepared.encoded, settings, reference, seed, self.verbose)
            if fit:
                return fit if self.self_check else fit._replace(comparison=None)
        # Only the products of a large regression repay a card. All else in a fit is narrow.
        device = device_for(series.n_samples * settings.n_units**2, device)
        data = (series, self.labeller_, self._counted, self.coordinates_.circles)
        return transitions.Learner(*data, seed, device).learn(
            settings, self.self_check, self.verbose
        )

    @property
    def dt_(self) -> float:
        check_is_fitted(self)
        check_number("dt", self.dt, 0, above=True, also=["auto"])
        return (self._step.size if self._step else 1.0) if isinstance(self.dt, str) else self.dt

    @property
    def data_kinetics_(self) -> Kinetics:
        dt = self.dt_
        return replace(self._counted, dt=dt)

    @property
    def cores_(self) -> Cores:
        check_is_fitted(self)
        return Cores(self.labeller_.centres, self._counted.window)

    @property
    def forecast_horizon_(self) -> float:
        return self.dt_ * float(self.module_.horizon)

    def transform(self, X: Any, *, controls: Any = None) -> Any:
        """Separate the noise ``η`` (Eq. 7) from a recording.

        ``X`` and ``controls`` are as in ``fit``.

        Returns
        -------
        array, laid out like ``X``
            Row ``t`` is the noise that led to step ``t``: zero where a stretch starts, NaN in gaps.
        """
        recordings, predicted = self._predictions(X, controls)
        series = recordings.series
        noise = self.coordinates_.difference(series.values, np.roll(predicted, 1, axis=0))
        noise[series.segments[:, 0]] = 0
        noise[np.isnan(predicted)] = np.nan
        return recordings.arrange(noise)

    def fit_transform(self, X: Any, y: None = None, *, controls: Any = None) -> Any:
        """``fit``, and then ``transform`` of the same data."""
        return self.fit(X, controls=controls).transform(X, controls=controls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted_state(self) -> dict[str, Any]:
        counted = {field.name: getattr(self._counted, field.name) for field in fields(Kinetics)}
        parts = {name: part and asdict(part) for name in _PARTS for part in [getattr(self, name)]}
        parts |= {"labeller": self.labeller_.export(), "counted": counted, "step": self._step}
        parts["tensor_device"] = self._tensor_device and self._tensor_device.type
        return super()._fitted_state() | parts

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state:
            migrate_format1(state)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        device, counted = torch.device(self.device), state["counted"]
        for name, kind in _PARTS.items():
            setattr(self, name, state[name] and kind(**state[name]))
        self.labeller_, self.stable_states_ = restore_labeller(state["labeller"]), counted["states"]
        tally = counted["tally"] and Tally(*counted["tally"])
        self._counted = Kinetics(**counted | {"dwells": Dwells(*counted["dwells"]), "tally": tally})
        self._step = state["step"] and IndexStep(*state["step"])
        devices = {"cpu": torch.device("cpu"), "cuda": device}
        self._tensor_device = devices.get(state["tensor_device"])
