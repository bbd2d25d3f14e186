"""What every system shares: named parameters, variants, and one calling convention."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from rctorch._checks import check_number, check_paths_fit

_NEVER_NEGATIVE = ("dt", "noise", "speed", "friction", "measurement_noise")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class System:
    """A simulator: ``system(n_steps, n_replicates)`` gives ``(n_replicates, n_steps, d)``.

    Attributes
    ----------
    equation : callable
        The definition of the dynamics. Its docstring states them.
    dt : float
        The time between two rows.
    start : tuple of float
        The first row, ``(d,)``.
    parameters : dict
        The values that ``equation`` takes last, by name and in order.
    find_states : callable
        Gives the stable states from the parameters.
    n_hidden : int
        The number of variables that follow the ``d`` observed ones.

    Examples
    --------
    >>> from rctorch import systems
    >>> systems.double_well(1000, 3, random_state=0).shape
    (3, 1000, 1)
    >>> systems.double_well.variant(tilt=0.25).stable_states.round(2).tolist()
    [[-1.11], [0.84]]
    """

    equation: Callable[..., None]
    dt: float
    start: tuple[float, ...]
    parameters: Mapping[str, float]
    find_states: Callable[..., ArrayLike]
    n_hidden: int = 0
    follows_protocols: ClassVar[bool] = False

    @property
    def stable_states(self) -> np.ndarray:
        """The stable states without noise, ``(n_states, d)``, sorted by the first column."""
        states = np.array(self.find_states(**self.parameters), dtype=np.float64)
        return states.reshape(-1, len(self.start))

    def variant(self, **changes: float) -> Self:
        """The same system with other parameters, or another ``dt``."""
        for name, value in changes.items():
            if name != "dt" and name not in self.parameters:
                known = ", ".join([*self.parameters, "dt"])
                raise TypeError(f"{self!r} has no parameter {name!r}. It has: {known}.")
            low = 0 if name in _NEVER_NEGATIVE else -np.inf
            check_number(name, value, low, above=name == "dt")
        dt = float(changes.pop("dt", self.dt))
        return replace(self, dt=dt, parameters={**self.parameters, **changes})

    def __call__(
        self,
        n_steps: int,
        n_replicates: int = 1,
        *,
        start: ArrayLike | None = None,
        random_state: Any = None,
        **changes: Any,
    ) -> np.ndarray:
        """Simulate independent paths.

        Parameters
        ----------
        n_steps, n_replicates : int
            The rows of each path, and the number of paths.
        start : array of shape (d,) or (n_replicates, d), optional
            Row 0.
        random_state : int or numpy.random.Generator, optional
        **changes : float or array of shape (n_steps,)
            Other parameters, as in ``variant``. In a system with random noise, a parameter may
            follow a protocol, whose entry ``t`` drives the step from row ``t``.

        Returns
        -------
        float64 array of shape (n_replicates, n_steps, d)
        """
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        protocols = {
            name: np.asarray(value, np.float64)
            for name, value in changes.items()
            if name in self.parameters and np.ndim(value) and self.follows_protocols
        }
        for name, values in protocols.items():
            if values.shape != (n_steps,):
                raise ValueError(
                    f"{name} must be one number, or one for each of the {n_steps:,} rows; "
                    f"got shape {values.shape}."
                )
        system = self.variant(**changes | {name: p.min() for name, p in protocols.items()})
        d = len(self.start)
        check_paths_fit(n_replicates, n_steps, 8 * (d + self.n_hidden / n_steps))
        first = np.asarray(self.start if start is None else start, dtype=np.float64)
        shapes = [(d,), (1, d), (n_replicates, d)] + [(), (n_replicates,)] * (d == 1)
        if first.shape not in shapes or not np.isfinite(first).all():
            raise ValueError(
                f"start must be finite, with shape ({d},) or ({n_replicates}, {d}); "
                f"got shape {first.shape}."
            )
        paths = np.empty((n_replicates, n_steps, d))
        paths[:, 0] = first.reshape(-1, d)
        parameters: Any = {**system.parameters, **protocols}
        replace(system, parameters=parameters)._fill(paths, np.random.default_rng(random_state))
        if not np.isfinite(paths[:, -1]).all():
            raise ValueError(f"{system!r} diverged. Lower dt, or start nearer to a stable state.")
        return paths

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        """Continue each path from its first row, in place."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = {**self.parameters, "dt": self.dt}
        listed = ", ".join(f"{name}={value:g}" for name, value in settings.items())
        return f"{self.equation.__name__.lstrip('_')}({listed})"
