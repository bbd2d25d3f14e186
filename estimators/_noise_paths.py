"""What a fitted ``NoiseTransitionRC`` answers: paths, probabilities, rates and comparisons."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from rctorch import transitions
from rctorch._backend import host_copy, like_input
from rctorch._checks import check_number, check_paths_fit, draw_seed
from rctorch.estimators._series_input import (
    final_stretch,
    past_and_future,
    requested_controls,
    validated_recordings,
    with_controls,
)
from rctorch.kinetics import FitWarning, Kinetics, Labeller, read_points
from rctorch.series import Controls, Coordinates, Recordings, Series, screen
from rctorch.transitions import Comparison, Design, Frame, PathModel, TransitionSettings, held


class GeneratingMixin(BaseEstimator):
    """The calls that follow ``fit``, all of which go through the contract of ``module_``."""

    verbose: bool
    n_features_in_: int
    module_: PathModel
    labeller_: Labeller
    coordinates_: Coordinates
    controls_: Controls | None
    settings_: TransitionSettings
    _counted: Kinetics
    _design: Design
    _frame: Frame | None
    _seed: int
    _single_precision: bool
    _tensor_device: torch.device | None

    @property
    def data_kinetics_(self) -> Kinetics:
        """The kinetics that were counted in the training data."""
        raise NotImplementedError

    def sample(
        self, n_steps: int, n_replicates: int = 1, random_state: Any = None, *, controls: Any = None
    ) -> Any:
        """Generate stationary paths.

        Parameters
        ----------
        n_steps, n_replicates : int
            The length of each path, and their number.
        random_state : int, optional
            By default, the seed of the fit.
        controls : value, row, or one of those for each step, optional
            For a model that was fitted with controls. Under a protocol, paths are stationary at its
            first value.

        Returns
        -------
        array of shape (n_replicates, n_steps, d)
            A tensor, if ``fit`` was given tensors.
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        protocol = requested_controls(controls, self.controls_, n_steps)
        first = None if protocol is None else protocol[0]
        starts = self.module_.stationary_starts(n_replicates, seed, first)
        blocks = self.module_.blocks(starts, n_steps, seed, True, self.verbose, protocol)
        return self._collect(blocks, n_replicates, n_steps, protocol, self._tensor_device)

    def forecast(
        self,
        X: Any,
        n_steps: int,
        n_replicates: int = 1,
        random_state: Any = None,
        *,
        controls: Any = None,
    ) -> Any:
        """Generate paths that continue a recording, from its next step on.

        Parameters
        ----------
        X : array of shape (T,) or (T, d)
            The history. It need not be the training data.
        n_steps, n_replicates, random_state
            As in ``sample``.
        controls : value, row, or one of those for each step, optional
            A protocol covers the ``n_steps``, or the rows of ``X`` and then those. In the first
            case, ``X`` is taken to have been recorded at its first value.

        Returns
        -------
        array of shape (n_replicates, n_steps, d)
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        history, n_missing, future, device = self._history(X, n_steps, controls)
        starts = self.module_.starts_after(history.values, n_replicates, history.controls)
        blocks = self.module_.blocks(starts, n_missing + n_steps, seed, True, self.verbose, future)
        paths = self._collect(blocks, n_replicates, n_missing + n_steps, future, device)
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

        The parameters are those of ``forecast``. No path is kept, so ``n_steps`` may be large.

        Returns
        -------
        float
        """
        seed = self._check_request(n_steps, n_replicates, random_state)
        history, n_missing, future, _ = self._history(X, n_steps, controls)
        if n_missing:
            raise ValueError(
                f"X ends with a gap of {n_missing} row(s), so its present state is unknown. "
                "Cut the gap off, and count n_steps from the last measured row."
            )
        request = (history, n_replicates, n_steps, seed, future, self.verbose)
        return transitions.transition_probability(self.module_, self.labeller_, *request)

    def relax(self, starts: Any, n_steps: int, *, controls: Any = None) -> Any:
        """Follow the slow model alone, with no noise.

        Parameters
        ----------
        starts : array of shape (n_starts,) or (n_starts, d)
            A table is read by its column names.
        n_steps, controls
            As in ``sample``.

        Returns
        -------
        array of shape (n_starts, n_steps, d)
            The starts themselves are left out.
        """
        check_is_fitted(self)
        points = self._read_points("starts", starts)
        self._check_request(n_steps, len(points), None)
        protocol = requested_controls(controls, self.controls_, n_steps)
        resting = self.module_.resting_starts(self._encode(points, protocol))
        blocks = self.module_.blocks(resting, n_steps, noisy=False, controls=protocol)
        device = starts.device if isinstance(starts, Tensor) else None
        return self._collect(blocks, len(points), n_steps, protocol, device)

    def predict(self, X: Any, *, controls: Any = None) -> Any:
        """The slow model's value for the step after each row.

        ``X`` and ``controls`` are as in ``fit``. Where a hidden chain steers the reservoir, the
        jumps come from the idealised trace, which looks ahead, and only the noise is predicted.

        Returns
        -------
        array, laid out like ``X``
            Row ``t`` predicts step ``t + 1``. Gaps are NaN.
        """
        recordings, predicted = self._predictions(X, controls)
        return recordings.arrange(predicted)

    def predict_states(self, X: Any, *, probabilities: bool = False, controls: Any = None) -> Any:
        """The idealised trace, which gives each row one of ``stable_states_``.

        Parameters
        ----------
        X, controls
            As in ``fit``.
        probabilities : bool
            Give each state's probability instead. For wells, it is 0 or 1.

        Returns
        -------
        array of shape (T,), or (T, K) with ``probabilities``, for each recording
            A gap, and a row before the first visit to a well's core, is -1 or NaN.
        """
        recordings, series = self._read(X, controls)
        label = self.labeller_.probabilities if probabilities else self.labeller_.labels
        return recordings.arrange(label(series))

    def compare(self, X: Any, random_state: Any = None, *, controls: Any = None) -> Comparison:
        """Set generated rates, distribution and spectrum against those of a recording.

        ``X`` and ``controls`` are as in ``fit``. Unseen data makes the better test.

        Returns
        -------
        Comparison
        """
        seed = self._check_request(1, 1, random_state)
        series = self.labeller_.without_hum(self._read(X, controls, screened=True)[1])
        return transitions.Reference(series, self.labeller_).check(host_copy(self.module_), seed)

    def score(self, X: Any, y: None = None, *, controls: Any = None) -> float:
        """Minus the mismatch of ``compare(X)``, in tolerances: zero is perfect, and -1 is close."""
        return -self.compare(X, controls=controls).mismatch

    def kinetics(
        self, level: float = 0.95, random_state: Any = None, *, controls: Any = None
    ) -> Kinetics:
        """The model's rates and times.

        Parameters
        ----------
        level : float
            The confidence level of the intervals. They reflect the amount of training data, and
            under controls also the distance from it.
        random_state : int, optional
        controls : value or row, optional

        Returns
        -------
        Kinetics
        """
        seed = self._check_request(1, 1, random_state)
        check_number("level", level, 0.5, 0.9999)
        value = requested_controls(controls, self.controls_)
        counted = replace(self.data_kinetics_, level=level)
        if self._frame and value is not None:
            scale, offset = self._frame.release(value.numpy())
            widths = None if counted.widths is None else counted.widths * np.abs(scale)
            counted = replace(counted, states=counted.states * scale + offset, widths=widths)
        fitted = (host_copy(self.module_), self.labeller_, counted, self.settings_, self._design)
        return transitions.model_kinetics(*fitted, seed, value, self.verbose)

    def committor(
        self,
        points: Any,
        random_state: Any = None,
        *,
        controls: Any = None,
        return_interval: bool = False,
        level: float = 0.95,
    ) -> Any:
        """The chance of reaching each state's core first, from each of ``points``.

        Where the model has memory, a start has the history that it would have at equilibrium: the
        chance is an average over all the ways in which stationary paths come to that point. A point
        that they hardly ever visit is started from rest.

        Parameters
        ----------
        points : array of shape (n,) or (n, d)
            A table is read by its column names.
        random_state : int, optional
        controls : value or row, optional
        return_interval : bool
            Also give intervals at the confidence ``level``, which reflect the training data's size.
        level : float

        Returns
        -------
        chances : array of shape (n, K)
            Each row sums to one.
        interval : array of shape (n, K, 2)
            With ``return_interval``.
        """
        seed = self._check_request(1, 1, random_state)
        check_number("level", level, 0.5, 0.9999)
        value = requested_controls(controls, self.controls_)
        starts = self._encode(self._read_points("points", points), value)
        n_samples = int(self._counted.dwells.length.sum())
        committor = transitions.Committor(host_copy(self.module_), self.labeller_, n_samples, value)
        chances = committor.at(starts, seed)
        if not return_interval:
            return like_input(chances, points)
        interval = committor.interval(starts, chances, self.settings_, self._design, level, seed)
        return like_input(chances, points), like_input(interval, points)

    def _check_request(self, n_steps: int, n_replicates: int, random_state: Any) -> int:
        """Refuse a bad request, and return its seed."""
        check_is_fitted(self)
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        return self._seed if random_state is None else draw_seed(random_state)

    def _read(self, X: Any, controls: Any, screened: bool = False) -> tuple[Recordings, Series]:
        """``X``, and its series as the module and the labeller take it."""
        check_is_fitted(self)
        recordings = validated_recordings(self, X, reset=False)
        series = screen(recordings, self.coordinates_.periods)[0] if screened else recordings.series
        series = with_controls(series, recordings, controls, self.controls_)
        return recordings, self.coordinates_.encode_series(held(series, self._frame))

    def _read_points(self, name: str, points: Any) -> np.ndarray:
        columns = getattr(self, "feature_names_in_", None)
        return read_points(name, points, self.n_features_in_, columns)

    def _encode(self, points: np.ndarray, protocol: Tensor | None) -> np.ndarray:
        if self._frame and protocol is not None:
            points = self._frame.hold(points, protocol[0].numpy())
        return self.coordinates_.encode(points)

    def _history(
        self, X: Any, n_steps: int, controls: Any
    ) -> tuple[Series, int, Tensor | None, torch.device | None]:
        """The last stretch, encoded; the gap rows after it; the controls from there; X's device."""
        recordings = validated_recordings(self, X, reset=False)
        values, n_missing = final_stretch(recordings)
        lengths = (n_steps, recordings.sizes[0] + n_steps)
        protocol = requested_controls(controls, self.controls_, *lengths)
        past, future = past_and_future(protocol, len(values), n_missing, n_steps)
        history = held(replace(Series.from_paths(values[None]), controls=past), self._frame)
        return self.coordinates_.encode_series(history), n_missing, future, recordings.device

    def _predictions(self, X: Any, controls: Any) -> tuple[Recordings, np.ndarray]:
        recordings, series = self._read(X, controls)
        predicted = np.full(recordings.series.values.shape, np.nan, recordings.series.values.dtype)
        compact = series.compact()
        slow = self.coordinates_.decode(self.module_.predict(compact))
        if self._frame and compact.controls is not None:
            scale, offset = self._frame.release(compact.controls)
            slow = slow * scale + offset
        predicted[series.rows()] = slow
        return recordings, predicted

    def _collect(
        self,
        blocks: Iterable[Tensor],
        n_paths: int,
        n_steps: int,
        protocol: Tensor | None,
        device: torch.device | None,
    ) -> Any:
        """Join blocks of encoded paths in the user's units: a tensor on ``device``, or an array."""
        shape = (n_paths, n_steps, self.n_features_in_)
        dtype = "float32" if self._single_precision else "float64"
        check_paths_fit(n_paths, n_steps, shape[2] * np.dtype(dtype).itemsize, device)
        if device is None or device.type == "cpu":
            paths = torch.from_numpy(np.empty(shape, dtype))
        else:
            paths = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        done = 0
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks:
                self.coordinates_.decode_into(paths[:, done : done + block.shape[1]], block)
                done += block.shape[1]
        if self._frame and protocol is not None:
            scale, offset = map(paths.new_tensor, self._frame.release(protocol.numpy()))
            paths.mul_(scale).add_(offset)
        if self.settings_.variant == "paper" and (
            lost := int((~paths[:, -1].isfinite()).any(1).sum())
        ):
            message = f"{lost} of {n_paths} paths diverged: variant='paper' has no range limit."
            warnings.warn(message, FitWarning, stacklevel=3)
        return paths.numpy() if device is None else paths
