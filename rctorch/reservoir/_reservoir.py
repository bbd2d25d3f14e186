"""The leaky echo-state reservoir."""

from collections.abc import Collection, Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rctorch._backend import FRACTION, Trainable, can_fuse
from rctorch._checks import check_memory, check_number
from rctorch.reservoir._chunks import drive_in_chunks
from rctorch.reservoir._drive import Drive, drive
from rctorch.reservoir._graph import random_graph
from rctorch.reservoir._weights import Units, Weights, check_input


class Reservoir(Trainable):
    r"""Leaky tanh units on a sparse random graph, which turn a series into states with memory.

    .. math:: r_{t+1} = (1 - \alpha) \, r_t + \alpha \tanh(A r_t + W u_t + b)

    Each unit has its own leak rate and bias. A unit remembers for about ``1 / α`` steps.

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
    trainable : bool or collection of str
        Which of "input_weights", "bias", "edge_weights" and "leak_rate" an optimiser may learn;
        True for all. The rest are buffers. A learned ``leak_rate`` stays in (0, 1].
    random_state : int or None
        Seeds every draw. With None, ``torch.manual_seed`` decides them.
    dtype, device : optional

    References
    ----------
    Lin, Lu, Di and Tang (2024), Learning noise-induced transitions by multi-scaling reservoir
    computing, doi:10.1038/s41467-024-50905-w, Eq. 2.

    Examples
    --------
    >>> import torch
    >>> from rctorch import Reservoir
    >>> reservoir = Reservoir(n_inputs=2, n_units=50, trainable="leak_rate")
    >>> states = reservoir(torch.randn(8, 100, 2))
    >>> states.shape, states.requires_grad
    (torch.Size([8, 100, 50]), True)
    """

    resizable = ("sources", "edge_weights")
    ranges: ClassVar = {
        "input_weights": None,
        "bias": None,
        "edge_weights": None,
        "leak_rate": FRACTION,
    }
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
        trainable: bool | str | Collection[str] = False,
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

        if random_state is None:
            random_state = int(torch.randint(2**62, (), device="cpu"))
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
        self._learn(trainable)

    def set_adjacency(self, graph: sparse.csr_array) -> None:
        """Replace ``A`` by an ``(N, N)`` sparse matrix."""
        if graph.shape != (self.n_units,) * 2:
            raise ValueError(f"A must have shape {(self.n_units,) * 2}; got {graph.shape}.")
        graph, like = sparse.csr_array(graph), self.bias
        for name, indices in (("row_starts", graph.indptr), ("sources", graph.indices)):
            self.register_buffer(name, torch.tensor(indices, dtype=torch.int64).to(like.device))
        weights = torch.tensor(graph.data).to(like)
        if (learned := self._parameters.get("edge_weights")) is None:
            self.register_buffer("edge_weights", weights)
        else:  # an optimiser may hold this very parameter
            learned.data, learned.grad = weights, None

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
        names, weights = ("input_weights", "bias", "leak_rate"), self._weights().per_unit()
        smaller = self.from_buffers(
            {name: getattr(weights, name)[:n_units].detach().clone() for name in names}
        )
        smaller.set_adjacency(self.adjacency()[:n_units, :n_units])
        return smaller

    def extra_repr(self) -> str:
        return f"n_inputs={self.n_inputs}, n_units={self.n_units}"

    def forward(
        self, inputs: Tensor, state: Tensor | None = None, restarts: Tensor | None = None
    ) -> Tensor:
        """Drive the reservoir with a series, or a batch of them.

        Parameters
        ----------
        inputs : tensor of shape (..., T, d)
        state : tensor that broadcasts to (..., N), optional
            The state before the first input, zero by default.
        restarts : boolean tensor that broadcasts to (..., T), optional
            Where it is set, the past is dropped and the state becomes ``tanh(W u + b)``, close to
            what a constant input would have left.

        Returns
        -------
        tensor of shape (..., T, N)
            The state after each input.
        """
        return drive(Drive(inputs, state, restarts, *self._weights()))[0]

    def drive_long(self, inputs: Tensor, state: Tensor, restarts: Tensor) -> Tensor:
        """``forward`` for one long series ``(T, d)``, cut into parallel chunks off the fused path.

        The chunks' joints are checked, which waits for the device once per attempt.
        """
        if can_fuse(inputs.detach()):
            return self(inputs, state, restarts)
        return drive_in_chunks(self, inputs, state, restarts)

    def check_input(self, name: str, tensor: Tensor, size: int, min_axes: int = 1) -> None:
        """Require the module's dtype and device, and a last axis of ``size``."""
        check_input(name, tensor, size, self.input_weights, min_axes)

    def step(self, value: Tensor, state: Tensor, leak_rate: Tensor) -> Tensor:
        """One step in torch, with paths last: ``(d, B)`` and ``(N, B)`` to ``(N, B)``."""
        return self._weights().step(value, state, leak_rate)

    def packed(self) -> Units:
        """The weights as the fused loops read them."""
        return self._weights().per_unit().packed()

    def _weights(self) -> Weights:
        leak_rate = self.leak_rate
        if "leak_rate" in self._parameters:  # an optimiser knows no limits
            leak_rate = leak_rate.clamp(0, 1)
        graph = (self.row_starts, self.sources, self.edge_weights)
        return Weights(*graph, self.input_weights, self.bias, leak_rate)

    def _check_state(self) -> None:
        self._weights().per_unit().check(not self.row_starts.is_meta)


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
