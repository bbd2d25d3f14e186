"""The PyTorch module for a network of coupled oscillators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._backend import can_fuse
from rctorch._checks import check_choice, check_memory, check_number
from rctorch.oscillators._compiled_field import compile_field
from rctorch.oscillators._fields import OscillatorLike, get_oscillator
from rctorch.oscillators._fused_loop import integrate_fused
from rctorch.oscillators._graph import Graph, as_graph
from rctorch.oscillators._problem import TABLEAUS, Problem, stable_substeps
from rctorch.oscillators._torch_loops import ADAPTIVE_METHODS, integrate_adaptive, integrate_fixed

_MOST_SUBSTEPS = 100_000


class OscillatorNetwork(nn.Module):
    """One oscillator per node, coupled through the Laplacian of a weighted graph.

    .. code-block:: text

        du_i/dt = F(u_i) + ε Γ Σ_j w_ij (u_j - u_i)

    All nodes are updated together, so their order has no meaning. The module takes its dtype
    and device from ``weights``.

    Parameters
    ----------
    weights : matrix of shape (n_nodes, n_nodes)
        Dense or sparse, from torch, NumPy or SciPy. ``weights[i, j]`` is the pull of node j on
        node i. For nodes that respond to ``drivers`` the shape is (n_nodes, n_drivers).
        The nonzero entries of an ``nn.Parameter`` are copied into ``self.weights`` and learned.
    oscillator : {"lorenz", "lorenz60", "rossler", "chen"}, Oscillator or callable
        F. A bare callable is ``field(x, y, z)``.
    constants : sequence of float, optional
        In place of the oscillator's own, such as Lorenz's (10, 28, 8/3). An ``nn.Parameter`` is
        learned.
    coupling : float, tensor or "auto"
        ε; "auto" is the oscillator's own. Pass an ``nn.Parameter`` to learn it.
    coupling_matrix : matrix of shape (n_variables, n_variables), optional
        Γ, the identity by default. An ``nn.Parameter`` is learned.
    method : {"rk4", "rk2", "euler", "dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun"}
        "rk4" is the classic rule and "rk2" the midpoint rule. The last five are torchdiffeq's
        adaptive solvers, with gradients by the adjoint method.
    dt : float or "auto"
        The time between returned states; "auto" is the oscillator's own.
    substeps : int or "auto"
        Steps of a fixed-step method per ``dt``. "auto" takes as many as the oscillator and the
        coupling need, and more if the result still diverges.
    tolerance : float
        The relative and absolute tolerance of an adaptive method.

    Attributes
    ----------
    substeps_taken : int
        The most substeps that a call has needed so far. It has no effect on later calls.

    Examples
    --------
    >>> ring = torch.eye(16).roll(1, 0) + torch.eye(16).roll(-1, 0)
    >>> OscillatorNetwork(ring, coupling=2.0)(torch.rand(5, 16, 3), n_steps=100).shape
    torch.Size([101, 5, 16, 3])
    """

    row_starts: Tensor
    columns: Tensor
    weights: Tensor
    constants: Tensor
    coupling: Tensor
    coupling_matrix: Tensor | None

    def __init__(
        self,
        weights: Any,
        oscillator: OscillatorLike = "lorenz",
        *,
        constants: Sequence[float] | None = None,
        coupling: float | str | Tensor = "auto",
        coupling_matrix: Any = None,
        method: str = "rk4",
        dt: float | str = "auto",
        substeps: int | str = "auto",
        tolerance: float = 1e-6,
    ) -> None:
        super().__init__()
        check_choice("method", method, [*TABLEAUS, *ADAPTIVE_METHODS])
        check_number("dt", dt, 0, above=True, also=["auto"])
        check_number("substeps", substeps, 1, _MOST_SUBSTEPS, integer=True, also=["auto"])
        check_number("tolerance", tolerance, 0, above=True)
        if method in ADAPTIVE_METHODS and substeps != "auto":
            raise ValueError(f"method={method!r} chooses its own steps; leave substeps='auto'.")
        self.oscillator = get_oscillator(oscillator, constants)
        self.method, self.substeps, self.tolerance = method, substeps, tolerance
        self.dt = self.oscillator.dt if dt == "auto" else float(dt)
        self.substeps_taken = 0
        self.n_variables = len(self.oscillator.start)
        if not isinstance(coupling, Tensor):
            check_number("coupling", coupling, 0, also=["auto"])
            coupling = self.oscillator.coupling if coupling == "auto" else coupling

        graph = as_graph(weights)
        self.n_nodes, self.n_drivers = graph.n_rows, graph.n_columns
        self.register_buffer("row_starts", graph.row_starts.clone())
        self.register_buffer("columns", graph.columns.clone())
        if isinstance(weights, nn.Parameter):
            self.weights = nn.Parameter(graph.values.detach().clone(), weights.requires_grad)
        else:
            self.register_buffer("weights", graph.values.clone())
        self._hold("constants", self.oscillator.constants, (len(self.oscillator.constants),))
        self._hold("coupling", coupling, ())
        self._hold("coupling_matrix", coupling_matrix, (self.n_variables, self.n_variables))

    def _hold(self, name: str, value: Any, shape: tuple[int, ...]) -> None:
        """Keep ``value`` as a parameter if it is one, and as a buffer otherwise."""
        if isinstance(value, Tensor):
            value = value if isinstance(value, nn.Parameter) else value.to(self.weights).clone()
        elif value is not None:
            numbers = np.array(value, dtype=float)
            if not np.isfinite(numbers).all():
                raise ValueError(f"{name} must be finite; got {value!r}.")
            value = torch.tensor(numbers, dtype=self.weights.dtype, device=self.weights.device)
        if value is not None and value.shape != shape:
            raise ValueError(f"{name} must have shape {shape}; got {tuple(value.shape)}.")
        if isinstance(value, nn.Parameter):
            self.register_parameter(name, value)
        else:
            self.register_buffer(name, value)

    @property
    def graph(self) -> Graph:
        """The weights, as a ``Graph`` over the module's own buffers."""
        return Graph(self.row_starts, self.columns, self.weights, self.n_drivers)

    def forward(self, start: Tensor, n_steps: int, drivers: Tensor | None = None) -> Tensor:
        """Integrate from ``start``, ``(..., n_nodes, n_variables)``, in the dtype of ``start``.

        Returns the states at times 0, dt, ..., ``(n_steps + 1, ..., n_nodes, n_variables)``.

        With ``drivers``, ``(n_steps + 1, ..., n_drivers, n_variables)``, each node is a one-way
        response: u_j above is driver j, interpolated linearly in time, and the nodes do not
        feel each other.
        """
        self._check_call(start, n_steps, drivers)
        batch = start.shape[:-2]

        def by_node(states: Tensor, *time: int) -> Tensor:
            flat = states.to(start.dtype).reshape(*time, batch.numel(), *states.shape[-2:])
            return flat.transpose(-3, -2).contiguous()

        mixing = self.coupling_matrix
        problem = Problem(
            self.oscillator.field,
            self.constants.to(start.dtype),
            self.graph._replace(values=self.weights.to(start.dtype)),
            self.coupling.to(start.dtype),
            None if mixing is None else mixing.to(start.dtype),
            by_node(start),
            None if drivers is None else by_node(drivers, n_steps + 1),
            self.dt,
            n_steps,
        )
        states = self._solve(problem)
        return states.transpose(1, 2).reshape(n_steps + 1, *start.shape)

    def choose_substeps(self) -> int:
        """The substeps that a fixed-step method begins with, at the present coupling.

        For an adaptive method this is RK4's number, as a guide to its cost.
        """
        if self.substeps != "auto":
            return int(self.substeps)
        with torch.no_grad():
            degree = self.graph._replace(values=self.weights.abs()).row_sums().max()
            rate = self.coupling.abs() * degree
            if self.coupling_matrix is not None:
                rate = rate * self.coupling_matrix.abs().sum(1).max()
        stiffness = self.dt * float(rate)
        if not stiffness < _MOST_SUBSTEPS:
            raise ValueError(
                f"coupling={float(self.coupling.detach()):g} on a node of degree {float(degree):g} "
                f"needs over {_MOST_SUBSTEPS:,} substeps per step. Lower the coupling or dt, or "
                "normalise the weights."
            )
        tableau = TABLEAUS.get(self.method, TABLEAUS["rk4"])
        return stable_substeps(tableau, self.dt / self.oscillator.dt, stiffness)

    def _solve(self, problem: Problem) -> Tensor:
        if self.method in ADAPTIVE_METHODS:
            try:
                return integrate_adaptive(problem, self.method, self.tolerance)
            except AssertionError as error:  # how torchdiffeq reports an underflow of its step
                raise self._diverged("") from error
        tableau, fewest = TABLEAUS[self.method], self.choose_substeps()
        fused = can_fuse(*problem.tensors())
        field = compile_field(problem.field, self.n_variables, problem.constants) if fused else None
        for factor in (1, 2, 4, 16) if self.substeps == "auto" else (1,):
            if field is None:
                states = integrate_fixed(problem, tableau, factor * fewest)
            else:
                states = integrate_fused(problem, field.address, tableau, factor * fewest)
            if _is_finite(states[-1]):  # a state that overflows never comes back
                self.substeps_taken = max(self.substeps_taken, factor * fewest)
                return states
        raise self._diverged("Raise substeps or lower dt. If that does not help: ")

    def _diverged(self, advice: str) -> FloatingPointError:
        return FloatingPointError(
            f"The oscillators diverged under method={self.method!r}. {advice}Start nearer the "
            "attractor, or change the coupling, the coupling matrix or the constants."
        )

    def _check_call(self, start: Tensor, n_steps: int, drivers: Tensor | None) -> None:
        check_number("n_steps", n_steps, 1, integer=True)
        if not isinstance(start, Tensor) or not start.is_floating_point():
            kind = start.dtype if isinstance(start, Tensor) else type(start).__name__
            raise TypeError(f"start must be a floating-point torch tensor; got {kind}.")
        if start.shape[-2:] != (self.n_nodes, self.n_variables) or not start.numel():
            raise ValueError(
                f"start must have shape (..., {self.n_nodes}, {self.n_variables}), a row per node; "
                f"got {tuple(start.shape)}."
            )
        if start.device != self.weights.device:
            raise ValueError(
                f"start is on {start.device} and the network on {self.weights.device}. "
                "Move one with .to()."
            )
        wanted = (n_steps + 1, *start.shape[:-2], self.n_drivers, self.n_variables)
        if drivers is None and self.n_nodes != self.n_drivers:
            raise ValueError(f"The weights are not square, so pass drivers of shape {wanted}.")
        if drivers is not None and drivers.shape != wanted:
            raise ValueError(f"drivers must have shape {wanted}; got {tuple(drivers.shape)}.")
        check_memory(
            (n_steps + 1) * start.numel() * start.element_size(),
            f"{n_steps:,} steps of {start.numel() // self.n_variables:,} oscillators",
            "Take fewer steps with a larger dt, or go on from the last state in several calls.",
            start.device,
        )
        if not _is_finite(start):
            raise ValueError("start holds NaN or infinity.")

    def extra_repr(self) -> str:
        name = getattr(self.oscillator.field, "__name__", "field")
        return f"{name}, n_nodes={self.n_nodes}, method={self.method!r}, dt={self.dt:g}"


def _is_finite(states: Tensor) -> bool:
    """One read from the device. Fake and meta tensors have no values to read."""
    if states.is_meta or type(states) not in (Tensor, nn.Parameter):
        return True
    return bool(states.detach().sum().isfinite())
