"""The PyTorch module for a network of coupled oscillators."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._backend import NON_NEGATIVE, Trainable, largest, recording, widened
from rctorch._checks import check_choice, check_number
from rctorch.oscillators._binding import Field
from rctorch.oscillators._fields import OSCILLATORS, Oscillator, OscillatorLike, get_oscillator
from rctorch.oscillators._graph import Graph, as_graphs
from rctorch.oscillators._integration import check_network, fewest_substeps, integrate
from rctorch.oscillators._problem import METHODS, MOST_SUBSTEPS, TABLEAUS, Problem
from rctorch.oscillators._step import with_accurate_step

_BUILT_IN_FIELDS = {known.field.__name__: known.field for known in OSCILLATORS.values()}


class OscillatorNetwork(Trainable):
    r"""One oscillator per node, coupled through the Laplacian of a weighted graph.

    .. math:: \frac{du_i}{dt} = F(u_i) + \varepsilon \, \Gamma \sum_j w_{ij} (u_j - u_i)

    All nodes are updated together, so their order has no meaning. The module takes its dtype
    and device from ``weights``.

    Parameters
    ----------
    weights : matrix of shape (n_nodes, n_nodes), or a batch of them
        Dense or sparse, from torch, NumPy or SciPy. ``weights[i, j]`` is the pull of node j on
        node i. For nodes that respond to ``drivers`` the shape is (n_nodes, n_drivers).
        A list of B matrices, or a first axis of length B, gives each sample its own graph.
        An ``nn.Parameter`` is shared and learned as it is: if it is dense, its zeros too.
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
        coupling need, and more if the result still diverges. For a bare callable, or other
        ``constants``, the oscillator's need is measured once, when the network is built.
    tolerance : float
        The relative and absolute tolerance of an adaptive method.
    trainable : bool or collection of str
        Which of "weights", "constants", "coupling" and "coupling_matrix" an optimiser may learn;
        True for all that the network has. Weights are learned on the existing edges. The
        coupling, the weights and a built-in oscillator's constants cannot become negative, unless
        some of them start so.

    Attributes
    ----------
    substeps_taken : int
        The most substeps that a call has needed so far. It has no effect on later calls.

    Examples
    --------
    >>> import torch
    >>> from rctorch import OscillatorNetwork
    >>> ring = torch.eye(16).roll(1, 0) + torch.eye(16).roll(-1, 0)
    >>> OscillatorNetwork(ring, coupling=2.0)(torch.rand(5, 16, 3), n_steps=100).shape
    torch.Size([101, 5, 16, 3])
    """

    plain = ("method", "dt", "substeps", "tolerance", "n_nodes", "n_drivers", "n_graphs")
    ranges: ClassVar = {
        "weights": NON_NEGATIVE,
        "constants": NON_NEGATIVE,
        "coupling": NON_NEGATIVE,
        "coupling_matrix": None,
    }
    optional = ("coupling_matrix",)
    substeps_taken = 0
    row_starts: Tensor | None
    columns: Tensor | None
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
        trainable: bool | str | Collection[str] = False,
    ) -> None:
        super().__init__()
        self.oscillator = get_oscillator(oscillator, constants)
        check_number("dt", dt, 0, above=True, also=["auto"])
        self.method, self.substeps, self.tolerance = method, substeps, tolerance
        self.dt = float(self.oscillator.dt if dt == "auto" else dt)
        self._check_settings()
        if substeps == "auto" and (constants is not None or callable(oscillator)):
            self.oscillator = with_accurate_step(self.oscillator)  # its dt was meant for another
        if not isinstance(coupling, Tensor):
            check_number("coupling", coupling, 0, also=["auto"])
            coupling = self.oscillator.coupling if coupling == "auto" else coupling

        graph, self.n_graphs = as_graphs(weights)
        n_blocks = max(1, self.n_graphs)
        self.n_nodes, self.n_drivers = graph.n_rows // n_blocks, graph.n_columns // n_blocks
        whole = isinstance(weights, Tensor) and weights.requires_grad and not weights.is_sparse
        whole = whole or isinstance(weights, nn.Parameter)
        self.register_buffer("row_starts", None if whole else graph.row_starts.clone())
        self.register_buffer("columns", None if whole else graph.columns.clone())
        values = weights if whole else graph.values
        self.weights = values if isinstance(values, nn.Parameter) else values.clone()
        own = self.oscillator.constants
        self._hold("constants", constants if isinstance(constants, Tensor) else own, (len(own),))
        self._hold("coupling", coupling, ())
        self._hold("coupling_matrix", coupling_matrix, (self.n_variables, self.n_variables))
        if trainable:
            self._learn_in_range(trainable)

    def _learn_in_range(self, trainable: bool | str | Collection[str]) -> None:
        named = () if isinstance(trainable, bool) else trainable
        if "coupling_matrix" in named and self.coupling_matrix is None:
            self._hold("coupling_matrix", np.eye(self.n_variables), (self.n_variables,) * 2)
        signed = [name for name, buffer in self.named_buffers(recurse=False) if (buffer < 0).any()]
        self._learn(trainable, free=signed + ([] if self._field.built_in else ["constants"]))

    @property
    def oscillator(self) -> Oscillator:
        """The field and its scales. The present constants are in ``constants``."""
        return self._field.oscillator

    @oscillator.setter
    def oscillator(self, oscillator: Oscillator) -> None:
        self._field = Field(oscillator)
        self._modules.pop("field", None)
        if isinstance(oscillator.field, nn.Module):
            self.add_module("field", oscillator.field)

    @property
    def n_variables(self) -> int:
        """The number of variables of one oscillator."""
        return len(self.oscillator.start)

    def _hold(self, name: str, value: Any, shape: tuple[int, ...]) -> None:
        """Keep ``value`` as a parameter if it is one, and as a buffer otherwise."""
        if isinstance(value, Tensor):
            like = (self.weights.device, self.weights.dtype)
            value = value if isinstance(value, nn.Parameter) else value.to(*like).clone()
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
        """The weights, as a ``Graph``. That of a batch of graphs is block-diagonal."""
        if self.row_starts is None or self.columns is None:
            return as_graphs(self.weights)[0]
        n_columns = self.n_drivers * max(1, self.n_graphs)
        return Graph(self.row_starts, self.columns, self.weights, n_columns)

    def forward(
        self, start: Tensor, n_steps: int, drivers: Tensor | None = None, *, weights: Any = None
    ) -> Tensor:
        """Integrate the network.

        Parameters
        ----------
        start : tensor of shape (..., n_nodes, n_variables)
            With a graph for each of B samples, the shape is (..., B, n_nodes, n_variables).
        n_steps : int
        drivers : tensor of shape (n_steps + 1, ..., n_drivers, n_variables), optional
            With these, each node is a one-way response: the u_j that pull on it are the drivers,
            interpolated linearly in time, and the nodes do not feel each other.
        weights : matrix or batch of matrices, optional
            In place of the network's own, for this call. Gradients reach a tensor.

        Returns
        -------
        tensor of shape (n_steps + 1, ..., n_nodes, n_variables)
            The states at times 0, dt, and so on, in the dtype of ``start``. Half precision is
            integrated in float32, and under autocast is also returned so.

        Raises
        ------
        FloatingPointError
            If the oscillators diverge.
        """
        if not recording():
            check_number("n_steps", n_steps, 1, integer=True)
            n_steps = int(n_steps)
        if not isinstance(start, Tensor) or not start.is_floating_point():
            kind = start.dtype if isinstance(start, Tensor) else type(start).__name__
            raise TypeError(f"start must be a floating-point torch tensor; got {kind}.")
        states, substeps = integrate(self._problem(start, drivers, n_steps, weights))
        if not recording():
            self.substeps_taken = max(self.substeps_taken, int(largest(substeps) or 0))
        return states

    def choose_substeps(self) -> int:
        """The substeps that a fixed-step method begins with, at the present coupling.

        For an adaptive method this is RK4's number, as a guide to its cost.
        """
        return fewest_substeps(self._problem_without_states())

    def _problem(
        self, start: Tensor, drivers: Tensor | None, n_steps: int, weights: Any
    ) -> Problem:
        matrix: tuple[Any, ...]
        if weights is None and self.row_starts is not None:
            matrix = (*self.graph, self.n_graphs)
        else:
            weights = self.weights if weights is None else weights
            if isinstance(weights, Tensor) and weights.layout == torch.strided:
                matrix = (None, None, weights, 0, 0)
            else:
                graph, n_graphs = as_graphs(weights)
                matrix = (*(part.to(start.device) for part in graph[:3]), graph.n_columns, n_graphs)
        field, constants = self._field.bind(self.constants.to(widened(start).dtype))
        substeps = 0 if self.substeps == "auto" else int(self.substeps)
        steps = (self.method, self.dt, float(self.oscillator.dt), substeps, float(self.tolerance))
        equation = (field, constants, self.coupling, self.coupling_matrix)
        return Problem._make((start, drivers, n_steps, *matrix, *equation, *steps))

    def _problem_without_states(self) -> Problem:
        problem = self._problem(self.coupling, None, 1, None).with_stacked_weights()
        names = ("constants", "coupling", "coupling_matrix")
        parts = {name: part for name in names if (part := getattr(problem, name)) is not None}
        alike: dict[str, Any] = {
            name: part.to(problem.weights.dtype) for name, part in parts.items()
        }
        return problem._replace(**alike | {"coupling": alike["coupling"].squeeze()})

    def _check_settings(self) -> None:
        check_choice("method", self.method, METHODS)
        check_number("dt", self.dt, 0, above=True)
        check_number("substeps", self.substeps, 1, MOST_SUBSTEPS, integer=True, also=["auto"])
        check_number("tolerance", self.tolerance, 0, above=True)
        if self.method not in TABLEAUS and self.substeps != "auto":
            raise ValueError(
                f"method={self.method!r} chooses its own steps; leave substeps='auto'."
            )

    def _check_state(self) -> None:
        self._check_settings()
        problem = self._problem_without_states()
        check_network(problem, not problem.weights.is_meta)
        n_blocks = max(1, self.n_graphs)
        if problem.shape != (n_blocks * self.n_nodes, n_blocks * self.n_drivers):
            raise ValueError(f"The weights are not those of {self.n_nodes} nodes.")

    @property
    def resizable(self) -> tuple[str, ...]:  # type: ignore[override]
        sparse = self.row_starts is not None
        names = ("constants", "raw_constants", *("columns", "weights", "raw_weights") * sparse)
        return tuple(name for name in names if name in self._buffers | self._parameters)

    def _plain_state(self) -> dict[str, Any]:
        described = {"field": self._field_name(), "built_in": self._field.built_in}
        return super()._plain_state() | {"oscillator": vars(self.oscillator) | described}

    def _set_plain_state(self, values: dict[str, Any]) -> None:
        super()._set_plain_state(values)
        described = dict(values["oscillator"])
        name, own = described["field"], vars(self).get("_field")
        if described.pop("built_in"):
            described["field"] = _BUILT_IN_FIELDS[name]
        elif own is not None and not own.built_in and self._field_name() == name:
            described["field"] = self.oscillator.field
        else:
            raise ValueError(
                f"The state is that of a network with the field {name!r}, and a state holds no "
                "code. Build an OscillatorNetwork with that field, and call its load_state_dict."
            )
        oscillator = get_oscillator(Oscillator(**described))
        if own is not None and not own.built_in and oscillator.field is own.oscillator.field:
            own.oscillator = oscillator  # recorded graphs know the field by its key
        else:
            self.oscillator = oscillator

    def _field_name(self) -> str:
        field = self.oscillator.field
        return getattr(field, "__name__", type(field).__name__)

    def extra_repr(self) -> str:
        name = self._field_name()
        return f"{name}, n_nodes={self.n_nodes}, method={self.method!r}, dt={self.dt:g}"
