"""The leaky echo-state reservoir."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rctorch._backend import State, Stateful, can_fuse, csr_matmul, in_threads, scan
from rctorch._checks import check_memory, check_number
from rctorch.reservoir import _kernels
from rctorch.reservoir._chunks import drive_in_chunks
from rctorch.reservoir._formulas import leaky_update
from rctorch.reservoir._graph import random_graph


class Reservoir(Stateful):
    """Leaky tanh units on a sparse random graph (Eq. 2, with a leak rate and a bias per unit).

    ``r[t+1] = (1 - α) r[t] + α tanh(A r[t] + W u[t] + b)``

    All weights are buffers. To learn one, make it a parameter:
    ``reservoir.bias = torch.nn.Parameter(reservoir.bias)``.

    Parameters
    ----------
    n_inputs, n_units : int
        The sizes ``d`` of the input and ``N`` of the state.
    leak_rate : float, (low, high) or tensor of shape (N,)
        ``α`` in (0, 1]: one for all, log-uniform over a range, or one per unit.
    input_scaling, bias_scaling : float
        ``W`` and ``b`` are uniform on plus or minus these.
    spectral_radius, degree : float
        The spectral radius and the mean in-degree of ``A``.
    n_memoryless : int
        The first so many units have ``α = 1`` and no edges.
    signed : bool
        Whether edge weights are uniform around zero, or all equal as in the paper.
    random_state : int or None
        Seeds every draw. No global generator is used.
    """

    resizable = ("sources", "edge_weights")
    row_starts: Tensor
    sources: Tensor
    edge_weights: Tensor
    input_weights: Tensor
    bias: Tensor
    leak_rate: Tensor

    def __init__(
        self,
        n_inputs: int,
        n_units: int = 200,
        *,
        leak_rate: float | Sequence[float] | Tensor = (0.05, 1.0),
        input_scaling: float = 1.5,
        bias_scaling: float = 2.25,
        spectral_radius: float = 0.2,
        degree: float = 3.0,
        n_memoryless: int = 0,
        signed: bool = True,
        random_state: int | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        check_number("n_inputs", n_inputs, 1, integer=True)
        check_number("n_units", n_units, 1, integer=True)
        check_number("n_memoryless", n_memoryless, 0, n_units, integer=True)
        check_number("input_scaling", input_scaling, 0)
        check_number("bias_scaling", bias_scaling, 0)
        check_number("spectral_radius", spectral_radius, 0)
        check_number("degree", degree, 0)
        n_weights = n_units * (min(degree, n_units) + n_inputs)
        check_memory(
            64 * n_weights, f"A reservoir of {n_units:,} units", "Lower n_units or degree."
        )

        rng = np.random.default_rng(random_state)
        input_weights = rng.uniform(-input_scaling, input_scaling, (n_units, n_inputs))
        bias = rng.uniform(-bias_scaling, bias_scaling, n_units)
        rates = _leak_rates(leak_rate, rng.random(n_units))
        rates[:n_memoryless] = 1
        graph = random_graph(n_units - n_memoryless, degree, spectral_radius, signed, rng)
        self.register_buffer("input_weights", torch.from_numpy(input_weights))
        self.register_buffer("bias", torch.from_numpy(bias))
        self.register_buffer("leak_rate", torch.from_numpy(rates))
        self.set_adjacency(sparse.block_diag([sparse.csr_array((n_memoryless,) * 2), graph], "csr"))
        self.to(device=device, dtype=dtype or torch.get_default_dtype())

    def set_adjacency(self, graph: sparse.csr_array) -> None:
        """Replace ``A`` by an ``(N, N)`` sparse matrix."""
        if graph.shape != (self.n_units,) * 2:
            raise ValueError(f"A must have shape {(self.n_units,) * 2}; got {graph.shape}.")
        graph, like = sparse.csr_array(graph), self.bias
        for name, indices in (("row_starts", graph.indptr), ("sources", graph.indices)):
            self.register_buffer(name, torch.tensor(indices, dtype=torch.int64).to(like.device))
        self.register_buffer("edge_weights", torch.tensor(graph.data).to(like))

    @property
    def n_inputs(self) -> int:
        return self.input_weights.shape[1]

    @property
    def n_units(self) -> int:
        return self.input_weights.shape[0]

    def adjacency(self) -> sparse.csr_array:
        """A copy of ``A``, of shape ``(N, N)``."""
        parts = (self.edge_weights, self.sources, self.row_starts)
        arrays = tuple(part.numpy(force=True) for part in parts)
        return sparse.csr_array(arrays, shape=(self.n_units,) * 2, copy=True)

    def first_units(self, n_units: int) -> Self:
        """A reservoir of only the first ``n_units`` units and the edges among them."""
        names = ("input_weights", "bias", "leak_rate")
        smaller = self.from_buffers({name: getattr(self, name)[:n_units].clone() for name in names})
        smaller.set_adjacency(self.adjacency()[:n_units, :n_units])
        return smaller

    def extra_repr(self) -> str:
        return f"n_inputs={self.n_inputs}, n_units={self.n_units}"

    def forward(
        self, inputs: Tensor, state: Tensor | None = None, restarts: Tensor | None = None
    ) -> Tensor:
        """Return the states ``(..., T, N)`` after each of the inputs ``(..., T, d)``.

        ``state``, ``(..., N)``, is the state before the first input, zero by default. Where the
        boolean ``restarts``, ``(..., T)``, is set, the past is dropped and the state becomes
        ``tanh(W u + b)``, close to what a constant input would have left.
        """
        self.check_input("inputs", inputs, self.n_inputs, min_axes=2)
        *batch, n_steps, _ = inputs.shape
        if state is None:
            state = inputs.new_zeros(self.n_units)
        self.check_input("state", state, self.n_units)
        if not inputs.numel():
            return inputs.new_empty((*batch, n_steps, self.n_units))
        inputs = inputs.reshape(-1, n_steps, self.n_inputs)
        state = state.expand(*batch, -1).reshape(-1, self.n_units)
        if restarts is not None:
            restarts = restarts.expand(*batch, n_steps).reshape(-1, n_steps)
        if can_fuse(inputs, state, *self.buffers(), *self.parameters()):
            states = self._drive_fused(inputs, state, restarts)
        else:
            states = self._drive_torch(inputs, state, restarts)
        return states.reshape(*batch, n_steps, self.n_units)

    def drive_long(self, inputs: Tensor, state: Tensor, restarts: Tensor) -> Tensor:
        """``forward`` for one long series ``(T, d)``, cut into parallel chunks off the fused path.

        The chunks' joints are checked, which waits for the device once per attempt.
        """
        if can_fuse(inputs, state, *self.buffers(), *self.parameters()):
            return self(inputs, state, restarts)
        return drive_in_chunks(self, inputs, state, restarts)

    def check_input(self, name: str, tensor: Tensor, size: int, min_axes: int = 1) -> None:
        """Require the module's dtype and device, and a last axis of ``size``."""
        if tensor.ndim < min_axes or tensor.shape[-1] != size:
            wanted = f"(..., {'T, ' * (min_axes - 1)}{size})"
            raise ValueError(f"{name} must have shape {wanted}; got {tuple(tensor.shape)}.")
        if (tensor.dtype, tensor.device) != (self.bias.dtype, self.bias.device):
            raise ValueError(
                f"{name} is {tensor.dtype} on {tensor.device}, but the reservoir is "
                f"{self.bias.dtype} on {self.bias.device}. Convert one of them with .to()."
            )

    def step(self, value: Tensor, state: Tensor, leak_rate: Tensor) -> Tensor:
        """Eq. 2 in torch, with paths on the last axis: ``(d, B)`` and ``(N, B)`` to ``(N, B)``."""
        drive = self.bias[:, None]
        if self.sources.numel():
            drive = drive + csr_matmul(self.row_starts, self.sources, self.edge_weights, state)
        return leaky_update(state, torch.addmm(drive, self.input_weights, value), leak_rate)

    def packed(self) -> _kernels.Units:
        """The weights as the fused loops read them."""
        graph = (self.row_starts, self.sources, self.edge_weights)
        parts = (*graph, self.input_weights.T, self.bias, self.leak_rate)
        return _kernels.pack_units(*(part.numpy(force=True) for part in parts))

    def _drive_torch(self, inputs: Tensor, state: Tensor, restarts: Tensor | None) -> Tensor:
        leak_rate = self.leak_rate[:, None]

        def advance(carried: State, given: State) -> tuple[State, Tensor]:
            if restarts is None:
                new = self.step(given[0], carried[0], leak_rate)
            else:
                value, fresh = given
                rate = torch.where(fresh, 1, leak_rate)
                new = self.step(value, carried[0].masked_fill(fresh, 0), rate)
            return (new,), new

        series = [inputs.permute(1, 2, 0)] + ([] if restarts is None else [restarts.T])
        _, states = scan(advance, (state.T.contiguous(),), inputs.shape[1], series)
        return states.permute(2, 0, 1)

    def _drive_fused(self, inputs: Tensor, state: Tensor, restarts: Tensor | None) -> Tensor:
        units = self.packed()
        settled = units._replace(leak_rate=np.ones_like(units.leak_rate))
        values, before = inputs.contiguous().numpy(force=True), state.numpy(force=True)
        n_series, n_steps, _ = values.shape
        fresh = np.zeros((n_series, n_steps), bool)
        if restarts is not None:
            fresh[:] = restarts.numpy()
        pairs = _kernels.pad_units(np.stack([before, before], axis=1))
        states = np.empty((n_series, n_steps, self.n_units), values.dtype)
        block = max(1, _kernels.WORK_PER_CALL // units.work_per_step)
        for start in range(0, n_steps, block):

            def run(i: int, rows: slice = slice(start, start + block)) -> None:
                at = (i, rows)
                _kernels.drive(units, settled, values[at], fresh[at], pairs[i], states[at])

            in_threads(run, range(n_series))
        return torch.from_numpy(states)


def _leak_rates(leak_rate: float | Sequence[float] | Tensor, uniform: np.ndarray) -> np.ndarray:
    if isinstance(leak_rate, Tensor | np.ndarray):
        rates = torch.as_tensor(leak_rate).numpy(force=True).astype(np.float64)
        if rates.shape != uniform.shape or not ((rates > 0) & (rates <= 1)).all():
            raise ValueError(f"leak_rate must hold {len(uniform)} values in (0, 1], one per unit.")
        return rates
    low, high = check_leak_range(leak_rate)
    return low * (high / low) ** uniform


def check_leak_range(leak_rate: float | Sequence[float]) -> tuple[float, float]:
    """Return one leak rate, or a pair, as a valid ``(low, high)``."""
    is_pair = isinstance(leak_rate, tuple | list) and len(leak_rate) == 2
    low, high = np.array(leak_rate if is_pair else [leak_rate, leak_rate], dtype=object)
    check_number("leak_rate", low, 0, 1, above=True)
    check_number("leak_rate", high, low, 1)
    return float(low), float(high)
