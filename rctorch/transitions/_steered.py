"""The path model of levels: a hidden Markov chain steers a reservoir that makes the noise."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from rctorch._backend import pick, random_word
from rctorch.kinetics import Dwells, Kinetics, Labeller, restore_labeller
from rctorch.reservoir import ClosedLoop
from rctorch.series import Series
from rctorch.transitions._contract import PathModel, Starts, during
from rctorch.transitions._jumps import Jumps, jump
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._rate_law import ChanceLaw, occupancy_of, step_chances
from rctorch.transitions._response import ControlResponse

_VALUES_AT_ONCE, _LEAST_BLOCK = 2**18, 64
_HISTORY = 4096  # samples from which the present state is inferred
_N_PATHS, _SIMULATED_STEPS = 32, 2**15


class SteeredStarts(NamedTuple):
    """Where paths stand. The chain runs ahead, as a filtered edge begins before its middle."""

    values: Tensor  # (B, d)
    states: Tensor  # of the reservoir, (B, N)
    hidden: Tensor  # the chain's latest state, (B,)
    recent: Tensor  # the levels from ``trail`` steps ago to ``lead`` steps ahead, (B, W)


class SteeredModel(PathModel):
    """``u[t] = Σ_j E_j[s[t+j]] + y[t]``: a Markov chain of levels ``s``, under noise with memory.

    The ``edges`` ``E`` add up to a level's position, and give a jump the shape that the
    instrument's filter leaves. The reservoir of ``noise`` predicts ``y``, and to that is added
    one of the ``residuals`` that were recorded on the same level, near a jump or far from any.
    Several hidden states may share a level. Their chances of a jump follow a ``ChanceLaw``, which
    has no slopes in a model without controls. Hum is not generated.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> made = systems.level_signal(5000, n_levels=2, dwell=30, noise=0.4, random_state=0)
    >>> module = NoiseTransitionRC(40, self_check=False, random_state=0).fit(made.data).module_
    >>> type(module).__name__, module(module.stationary_starts(4, seed=0), 100).shape
    ('SteeredModel', torch.Size([4, 100, 1]))
    """

    plain = ("lead", "noise_scale", "circles")
    resizable = (
        *("positions", "groups", "occupancy", "edges", "extremes", "residuals", "kinds"),
        *ChanceLaw._fields,
    )
    noise: TransitionModel
    response: ControlResponse | None  # only its factor on the noise
    labeller: Labeller
    positions: Tensor  # μ, (K, d)
    groups: Tensor  # each hidden state's level, (H,)
    occupancy: Tensor  # of the hidden states in the data
    edges: Tensor  # what each of the recent levels adds to a value, (W, K, d)
    extremes: Tensor  # of the data, (2, d)
    residuals: Tensor
    kinds: Tensor  # the first row and the number of the residuals of each kind, (2 K, 2)
    coefficients: Tensor
    covariances: Tensor
    bends: Tensor

    def __init__(
        self,
        noise: TransitionModel,
        response: ControlResponse | None,
        labeller: Labeller,
        lead: int,
        circles: list[int],
        **arrays: np.ndarray,
    ) -> None:
        super().__init__()
        self.noise, self.labeller, self.lead, self.circles = noise, labeller, lead, tuple(circles)
        self.noise_scale = noise.noise_scale
        self.register_module("response", response)
        for name in self.resizable:
            self.register_buffer(name, torch.tensor(arrays[name], device=noise.start_values.device))

    def _plain_state(self) -> dict[str, Any]:
        return super()._plain_state() | {"labeller": _as_plain(self.labeller.export())}

    def _set_plain_state(self, values: dict[str, Any]) -> None:
        super()._set_plain_state(values)
        self.labeller = restore_labeller(_from_plain(values["labeller"]))

    @property
    def loop(self) -> ClosedLoop:
        """The loop that generates ``y``."""
        return self.noise.loop

    @property
    def _law(self) -> ChanceLaw:
        return ChanceLaw(
            *(getattr(self, name).double().numpy(force=True) for name in ChanceLaw._fields)
        )

    def _ladders(self, controls: Tensor | None, first: int, n_steps: int) -> Tensor:
        given = self.bends.new_zeros(1, 1, 0)
        if self.bends.shape[0]:
            given = during(controls, first, n_steps).detach().to(self.bends)
        chances = step_chances(self.coefficients.double(), self.bends, given.double(), torch.exp)
        steps = (chances + torch.diag_embed(1 - chances.sum(-1))).unbind(-1)
        return torch.stack(list(accumulate(steps)), -1)  # cumsum is not deterministic on a card

    def _words(self, n_paths: int, first: int, n_steps: int, seed: int) -> Tensor:
        origin = random_word(self.groups.new_full((1,), seed), self.groups.new_full((1,), 2))
        streams = random_word(origin, torch.arange(n_paths, device=origin.device))
        return random_word(streams[:, None], first + torch.arange(n_steps, device=origin.device))

    def _walk(self, hidden: Tensor, words: Tensor, controls: Tensor | None, first: int) -> Tensor:
        """The words' upper halves move the chain, and their lower halves are left for the noise."""
        uniforms = ((words >> 31) & 0x1FFFFFFFF).double() * 2.0**-33
        return jump(Jumps(self._ladders(controls, first, words.shape[1]), hidden, uniforms))[0]

    def stream(
        self, starts: Starts, n_steps: int, seed: int, controls: Tensor | None, noisy: bool
    ) -> Iterator[Tensor]:
        values, states, hidden, recent = starts
        n_paths, width = int(values.shape[0]), int(self.edges.shape[0])
        trail = width - 1 - self.lead
        noise = values - self._ideal(recent)[:, 0]
        block = max(_LEAST_BLOCK, _VALUES_AT_ONCE // int(values.numel()))
        for first in range(0, n_steps, block):
            size = min(block, n_steps - first)
            words = self._words(n_paths, first, size, seed)
            staying = hidden[:, None].expand(-1, size)
            ahead = self._walk(hidden, words, controls, first) if noisy else staying
            levels = torch.cat([recent[:, 1:], self.groups[ahead]], dim=1)
            forcing = None
            if noisy:
                start, count = _rows(self.kinds, kinds_of(levels, trail, width)).unbind(-1)
                forcing = self.noise_scale * _rows(self.residuals, start + pick(words, count))
                if self.response is not None:
                    forcing = forcing * self.response(during(controls, first, size))[1][..., None]
            paths, states = self.loop(noise, states, size, forcing=forcing, noise_scale=0.0)
            noise, hidden, recent = paths[:, -1], ahead[:, -1], levels[:, -width:]
            yield self._on_circles((paths + self._ideal(levels)).clamp(*self.extremes.unbind()))

    def _ideal(self, levels: Tensor) -> Tensor:
        """The noise-free value of each window of ``levels`` ``(B, T)``."""
        width = int(self.edges.shape[0])
        size = int(levels.shape[1]) - width + 1
        total = _rows(self.edges[0], levels[:, :size])
        for lag in range(1, width):
            total = total + _rows(self.edges[lag], levels[:, lag : lag + size])
        return total

    def _without_noise(self, series: Series, labels: np.ndarray) -> np.ndarray:
        edges = self.edges.numpy(force=True)
        windows = windows_of(labels, series, len(edges) - 1 - self.lead, len(edges))
        return np.asarray(sum(edge[own] for edge, own in zip(edges, windows.T, strict=True)))

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.extremes.numpy(force=True)
        return lower, upper

    def _on_circles(self, paths: Tensor) -> Tensor:
        for column in self.circles:
            pair = torch.nn.functional.normalize(paths[..., column : column + 2], dim=-1)
            paths = paths.slice_scatter(pair, -1, column, column + 2)
        return paths

    def _starts(self, noise: Starts, hidden: np.ndarray) -> SteeredStarts:
        """On levels that have not changed of late."""
        own = torch.tensor(hidden, device=self.groups.device)
        recent = self.groups[own, None].expand(-1, len(self.edges))
        return SteeredStarts(noise[0] + self.positions[recent[:, 0]], noise[1], own, recent)

    def _draw_hidden(self, n_paths: int, seed: int, controls: Tensor | None) -> np.ndarray:
        shares = self.occupancy.numpy(force=True)
        if len(self.bends):
            given = during(controls, 0, 1 << 62).reshape(-1, len(self.bends)).numpy(force=True)
            shares = occupancy_of(step_chances(self._law.coefficients, self._law.bends, given))
        return _choose(shares, np.random.default_rng([seed, 3]).random(n_paths))

    @torch.no_grad()
    def stationary_starts(self, n_paths: int, seed: int, controls: Tensor | None = None) -> Starts:
        noise = self.noise.stationary_starts(n_paths, seed)
        starts = self._starts(noise, self._draw_hidden(n_paths, seed, controls))
        return self._looking_ahead(
            starts, noise[0], seed, None if controls is None else controls[..., None, :]
        )

    def _looking_ahead(
        self, starts: SteeredStarts, noise: Tensor, seed: int, controls: Tensor | None
    ) -> Starts:
        words = self._words(len(starts.values), -self.lead, self.lead, seed)
        ahead = self._walk(starts.hidden, words, controls, 0)
        recent = torch.cat([starts.recent[:, : -self.lead], self.groups[ahead]], dim=1)
        return SteeredStarts(noise + self._ideal(recent)[:, 0], starts.states, ahead[:, -1], recent)

    @torch.no_grad()
    def starts_after(
        self, history: np.ndarray, n_paths: int, controls: np.ndarray | None = None
    ) -> Starts:
        """The paths share out the hidden states by their probabilities after the history."""
        history, groups = history[-_HISTORY:], self.groups.numpy(force=True)
        positions, series = self.positions.numpy(force=True), Series.from_paths(history[None])
        labels = level_labels(series, self.labeller)
        now = np.nan_to_num(self.labeller.probabilities(series)[-1])
        now[labels[-1]] += 1e-9
        last = None if controls is None else torch.tensor(controls[-1:])
        steps = np.diff(self._ladders(last, 0, 1)[0, 0].numpy(force=True), prepend=0)
        shares = self.occupancy.numpy(force=True) + 1e-12
        for level in labels if len(groups) > len(positions) else []:  # long dwells tell slow states
            shares = (shares @ steps + 1e-12) * (groups == level) + 1e-15
            shares /= shares.sum()
        shares = shares @ steps + 1e-12
        shares *= (now / np.bincount(groups, shares, len(now)).clip(1e-300))[groups]
        hidden = _choose(shares, (0.5 + 0.618034 * np.arange(n_paths)) % 1)
        noise = self.noise.starts_after(history - self._without_noise(series, labels), n_paths)
        starts = self._starts(noise, hidden)
        n_before = len(self.edges) - 1 - self.lead
        before = torch.tensor(labels[np.arange(-1 - n_before, -1).clip(-len(labels))])
        recent = starts.recent.clone()
        recent[:, :n_before] = before.to(recent)
        return self._looking_ahead(starts._replace(recent=recent), noise[0], 0, last)

    def resting_starts(self, values: np.ndarray) -> Starts:
        positions, groups = self.positions.numpy(force=True), self.groups.numpy(force=True)
        levels = vq(values, positions)[0]
        usual = ((groups == levels[:, None]) * (1 + self.occupancy.numpy(force=True))).argmax(1)
        return self._starts(self.noise.resting_starts(values - positions[levels]), usual)

    def predict(self, series: Series) -> np.ndarray:
        """The jumps are those of the idealised trace, so only the noise is predicted."""
        ideal = self._without_noise(series, level_labels(series, self.labeller))
        following = np.roll(ideal, -1, axis=0)
        following[series.segments[:, 1] - 1] = ideal[series.segments[:, 1] - 1]
        return following + self.noise.predict(replace(series, values=series.values - ideal))

    def exact_kinetics(self, counted: Kinetics, seed: int, controls: Tensor | None) -> Kinetics:
        if controls is None:
            return counted  # the chain was fitted to have these rates
        hidden = torch.tensor(self._draw_hidden(_N_PATHS, seed, controls)).to(self.groups)
        labels = self._walk(hidden, self._words(_N_PATHS, 0, _SIMULATED_STEPS, seed), controls, 0)
        edges = _SIMULATED_STEPS * np.arange(_N_PATHS + 1)
        dwells = Dwells.from_labels(labels.numpy(force=True).ravel(), edges)
        return self._law.kinetics(counted, controls.numpy(force=True).ravel(), dwells)

    @torch.no_grad()
    def exact_chance(self, starts: Starts, n_steps: int, controls: Tensor | None) -> float:
        coming = starts[3][:, -1 - self.lead :][:, : 1 + n_steps]
        waiting = starts[2][(coming == coming[:, :1]).all(dim=1)]
        shares = torch.bincount(waiting, minlength=len(self.groups)).double() / len(coming)
        same = self.groups[:, None] == self.groups
        n_left = max(0, n_steps - self.lead)
        ladders = self._ladders(controls, 0, max(1, n_left))[0]
        staying = ladders.diff(prepend=torch.zeros_like(ladders[..., :1])) * same
        if len(staying) > 1:  # under a protocol there is one hidden state for each level
            return 1 - float(shares @ staying[:n_left].diagonal(dim1=1, dim2=2).prod(0))
        return 1 - float((shares @ torch.linalg.matrix_power(staying[0], n_left)).sum())


def kinds_of(levels: Any, trail: int, width: int) -> Any:
    """For each window of ``levels`` ``(B, T)``: twice its level, plus one if it holds a jump."""
    n_windows, changes = levels.shape[1] - width + 1, (levels != levels.roll(1, 1)).cumsum(1)
    is_near = changes[:, width - 1 :] > changes[:, :n_windows]
    return 2 * levels[:, trail : trail + n_windows] + is_near


def windows_of(labels: np.ndarray, series: Series, trail: int, width: int) -> np.ndarray:
    """``(n, width)``: the labels from ``trail`` steps before each row, within its stretch."""
    first, stop = np.repeat(series.segments, series.lengths, axis=0).T
    rows, small = np.arange(len(labels)) - trail, labels.astype(np.int8)
    return np.transpose([small[(rows + lag).clip(first, stop - 1)] for lag in range(width)])


def level_labels(series: Series, labeller: Labeller) -> np.ndarray:
    """The idealised trace of a compact series, with the nearest state where it has none."""
    labels = labeller.labels(series)
    if (unknown := labels < 0).any():
        labels[unknown] = vq(series.values[unknown], labeller.centres)[0]
    return labels


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.reshape(-1)).reshape(*rows.shape, table.shape[1])


def _choose(shares: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    ladder = shares.cumsum(-1)
    return (ladder[..., :-1] <= uniforms[:, None] * ladder[..., -1:]).sum(-1)


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": value.ravel().tolist(), "dtype": value.dtype.name, "shape": value.shape}
    return {k: _as_plain(v) for k, v in value.items()} if isinstance(value, dict) else value


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict) and "array" in value:
        return np.array(value["array"], value["dtype"]).reshape(value["shape"])
    return {k: _from_plain(v) for k, v in value.items()} if isinstance(value, dict) else value
