"""The plot of rates against a control."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rctorch._checks import check_choice, check_number
from rctorch.kinetics import Conditions
from rctorch.plots._common import finish, get_axes, plain_legend, read_array

_N_MODELLED = 7


def rates(
    table: Conditions,
    model: Any = None,
    *,
    controls: Any = None,
    law: str | None = None,
    transitions: Sequence[tuple[int, int]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rates against one control: counted as points, and modelled as lines, with intervals.

    A triangle is the upper bound of a rate whose transition was never seen.

    Parameters
    ----------
    table : Conditions
        From ``kinetics.by_condition``.
    model : NoiseTransitionRC, optional
        Fitted with the same control, states and ``dt``.
    controls : (n,) array-like, optional
        The values at which to ask the model. By default seven, which reach a quarter of the
        recorded range beyond each end.
    law : "bell" or "arrhenius", optional
        Also draw this law, fitted to the counts.
    transitions : list of (origin, target), optional
        By default, all that were seen.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> X = [systems.double_well(10_000, tilt=c, random_state=0)[0] for c in (-0.1, 0.1)]
    >>> rates(kinetics.by_condition(X, {"tilt": [-0.1, 0.1]}), law="bell").get_xlabel()
    'tilt'
    """
    pairs = _checked(table, model, law, transitions)
    recorded = table.controls[:, 0]
    asked = (
        _beyond(recorded) if controls is None else read_array("controls", controls, (1,), "(n,)")
    )
    asked = np.sort(asked)
    modelled = [model.kinetics(table.kinetics[0].level, controls=c) for c in asked] if model else []
    ax, handles = get_axes(ax), []
    for number, pair in enumerate(pairs):
        color, counted = f"C{number}", table.rates[:, *pair]
        (low, high), seen = table.rates_interval[:, *pair].T, counted > 0
        ax.vlines(recorded[seen], low[seen], high[seen], color=color, linewidth=1)
        handles += ax.plot(recorded[seen], counted[seen], "o", color=color, markersize=4)
        ax.plot(recorded[counted == 0], high[counted == 0], "v", color=color, fillstyle="none")
        if modelled:
            curve = np.array([[k.rates[pair], *k.rates_interval[pair]] for k in modelled])
            curve[curve <= 0] = np.nan
            ax.plot(asked, curve[:, 0], color=color)
            ax.fill_between(asked, *curve[:, 1:].T, color=color, alpha=0.2, linewidth=0)
        if law and seen.sum() > 1:
            span = np.linspace(min(asked[0], recorded[0]), max(asked[-1], recorded[-1]), 100)
            ax.plot(span, getattr(table, law)(*pair).rate(span), "--", color=color, linewidth=1)
    labels = [f"{origin} to {target}, counted" for origin, target in pairs]
    for label, style in (("model" if model else None, "-"), (law and f"{law.title()}'s law", "--")):
        if label:
            handles += ax.plot([], [], style, color="0.35")
            labels.append(label)
    ax.set_yscale("log")
    plain_legend(ax, handles, labels)
    return finish(ax, str(table.names[0]), "rate per unit of time")


def _beyond(recorded: np.ndarray) -> np.ndarray:
    """A control that was positive, such as a temperature, stays so."""
    low, high, margin = recorded[0], recorded[-1], np.ptp(recorded) / 4
    return np.linspace(
        max(low - margin, low / 2 if low >= 0 else -np.inf), high + margin, _N_MODELLED
    )


def _checked(table: Conditions, model: Any, law: Any, transitions: Any) -> list[tuple[int, int]]:
    """Refuse what cannot be drawn together, and return the transitions to draw."""
    if not isinstance(table, Conditions):
        raise TypeError("This plot takes a table: pass kinetics.by_condition(X, controls).")
    check_choice("law", law, [None, "bell", "arrhenius"])
    if len(table.names) > 1:
        raise ValueError(
            f"This plot shows one control, and the table has {table.names}. Pass by_condition only "
            "the recordings in which one of them varies, and only that one."
        )
    n_states, dt = len(table.states), table.kinetics[0].dt
    own = model.data_kinetics_ if model else table.kinetics[0]
    if len(own.states) != n_states or not np.isclose(own.dt, dt, rtol=1e-6, atol=0):
        raise ValueError(
            f"The model has {len(own.states)} states and dt={own.dt:g}, but the table has "
            f"{n_states} and dt={dt:g}. Give both the same states and dt."
        )
    pairs = table.transitions if transitions is None else [(i, j) for i, j in transitions]
    for state in np.ravel(pairs).tolist():
        check_number("Each state in transitions", state, 0, n_states - 1, integer=True)
    return pairs
