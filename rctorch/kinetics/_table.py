"""Kinetics as columns, and as text."""

from typing import TYPE_CHECKING

import numpy as np

from rctorch._backend import Floats
from rctorch.kinetics._estimate import Estimate, point_text, rate_text, text_table

if TYPE_CHECKING:
    from rctorch.kinetics._result import Kinetics


def columns_of(kinetics: "Kinetics") -> dict[str, Floats]:
    """Each quantity, with one value for each state."""
    columns = {}
    for name, table in (("position", kinetics.states), ("width", kinetics.widths)):
        for index, column in enumerate(() if table is None else table.T):
            columns[name if kinetics.states.shape[1] == 1 else f"{name}_{index}"] = column
    columns |= {"occupancy": kinetics.occupancy, "mean_dwell": kinetics.mean_dwell}
    columns["mean_dwell_low"], columns["mean_dwell_high"] = kinetics.mean_dwell_interval.T
    rates = np.where(np.eye(len(kinetics.states)), np.nan, kinetics.rates)
    for state, bounds in enumerate(kinetics.rates_interval.transpose(1, 2, 0)):
        name = f"rate_to_{state}"
        columns |= {name: rates[:, state], f"{name}_low": bounds[0], f"{name}_high": bounds[1]}
    return columns | {f"mfpt_to_{state}": times for state, times in enumerate(kinetics.mfpt.T)}


def text_of(kinetics: "Kinetics") -> str:
    """A line with the rate, a line with the method, and a row for each state."""
    k, states = kinetics, range(len(kinetics.states))
    if len(states) == 1:
        return (
            f"One state, at {point_text(k.states[0])}: there is no transition to give a rate for."
        )
    rates, intervals = k.rates, k.rates_interval
    rows = [
        ["state", "position", "width", "occupancy", "mean dwell", *(f"rate to {j}" for j in states)]
    ]
    for i in states:
        width = "" if k.widths is None else point_text(k.widths[i], 2)
        dwell = str(Estimate(k.mean_dwell[i], *k.mean_dwell_interval[i]))
        exits = [Estimate(rates[i, j], *intervals[i, j]) for j in states]
        texts = ["" if i == j else rate_text(exits[j], k.expected_counts[i, j]) for j in states]
        rows.append(
            [str(i), point_text(k.states[i]), width, f"{k.occupancy[i]:.3f}", dwell, *texts]
        )
    total = float(k.expected_counts.sum())
    source = "the model" if k.intervals else f"{k.n_transitions:,} transitions"
    if not k.intervals and total > 1.01 * k.n_transitions + 1:
        source += f" and about {total - k.n_transitions:,.0f} too brief to see"
    rate = rate_text(Estimate(k.rate, *k.rate_interval), total)
    title = (
        f"Rate {rate} per unit of time, from {source} (dt = {k.dt:g}; {100 * k.level:g}% intervals)"
    )
    return "\n".join([title, f"Found by {k.method}", *text_table(rows)])
