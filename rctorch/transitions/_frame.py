"""States that move with the controls, and the frame in which they stand still."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

from rctorch._backend import Floats, Integers, serial_blas
from rctorch.kinetics import Labeller, Request, agreed_method, beyond_reversal, choose_labeller
from rctorch.series import Coordinates, Series, conditions
from rctorch.transitions._steered import level_labels

_FEWEST_SAMPLES, _SAMPLES_PER_GROUP = 200, 20_000
_LEAST_SCALE = 0.05
# A movement counts from this share of a level's width, or of the wells' separation. A tilt moves
# wells a little too, and the push describes that better.
_OF_WIDTH, _OF_SEPARATION = 0.1, 0.1


@dataclass(frozen=True)
class Frame:
    """What lies at ``y`` in the frame is recorded at ``y + c·shift + (c·stretch) (y - centre)``.

    ``c`` are standardised controls, and ``shift`` and ``stretch`` are ``(k, d)``. That is how a
    force moves a molecule's levels, by its handles and by its own length, and how a voltage moves a
    channel's currents.
    """

    centre: Floats
    shift: Floats
    stretch: Floats

    def hold(self, values: Floats, controls: Floats) -> Floats:
        """From recorded values ``(..., d)`` into the frame."""
        scale, offset = self.release(controls)
        return (values - offset) / scale

    def release(self, controls: Floats) -> tuple[Floats, Floats]:
        """The factor and then the offset that undo ``hold``."""
        scale = (1 + controls @ self.stretch).clip(_LEAST_SCALE)
        return scale, self.centre * (1 - scale) + controls @ self.shift


class _Group(NamedTuple):
    """Samples at like controls, labelled on their own."""

    values: Floats
    controls: Floats
    labels: Integers
    n_states: int
    least_movement: float
    labeller: Labeller


def survey(series: Series, periods: Floats, method: str) -> tuple[Frame | None, str]:
    """Label each condition apart, to find the frame and whether the states are levels or wells."""
    coordinates = Coordinates.fit(series, periods)
    parts = (part.portion(_SAMPLES_PER_GROUP) for part in conditions(series))
    groups = [
        _labelled(coordinates.encode_series(part), coordinates.circles, method)
        for part in parts
        if part.n_samples >= _FEWEST_SAMPLES and np.ptp(part.extremes, axis=0).any()
    ]
    method = agreed_method([group.labeller for group in groups], method)
    return None if periods.any() else _find_frame(groups, coordinates), method


def _find_frame(groups: list[_Group], coordinates: Coordinates) -> Frame | None:
    """None if the states stand still as they are.

    Conditions that show equally many states are taken to show the same ones, and that is believed
    if it makes the states of all conditions agree.
    """
    sizes = {group.n_states for group in groups} - {1}
    if not sizes:
        return None

    def scatter(frame: Frame | None) -> float:
        """Of all groups' states around as many common ones as any group has."""
        points, weights = [], []
        for values, controls, labels, *_ in groups:
            held = frame.hold(values, controls) if frame else values
            points += [held[labels == state].mean(axis=0) for state in np.unique(labels)]
            weights += np.sqrt(np.unique(labels, return_counts=True)[1]).tolist()
        places = np.array(points)
        common = fcluster(linkage(places, "ward"), max(sizes), "maxclust")
        misses = [
            place - places[common == own].mean(axis=0)
            for place, own in zip(places, common, strict=True)
        ]
        return float(np.average(np.square(misses).sum(axis=1), weights=weights) ** 0.5)

    if (plain := scatter(None)) < np.median([g.least_movement for g in groups if g.n_states > 1]):
        return None
    for n_states in sizes:
        _refuse_reversal([group for group in groups if group.n_states == n_states])
    best = min((_fitted([g for g in groups if g.n_states == n]) for n in sizes), key=scatter)
    if scatter(best) > plain / 2:
        return None
    shift, stretch = np.zeros((2, len(best.shift), len(coordinates.scale)))
    shift[:, coordinates.plain], stretch[:, coordinates.plain] = best.shift, best.stretch
    return Frame(coordinates.decode(best.centre), shift * coordinates.scale, stretch)


def _refuse_reversal(groups: list[_Group]) -> None:
    """No frame holds states that pass through each other, as currents do at a reversal voltage."""
    controls = np.array([group.controls.mean(axis=0) for group in groups])
    positions = [[g.values[g.labels == i].mean(axis=0) for i in range(g.n_states)] for g in groups]
    least = float(np.median([group.least_movement for group in groups]))
    if beyond_reversal(controls, np.array(positions), least).any():
        raise ValueError(
            "The states change their order as the controls change, like a current that reverses. "
            "Fit each side of the reversal apart, or flip the sign of the recordings on one side."
        )


def _labelled(part: Series, circles: list[int], method: str) -> _Group:
    with serial_blas():
        labeller = choose_labeller(part, circles, Request(method)).labeller
    labels = level_labels(part, labeller)
    if labeller.method == "levels":
        least = _OF_WIDTH * (part.values - labeller.centres[labels]).std()
    else:
        least = _OF_SEPARATION * pdist(labeller.centres).min(initial=np.inf)
    column = labeller.centres[:, np.ptp(labeller.centres, axis=0).argmax()]
    seen, ranks = np.unique(column[labels], return_inverse=True)
    return _Group(part.values, np.asarray(part.controls), ranks, len(seen), float(least), labeller)


def _fitted(groups: list[_Group]) -> Frame:
    """Each state's position is regressed on the controls, and then its slope on its position."""
    values, controls, labels = (
        np.concatenate(part) for part in list(zip(*groups, strict=True))[:3]
    )
    positions, slopes = [], []
    for state in range(groups[0].n_states):
        own, given = values[labels == state], controls[labels == state]
        middle = given.mean(axis=0)
        gram = (given - middle).T @ (given - middle) + 1e-6 * len(own) * np.eye(len(middle))
        slopes.append(np.linalg.solve(gram, (given - middle).T @ own))
        positions.append(own.mean(axis=0) - middle @ slopes[-1])
    centre, shift = np.mean(positions, axis=0), np.mean(slopes, axis=0)
    offsets = (positions - centre)[:, None]
    # A column in which the states lie together says nothing about a stretch.
    spread = (offsets**2).sum(axis=0) + 1e-3 * values.var(axis=0) + 1e-300
    return Frame(centre, shift, (offsets * (slopes - shift)).sum(axis=0) / spread)


def held(series: Series, frame: Frame | None) -> Series:
    """``series`` in the ``frame``, if there is one."""
    if frame is None or series.controls is None:
        return series
    values = frame.hold(series.values, series.controls)
    return replace(series, values=values.astype(series.values.dtype))
