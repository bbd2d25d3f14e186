"""The reservoir fed by its own prediction plus noise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rctorch._backend import Stateful, recording, widened
from rctorch._checks import check_number
from rctorch.reservoir import _roll
from rctorch.reservoir._noise import ResidualNoise
from rctorch.reservoir._readout import RidgeReadout
from rctorch.reservoir._reservoir import Reservoir


class Rollout(NamedTuple):
    """What a ``ClosedLoop`` returns.

    Attributes
    ----------
    paths : tensor of shape (B, T, d)
    state : tensor of shape (B, N)
        The reservoir's state that goes with the last values, from which to continue.

    Examples
    --------
    >>> import torch
    >>> from rctorch import ClosedLoop, Reservoir, RidgeReadout
    >>> loop = ClosedLoop(Reservoir(1, 8), RidgeReadout(9, 1).assign(torch.zeros(10, 1)))
    >>> paths, state = loop(torch.zeros(4, 1), torch.zeros(4, 8), 20)
    >>> paths.shape, state.shape
    (torch.Size([4, 20, 1]), torch.Size([4, 8]))
    """

    paths: Tensor
    state: Tensor


class ClosedLoop(Stateful):
    r"""A reservoir that is fed its own prediction plus noise, and so generates paths.

    .. math::

        r_{t+1} &= \mathrm{reservoir}(u_t, r_t) \\
        \tilde u_{t+1} &= \mathrm{readout}([u_t, r_{t+1}]) + f_{t+1} \\
        u_{t+1} &= \mathrm{clip}(\tilde u_{t+1} + s_{t+1} \eta_{t+1})

    The forcing :math:`f` and the noise's scale :math:`s` are given with each call.

    Parameters
    ----------
    reservoir : Reservoir
    readout : RidgeReadout
        From ``d + N`` features, the input first, to the ``d`` next values.
    noise : ResidualNoise, optional
        Draws ``η``. Without it the loop is deterministic.
    lower, upper : tensors of shape (d,), optional
        Limits on the values fed back.
    longest_step : tensor of shape (d,), optional
        A prediction further than this from ``u[t]`` is replaced by ``u[t]``. A reservoir that has
        left the states it was trained on then settles again, instead of ringing.
    circles : sequence of int
        Columns ``i`` that hold a cosine, with its sine in ``i + 1``; the pair stays on the circle.

    References
    ----------
    Lin, Lu, Di and Tang (2024), Learning noise-induced transitions by multi-scaling reservoir
    computing, doi:10.1038/s41467-024-50905-w, Eq. 8.

    Examples
    --------
    A readout that halves its input, under a constant push:

    >>> import torch
    >>> from rctorch import ClosedLoop, Reservoir, RidgeReadout
    >>> halving = RidgeReadout(2, 1).assign(torch.tensor([[0.0], [0.5], [0.0]]))
    >>> loop = ClosedLoop(Reservoir(1, 1), halving)
    >>> loop(torch.zeros(1, 1), torch.zeros(1, 1), 3, forcing=torch.ones(1)).paths.flatten()
    tensor([1.0000, 1.5000, 1.7500])
    """

    reservoir: Reservoir
    readout: RidgeReadout
    noise: ResidualNoise
    lower: Tensor
    upper: Tensor
    longest_step: Tensor
    circles: Tensor

    def __init__(
        self,
        reservoir: Reservoir,
        readout: RidgeReadout,
        noise: ResidualNoise | None = None,
        *,
        lower: Tensor | None = None,
        upper: Tensor | None = None,
        longest_step: Tensor | None = None,
        circles: Sequence[int] = (),
    ) -> None:
        super().__init__()
        n_columns, like = reservoir.n_inputs, reservoir.bias
        wanted = (n_columns, n_columns + reservoir.n_units)
        if readout.weight.shape != wanted:
            raise ValueError(
                f"The readout must map the input and the units to the next input: use "
                f"RidgeReadout({wanted[1]}, {wanted[0]}), not {readout}."
            )
        if noise is None:
            noise = ResidualNoise(torch.zeros(1, n_columns, device="cpu")).to(like)
        for column in circles:
            check_number("circles", column, 0, n_columns - 2, integer=True)
        self.reservoir, self.readout, self.noise = reservoir, readout, noise
        for name, given, absent in (
            ("lower", lower, -torch.inf),
            ("upper", upper, torch.inf),
            ("longest_step", longest_step, torch.inf),
        ):
            bound = torch.as_tensor(absent if given is None else given, dtype=like.dtype)
            self.register_buffer(name, bound.to(like.device).expand(n_columns).clone())
        self.register_buffer("circles", torch.tensor(circles, dtype=torch.int64).to(like.device))
        self._check_state()

    def forward(
        self,
        value: Tensor,
        state: Tensor,
        n_steps: int,
        *,
        forcing: Tensor | None = None,
        noise_scale: float | Tensor = 1.0,
        seed: int = 0,
        first_step: int = 0,
    ) -> Rollout:
        """Generate the ``n_steps`` values after ``value``.

        Parameters
        ----------
        value : tensor of shape (B, d)
        state : tensor of shape (B, N)
            The reservoir before it has seen ``value``.
        n_steps : int
        forcing : tensor that broadcasts to (B, n_steps, d), optional
            Added to the prediction, before the noise is drawn.
        noise_scale : float or tensor that broadcasts to (B, n_steps)
        seed, first_step : int
            A draw depends only on ``seed``, the path's index and the step's number, which counts
            from ``first_step``. So ``loop(paths[:, -1], state, n, seed=seed, first_step=T)``
            continues a rollout of ``T`` steps exactly.

        Returns
        -------
        Rollout
        """
        if not recording():
            check_number("n_steps", n_steps, 1, integer=True)
            n_steps, seed, first_step = int(n_steps), int(seed), int(first_step)
        like = widened(self.lower)
        if isinstance(noise_scale, int | float):
            noise_scale = like.new_ones(()) * noise_scale
        scale = noise_scale if isinstance(noise_scale, Tensor) else like.new_tensor(noise_scale)
        if forcing is not None and not isinstance(forcing, Tensor):
            forcing = like.new_tensor(forcing)
        problem = self._problem(value, state, scale, forcing, n_steps, seed, first_step)
        return Rollout(*_roll.roll(problem))

    def check_size(self, n_paths: int, n_steps: int, bytes_per_value: int | None = None) -> None:
        """Refuse a rollout that cannot fit in memory."""
        _roll.check_size(self.reservoir.input_weights, n_paths, n_steps, bytes_per_value)

    def _problem(self, *call: Any) -> _roll.Roll:
        limits = (self.longest_step, self.lower, self.upper, self.circles)
        readout = (self.readout.weight, self.readout.bias)
        parts = (*call, *self.reservoir._weights(), *self.noise._table(), *readout, *limits)
        return _roll.Roll._make(parts)

    def _check_state(self) -> None:
        like = self.reservoir.input_weights
        problem = self._problem(like[:1], like.T[:1], like.new_ones(()), None, 1, 0, 0)
        _roll.check(_roll.prepare(problem)[0], not like.is_meta)
