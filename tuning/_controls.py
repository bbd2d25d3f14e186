"""Control inputs, which are split into folds together with their recordings."""

from itertools import pairwise
from typing import Any

import numpy as np

from rctorch.series import changes_in, read_controls, read_recordings
from rctorch.tuning._splits import Split


def controls_by_row(controls: Any, X: Any) -> Any:
    """An array ``(T, k)`` for one recording, or a list of them, to be indexed as X is."""
    recordings = read_recordings(X)
    values = read_controls(controls, recordings)[0]
    several = recordings.layout != "single"
    return np.split(values, np.cumsum(recordings.sizes)[:-1]) if several else values


def take(controls: Any, indices: np.ndarray) -> Any:
    return [controls[i] for i in indices] if isinstance(controls, list) else controls[indices]


def can_be_learned(controls: Any, splits: list[Split]) -> bool:
    """Whether, in the training part of every fold, the controls vary as freely as in the whole."""

    def n_directions(part: Any) -> int:
        rows = np.vstack(part) if isinstance(part, list) else part
        distinct = np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0)
        steps = distinct[1:] - distinct[:1]
        return np.linalg.matrix_rank(steps / np.abs(steps).max(0).clip(1e-300)) if len(steps) else 0

    whole = n_directions(controls)
    return all(n_directions(take(controls, training)) == whole for training, _ in splits)


def cut_in_time(X: Any, controls: Any, n_folds: int) -> tuple[list[Any], list[Any], list[Split]]:
    """Pieces of each condition as recordings, their controls, and folds that keep time in order.

    A condition is one of several recordings, or a stretch of a single one at constant controls.
    """
    if isinstance(controls, list):
        conditions = list(zip(X, controls, strict=True))
    else:
        edges = [0, *changes_in(np.nan_to_num(controls)), len(controls)]
        conditions = [(_rows(X, a, b), controls[a:b]) for a, b in pairwise(edges)]
    n_pieces = n_folds + 2
    if min(len(values) for _, values in conditions) < 2 * n_pieces:
        raise ValueError(
            "The controls do not change in the training part of some fold, so their effect cannot "
            "be learned there. Pass a cv whose training parts span two or more conditions."
        )
    pieces, their_controls = [], []
    for piece in range(n_pieces):
        for recording, values in conditions:
            start, stop = (len(values) * edge // n_pieces for edge in (piece, piece + 1))
            pieces.append(_rows(recording, start, stop))
            their_controls.append(values[start:stop])
    places = np.arange(len(pieces)).reshape(n_pieces, -1)
    return pieces, their_controls, [(places[:i].ravel(), places[i]) for i in range(2, n_pieces)]


def _rows(recording: Any, start: int, stop: int) -> Any:
    return getattr(recording, "iloc", recording)[start:stop]
