"""What every integrator is given: the equation, the Runge-Kutta tables and the step."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from rctorch._backend import csr_matmul, exact_matmul, formula
from rctorch._checks import check_memory


class Tableau(NamedTuple):
    """An explicit Runge-Kutta method in which each stage uses only the slope before it.

    Stage s is evaluated at ``u + nodes[s] h k_(s-1)``, and the step is ``h Σ weights[s] k_s``.
    """

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    # Steps that the method needs to follow an oscillator over one step of RK4.
    refinement: int
    # The largest r for which the disc |z + r| <= r lies in the region of stability.
    stable_radius: float


TABLEAUS = {
    "euler": Tableau((0,), (1,), refinement=16, stable_radius=1),
    "rk2": Tableau((0, 1 / 2), (0, 1), refinement=2, stable_radius=1),  # the midpoint rule
    "rk4": Tableau(
        (0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6), refinement=1, stable_radius=1.39
    ),
}
METHODS = (*TABLEAUS, "dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")
MOST_SUBSTEPS = 100_000


class Problem(NamedTuple):
    """du_i/dt = field(u_i) + coupling Γ Σ_j w_ij (v_j - u_i), with v = u unless ``drivers``.

    Schedules get states as ``(nodes, replicas, variables)``, so that all that one edge carries is
    contiguous. ``drivers`` have time as a further, first axis. ``weights`` are the values of a CSR
    matrix or, without ``row_starts``, dense ``(graphs, nodes, drivers)``. Either way, a batch of
    graphs is one network whose matrix is block-diagonal.
    """

    start: Tensor
    drivers: Tensor | None
    n_steps: int
    row_starts: Tensor | None
    columns: Tensor | None
    weights: Tensor
    n_columns: int  # of the CSR matrix
    n_graphs: int  # zero if the states have no axis for them
    field: str  # a key from Field.bind
    constants: Tensor
    coupling: Tensor
    coupling_matrix: Tensor | None
    method: str
    dt: float
    own_dt: float  # the oscillator's
    substeps: int  # zero for as many as are needed
    tolerance: float

    @property
    def adaptive(self) -> bool:
        return self.method not in TABLEAUS

    @property
    def tableau(self) -> Tableau:
        return TABLEAUS.get(self.method, TABLEAUS["rk4"])

    @property
    def shape(self) -> tuple[int, int]:
        """Of the whole matrix."""
        if self.row_starts is not None:
            return self.row_starts.shape[0] - 1, self.n_columns
        n_graphs, n_nodes, n_drivers = self.weights.shape
        return n_graphs * n_nodes, n_graphs * n_drivers

    def with_stacked_weights(self) -> "Problem":
        """With a first axis for the graphs, if the weights are dense."""
        if self.row_starts is not None:
            return self
        if self.weights.ndim not in (2, 3) or not self.weights.numel():
            raise ValueError(
                "weights must be a matrix, or one for each sample along a first axis; got shape "
                f"{tuple(self.weights.shape)}."
            )
        if self.weights.ndim == 2:
            return self._replace(weights=self.weights[None], n_graphs=0)
        return self._replace(n_graphs=self.weights.shape[0])

    def pull(self, states: Tensor) -> Tensor:
        """Σ_j w_ij v_j, for ``states`` with a row for each column of the matrix."""
        flat = states.flatten(1)
        if self.row_starts is None or self.columns is None:
            flat = exact_matmul(self.weights, flat.unflatten(0, (self.weights.shape[0], -1)))
        else:
            flat = csr_matmul(self.row_starts, self.columns, self.weights, flat)
        return flat.reshape(-1, *states.shape[1:])

    def degrees(self) -> Tensor:
        return self.pull(self.weights.new_ones((self.shape[1], 1)))[:, 0]

    def check_tape(self, n_numbers: int, substeps: int) -> None:
        """Refuse a backward pass that cannot hold the stages of one step."""
        what, like = f"The backward pass of a step with {substeps:,} substeps", self.start
        check_memory(n_numbers * like.itemsize, what, "Lower dt, and take more steps.", like.device)

    def diverged(self, advice: str = "") -> FloatingPointError:
        return FloatingPointError(
            f"The oscillators diverged under method={self.method!r}. {advice}Start nearer the "
            "attractor, or change the coupling, the coupling matrix or the constants."
        )


@formula
def diffusion(pull: Any, degree: Any, state: Any) -> Any:
    """Σ_j w_ij (v_j - u_i), from ``pull`` = Σ_j w_ij v_j and ``degree`` = Σ_j w_ij."""
    return pull - degree * state


@formula
def between(before: Any, after: Any, fraction: Any) -> Any:
    """The drivers' pull at a fraction of the way from one kept state to the next."""
    return before + fraction * (after - before)


def stable_substeps(tableau: Tableau, relative_step: float, stiffness: float) -> int:
    """Substeps that keep a step accurate for the field and stable for the coupling.

    ``relative_step`` is the step over the oscillator's own. ``stiffness`` is the step times
    ε ‖Γ‖ max_i Σ_j |w_ij|, the radius of the Gershgorin disc that holds the coupling's
    eigenvalues. The field takes up about half of the stable region at its own step.
    """
    for_field = relative_step * tableau.refinement
    for_both = for_field / 2 + stiffness / tableau.stable_radius
    return max(1, math.ceil(max(for_field, for_both) - 1e-9))
