"""The estimator of noise-induced transitions."""

import warnings
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from rctorch import forcing, transitions
from rctorch._backend import to_host
from rctorch._checks import check_choice, check_device, check_number, draw_seed
from rctorch.estimators._fitting import input_state, keeping_old_fit, restore_input
from rctorch.estimators._series_format1 import read_format1
from rctorch.estimators._series_input import (
    check_enough_steps,
    final_stretch,
    fit_controls,
    past_and_future,
    requested_controls,
    validated_recordings,
    with_controls,
)
from rctorch.estimators._storage import SavedEstimator
from rctorch.kinetics import Cores, Drift, Dwells, Kinetics, find_drift, prepare, read_points
from rctorch.series import (
    Controls,
    Coordinates,
    Periodic,
    Recordings,
    Series,
    one_condition,
    screen,
)
from rctorch.transitions import Comparison, Design, FitWarning, PathModel, TransitionSettings


class NoiseTransitionRC(OneToOneFeatureMixin, TransformerMixin, SavedEstimator):
    """Learn the slow dynamics and the noise of a recording, and generate new paths from them.

    ``X`` is one recording, ``(T,)`` or ``(T, d)``, or several: ``(R, T, d)`` or a list. A row with
    NaN is a gap. "auto" is chosen from the data, and a value that you give is used as given.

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
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    variant : "standard" or "paper"
        "paper" is the method as published: raw units, no intercept, equal edge weights, no washout
        or range limit, and ``ridge`` summed over the rows. See ``from_paper``.
    dt : float
        The sampling interval, which is the unit of all rates and times.
    device : "cpu" or "cuda"
    random_state : int, optional
        Seeds the fit, and any later draw that is given no seed of its own.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    stable_states_ : (K, d) array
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
    """

    __metadata_request__fit = __metadata_request__score = {"controls": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__transform = __metadata_request__fit

    def __init__(
        self,
        n_units: int = 200,
        *,
        leak_rate: float | tuple[float, float] | str = "auto",
        input_scaling: float | str = "auto",
        bias_scaling: float | str = "auto",
        spectral_radius: float = 0.2,
        degree: float = 3.0,
        ridge: float | str = "auto",
        noise: str = "conditional",
        noise_scale: float | str = "auto",
        self_check: bool = True,
        states: Any = None,
        periodic: Periodic = None,
        variant: str = "standard",
        dt: float = 1.0,
        device: str | torch.device = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_units = n_units
        self.leak_rate = leak_rate
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.spectral_radius = spectral_radius
        self.degree = degree
        self.ridge = ridge
        self.noise = noise
        self.noise_scale = noise_scale
        self.self_check = self_check
        self.states = states
        self.periodic = periodic
        self.variant = variant
        self.dt = dt
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_paper(cls, example: str, **changes: Any) -> Self:
        """The published method with the settings of one example, such as "double well"."""
        check_choice("example", example, transitions.PAPER_SETTINGS)
        return cls(**transitions.PAPER_SETTINGS[example] | changes)

    def fit(self, X: Any, y: None = None, *, controls: Any = None) -> Self:
        """Learn from ``X``. A ``FitWarning`` says what the model misses, and by how much.

        ``controls`` are known inputs, such as a force: a value or a row of values for each
        recording, or for each sample. Every later call then takes them too.
        """
        names = {field.name for field in fields(TransitionSettings)}
        settings = TransitionSettings(**{k: v for k, v in self.get_params().items() if k in names})
        settings.check()
        check_choice("self_check", self.self_check, [True, False])
        check_number("dt", self.dt, 0, above=True)
        if controls is not None and self.noise == "reservoir":
            raise ValueError("noise='reservoir' cannot take controls. Use noise='conditional'.")
        device, seed = check_device(self.device), draw_seed(self.random_state)
        with keeping_old_fit(self):
            recordings = validated_recordings(self, X, reset=True)
            check_enough_steps(recordings)
            standardise = self.variant != "paper"
            prepared = prepare(
                recordings, self.states, self.periodic, rule={"reach": 0.1}, standardise=standardise
            )
            series, self.controls_ = fit_controls(prepared.series, recordings, controls)
            coordinates, cores = prepared.coordinates, prepared.labeller
            series = coordinates.encode_series(series)
            exact = series
            series = series.compact() if self.variant == "paper" else transitions.on_grid(series)
            learner = transitions.Learner(series, cores, coordinates.circles, seed, device)
            self.module_, self.settings_, self.check_ = self._learn(learner, settings, exact)
            self.coordinates_, self.cores_ = coordinates, cores
            self.stable_states_ = prepared.states
            self.drift_ = find_drift(
                one_condition(series), cores, cores.count(one_condition(series))
            )
            self._design = Design.of(series)
            self._seed, self._dwells = seed, cores.dwells(series)
            self._single_precision = recordings.series.values.dtype == np.float32
            self._tensor_device = recordings.device
        for message in transitions.findings(self.data_kinetics_, self.drift_, self.check_):
            warnings.warn(message, FitWarning, stacklevel=2)
        return self

    def _learn(
        self, learner: transitions.Learner, settings: TransitionSettings, exact: Series
    ) -> transitions.Fit:
        """Choose the kind of path model, and fit it."""
        if self.noise == "reservoir":
            reference = transitions.Reference(learner.series, learner.cores)
            where = (learner.seed, learner.device, self.verbose)
            if fit := forcing.learn_forcing(exact, settings, reference, *where):
                return fit if self.self_check else fit._replace(comparison=None)
        return learner.learn(settings, self.self_check, self.verbose)

    @property
    def data_kinetics_(self) -> Kinetics:
        check_is_fitted(self)
        check_number("dt", self.dt, 0, above=True)
        return Kinetics(self.stable_states_, self._dwells, self.dt, self.cores_.window)

    @property
    def dt_(self) -> float:
        return self.dt

    @property
    def labeller_(self) -> Cores:
        return self.cores_

    @property
    def forecast_horizon_(self) -> float:
        check_is_fitted(self)
        return self.dt * float(self.module_.horizon)

    def sample(
        self, n_steps: int, n_replicates: int = 1, random_state: Any = None, *, controls: Any = None
    ) -> Any:
        """Stationary paths ``(n_replicates, n_steps, d)``; tensors if ``fit`` was given tensors.

        ``controls`` is one value or row, or a protocol with one for each step. Under a protocol,
        the paths are stationary at its first value.
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        protocol = requested_controls(controls, self.controls_, n_steps)
        first = None if protocol is None else protocol[0]
        starts = self.module_.stationary_starts(n_replicates, seed, first)
        blocks = self.module_.blocks(starts, n_steps, seed, True, self.verbose, protocol)
        return self._collect(blocks, n_replicates, n_steps, self._tensor_device)

    def forecast(
        self,
        X: Any,
        n_steps: int,
        n_replicates: int = 1,
        random_state: Any = None,
        *,
        controls: Any = None,
    ) -> Any:
        """Paths ``(n_replicates, n_steps, d)`` that continue ``X``, from its next step on.

        ``controls`` is one value or row, or one for each of the ``n_steps``, which may follow one
        for each row of ``X``. Otherwise ``X`` is taken to have been recorded at the first.
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        recordings = validated_recordings(self, X, reset=False)
        history, n_missing = final_stretch(recordings)
        lengths = (n_steps, recordings.sizes[0] + n_steps)
        protocol = requested_controls(controls, self.controls_, *lengths)
        past, future = past_and_future(protocol, len(history), n_missing, n_steps)
        starts = self.module_.starts_after(self.coordinates_.encode(history), n_replicates, past)
        blocks = self.module_.blocks(starts, n_missing + n_steps, seed, True, self.verbose, future)
        paths = self._collect(blocks, n_replicates, n_missing + n_steps, recordings.device)
        return paths[:, n_missing:]

    def transition_probability(
        self,
        X: Any,
        n_steps: int,
        n_replicates: int = 1000,
        random_state: Any = None,
        *,
        controls: Any = None,
    ) -> float:
        """The probability of at least one transition within ``n_steps`` after the end of ``X``.

        ``controls`` is as in ``forecast``.
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        recordings = validated_recordings(self, X, reset=False)
        history, n_missing = final_stretch(recordings)
        if n_missing:
            raise ValueError(
                f"X ends with a gap of {n_missing} row(s), so its present state is unknown. "
                "Cut the gap off, and count n_steps from the last measured row."
            )
        lengths = (n_steps, recordings.sizes[0] + n_steps)
        protocol = requested_controls(controls, self.controls_, *lengths)
        past, future = past_and_future(protocol, len(history), 0, n_steps)
        encoded = self.coordinates_.encode(history)
        starts = self.module_.starts_after(encoded, n_replicates, past)
        futures = self.module_.blocks(starts, n_steps, seed, True, self.verbose, future)
        return transitions.transition_probability(self.cores_, encoded, futures, n_replicates)

    def relax(self, starts: Any, n_steps: int, *, controls: Any = None) -> Any:
        """Noise-free paths ``(n_starts, n_steps, d)`` of the slow model, starts left out.

        ``controls`` is as in ``sample``.
        """
        check_is_fitted(self)
        points = read_points("starts", to_host(starts), self.n_features_in_)
        self._check_request(n_steps, len(points), None)
        protocol = requested_controls(controls, self.controls_, n_steps)
        resting = self.module_.resting_starts(self.coordinates_.encode(points))
        blocks = self.module_.blocks(resting, n_steps, noisy=False, controls=protocol)
        device = starts.device if isinstance(starts, Tensor) else None
        return self._collect(blocks, len(points), n_steps, device)

    def predict(self, X: Any, *, controls: Any = None) -> Any:
        """Row ``t``: the slow model's value for step ``t + 1``. NaN in gaps."""
        recordings, predicted = self._predictions(X, controls)
        return recordings.arrange(predicted)

    def transform(self, X: Any, *, controls: Any = None) -> Any:
        """Row ``t``: the noise at step ``t`` (Eq. 7). Zero where a stretch starts, NaN in gaps."""
        recordings, predicted = self._predictions(X, controls)
        series = recordings.series
        noise = self.coordinates_.difference(series.values, np.roll(predicted, 1, axis=0))
        noise[series.segments[:, 0]] = 0
        noise[np.isnan(predicted)] = np.nan
        return recordings.arrange(noise)

    def fit_transform(self, X: Any, y: None = None, *, controls: Any = None) -> Any:
        """``fit``, and then ``transform`` of the same data."""
        return self.fit(X, controls=controls).transform(X, controls=controls)

    def compare(self, X: Any, random_state: Any = None, *, controls: Any = None) -> Comparison:
        """Generated rates, distribution and spectrum, against those of ``X``."""
        seed = self._check_request(1, 1, random_state)
        recordings = validated_recordings(self, X, reset=False)
        series = self.coordinates_.encode_series(screen(recordings, self.coordinates_.periods))
        series = with_controls(series, recordings, controls, self.controls_)
        return transitions.Reference(series, self.cores_).check(self.module_, seed)

    def score(self, X: Any, y: None = None, *, controls: Any = None) -> float:
        """Minus the mismatch of ``compare(X)``, in tolerances: zero is perfect, and -1 is close."""
        return -self.compare(X, controls=controls).mismatch

    def kinetics(
        self, level: float = 0.95, random_state: Any = None, *, controls: Any = None
    ) -> Kinetics:
        """The model's rates and times, at one value or row of ``controls`` if it has any.

        The intervals reflect the amount of training data, and the distance from it.
        """
        seed = self._check_request(1, 1, random_state)
        check_number("level", level, 0.5, 0.9999)
        value = requested_controls(controls, self.controls_)
        counted = replace(self.data_kinetics_, level=level)
        fitted = (self.module_, self.settings_, self._design, self.cores_, counted)
        return transitions.model_kinetics(*fitted, seed, value, self.verbose)

    def _check_request(self, n_steps: int, n_replicates: int, random_state: Any) -> int:
        """Refuse a bad request, and return its seed."""
        check_is_fitted(self)
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        return self._seed if random_state is None else draw_seed(random_state)

    def _predictions(self, X: Any, controls: Any) -> tuple[Recordings, np.ndarray]:
        check_is_fitted(self)
        recordings = validated_recordings(self, X, reset=False)
        series = self.coordinates_.encode_series(recordings.series)
        series = with_controls(series, recordings, controls, self.controls_)
        predicted = np.full(recordings.series.values.shape, np.nan, recordings.series.values.dtype)
        slow = self.module_.predict(series.compact())
        predicted[series.rows()] = self.coordinates_.decode(slow)
        return recordings, predicted

    def _collect(
        self, blocks: Iterable[Tensor], n_paths: int, n_steps: int, device: torch.device | None
    ) -> Any:
        """Join blocks of encoded paths in the user's units: a tensor on ``device``, or an array."""
        shape = (n_paths, n_steps, self.n_features_in_)
        dtype = "float32" if self._single_precision else "float64"
        transitions.check_paths_fit(n_paths, n_steps, shape[2] * np.dtype(dtype).itemsize, device)
        if device is None or device.type == "cpu":
            paths = torch.from_numpy(np.empty(shape, dtype))
        else:
            paths = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        done = 0
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks:
                self.coordinates_.decode_into(paths[:, done : done + block.shape[1]], block)
                done += block.shape[1]
        if self.settings_.variant == "paper" and (
            lost := int((~paths[:, -1].isfinite()).any(1).sum())
        ):
            message = f"{lost} of {n_paths} paths diverged: variant='paper' has no range limit."
            warnings.warn(message, FitWarning, stacklevel=3)
        return paths.numpy() if device is None else paths

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted_state(self) -> dict[str, Any]:
        return input_state(self) | {
            "module": dict(self.module_.state_dict()),
            "settings": asdict(self.settings_),
            "check": self.check_ and asdict(self.check_),
            "controls": self.controls_ and asdict(self.controls_),
            "design": asdict(self._design),
            "drift": asdict(self.drift_),
            "coordinates": asdict(self.coordinates_),
            "cores": asdict(self.cores_),
            "states": self.stable_states_,
            "dwells": self._dwells._asdict(),
            "seed": self._seed,
            "single_precision": self._single_precision,
            "tensor_device": self._tensor_device and self._tensor_device.type,
        }

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state:
            state["module"] = read_format1(state.pop("dynamics")).state_dict()
            del state["settings"]["slowest_leak"]
            state["controls"] = None
            state["design"] = {
                "lengths": np.array([state["dwells"]["length"].sum()]).clip(1, 2**18)
            }

    def _restore(self, state: dict[str, Any]) -> None:
        restore_input(self, state)
        device = torch.device(self.device)
        self.module_ = PathModel.from_state_dict(state["module"]).to(device)
        self.settings_, self.drift_ = (
            TransitionSettings(**state["settings"]),
            Drift(**state["drift"]),
        )
        self.check_ = state["check"] and Comparison(**state["check"])
        self.coordinates_ = Coordinates(**state["coordinates"])
        self.cores_, self._design = Cores(**state["cores"]), Design(**state["design"])
        self.controls_ = state["controls"] and Controls(**state["controls"])
        self.stable_states_, self._dwells = state["states"], Dwells(**state["dwells"])
        self._seed, self._single_precision = state["seed"], state["single_precision"]
        devices = {"cpu": torch.device("cpu"), "cuda": device}
        self._tensor_device = devices.get(state["tensor_device"])
