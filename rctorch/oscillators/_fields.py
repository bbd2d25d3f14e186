"""The oscillators. Each vector field is written once, for tensors and scalars alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch

from rctorch._backend import formula
from rctorch._checks import check_choice, check_number


@dataclass(frozen=True)
class Oscillator:
    """A vector field, and the scales on which it is best used.

    Parameters
    ----------
    field : callable
        ``field(*variables, *constants)`` returns one derivative per variable. Arithmetic and
        torch's ``sin``, ``cos``, ``exp``, ``log``, ``sqrt``, ``tanh`` and ``abs`` are compiled,
        with their derivatives. Any other field, such as an ``nn.Module``, runs in the torch loops.
    start : sequence of float
        A point on or near the attractor. Its length is the number of variables.
    constants : sequence of float
    dt : float
        A step at which RK4 follows a lone oscillator well.
    n_steps : int
        The steps after which nearby starts have clearly parted: about one Lyapunov time.
    coupling : float
        A coupling strength that pulls neighbours together within that time.
    spread : sequence of float, optional
        How far each variable of the start may safely be moved, in units of the offsets that
        ``TEPCTransformer`` draws from the data (at most 3). The default is 1 for all.

    Examples
    --------
    >>> import torch
    >>> from rctorch.oscillators import Oscillator, OscillatorNetwork
    >>> def van_der_pol(x, v, mu):
    ...     return v, mu * (1 - x**2) * v - x
    >>> oscillator = Oscillator(van_der_pol, start=(2, 0), constants=(1.5,), coupling=0.1)
    >>> OscillatorNetwork(torch.ones(4, 4), oscillator)(torch.rand(4, 2), n_steps=10).shape
    torch.Size([11, 4, 2])
    """

    field: Callable[..., Sequence[Any]]
    start: Sequence[float] = (1.0, 1.0, 1.0)
    constants: Sequence[float] = ()
    dt: float = 0.05
    n_steps: int = 20
    coupling: float = 10.0
    spread: Sequence[float] | None = None


@formula
def lorenz(x: Any, y: Any, z: Any, alpha: Any, gamma: Any, beta: Any) -> tuple[Any, Any, Any]:
    """The derivatives ``α (y - x)``, ``x (γ - z) - y`` and ``x y - β z`` of the Lorenz system.

    Examples
    --------
    >>> from rctorch.oscillators import lorenz
    >>> lorenz(1, 2, 3, alpha=10, gamma=28, beta=2)
    (10, 23, -4)
    """
    return alpha * (y - x), x * (gamma - z) - y, x * y - beta * z


@formula
def rossler(x: Any, y: Any, z: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    return -y - z, x + a * y, b + z * (x - c)


@formula
def chen(x: Any, y: Any, z: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    return a * (y - x), x * (c - a - z) + c * y, x * y - b * z


OSCILLATORS = {
    "lorenz": Oscillator(lorenz, (-5, -7, 20), (10, 28, 8 / 3)),
    "lorenz60": Oscillator(lorenz, (-8, -11, 48), (10, 60, 8 / 3), dt=0.025, n_steps=40),
    # A start with negative z escapes to infinity, so z is never moved.
    "rossler": Oscillator(
        rossler, (4, -4, 0.1), (0.2, 0.2, 5.7), dt=0.1, n_steps=50, coupling=2, spread=(1, 1, 0)
    ),
    "chen": Oscillator(chen, (-5, -6, 20), (35, 3, 28), dt=0.02, n_steps=25, coupling=20),
}

OscillatorLike = str | Oscillator | Callable[..., Sequence[Any]]


def get_oscillator(
    oscillator: OscillatorLike, constants: Sequence[float] | None = None
) -> Oscillator:
    """Turn a name, an ``Oscillator`` or a bare ``field(x, y, z)`` into a checked ``Oscillator``.

    Parameters
    ----------
    oscillator : {"lorenz", "lorenz60", "rossler", "chen"}, Oscillator or callable
    constants : sequence of float, optional
        In place of the oscillator's own.

    Returns
    -------
    Oscillator

    Examples
    --------
    >>> from rctorch.oscillators import get_oscillator
    >>> get_oscillator("rossler").constants
    (0.2, 0.2, 5.7)
    """
    if callable(oscillator):
        oscillator = Oscillator(oscillator)
    elif not isinstance(oscillator, Oscillator):
        check_choice("oscillator", oscillator, OSCILLATORS)
        oscillator = OSCILLATORS[oscillator]
    if constants is not None:
        values = constants.tolist() if isinstance(constants, torch.Tensor) else constants
        oscillator = replace(oscillator, constants=values)
    if not any(oscillator is known for known in OSCILLATORS.values()):
        _check(oscillator)
    return oscillator


def own_parameters(field: Callable[..., Any]) -> list[torch.Tensor]:
    return list(field.parameters()) if isinstance(field, torch.nn.Module) else []


@torch.no_grad()
def slopes_at_start(oscillator: Oscillator, shift: float = 0.0) -> Sequence[Any]:
    """The field at the start, in whichever dtype and on whichever device its own tensors need."""
    field, errors = oscillator.field, []
    point = torch.tensor([*oscillator.start, *oscillator.constants], dtype=torch.float64) + shift
    places: list[Any] = [(part.device, part.dtype) for part in own_parameters(field)[:1]]
    places += product(["cpu", *range(torch.cuda.device_count())], [torch.float64, torch.float32])
    for device, dtype in places:
        try:
            return field(*point.to(device, dtype))
        except RuntimeError as error:
            errors.append(error)
    raise errors[0]


@torch.no_grad()
def _check(oscillator: Oscillator) -> None:
    check_number("The oscillator's dt", oscillator.dt, 0, above=True)
    n_variables = len(oscillator.start)
    wanted = (
        f"The oscillator's field must take {n_variables} variables and the constants "
        f"{oscillator.constants!r}, as tensors, and return {n_variables} derivatives"
    )
    try:
        slopes = [float(slope) for slope in slopes_at_start(oscillator)]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}: {error}") from error
    if len(slopes) != n_variables or not torch.tensor(slopes).isfinite().all():
        raise ValueError(f"{wanted}; at its start it returned {slopes}.")
    if oscillator.spread is not None and len(oscillator.spread) != n_variables:
        raise ValueError(f"The oscillator's spread must hold {n_variables} numbers, as its start.")
