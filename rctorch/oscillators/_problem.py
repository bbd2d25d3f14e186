"""What every integrator is given: the equation, the Runge-Kutta tables and the step."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from rctorch._backend import formula
from rctorch.oscillators._graph import Graph


class Problem(NamedTuple):
    """du_i/dt = field(u_i) + coupling Γ Σ_j w_ij (v_j - u_i), with v = u unless ``drivers``.

    States are laid out as ``(nodes, replicas, variables)``, so that all that one edge carries
    is contiguous. ``drivers`` have time as a further, first axis. ``mixing`` is Γ, or None for
    the identity.
    """

    field: Callable[..., Sequence[Any]]
    constants: Tensor
    graph: Graph
    coupling: Tensor
    mixing: Tensor | None
    start: Tensor
    drivers: Tensor | None
    dt: float
    n_steps: int

    def tensors(self) -> list[Tensor]:
        return [part for part in (*self, self.graph.values) if isinstance(part, Tensor)]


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
