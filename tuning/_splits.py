"""Validation that keeps time in order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, KFold, TimeSeriesSplit

from rctorch._backend import to_host
from rctorch._checks import check_number
from rctorch.series import holds_recordings

Split = tuple[np.ndarray, np.ndarray]


class SeriesSplit(BaseCrossValidator):
    """Validate one recording on later time, and several recordings on one another.

    One recording is cut into ``n_splits + 2`` blocks, and each block from the third on is scored by
    a model of everything before it. Gaps do not count towards a block's length. Several recordings,
    ``(R, T, d)`` or a list, are dealt whole into ``n_splits`` folds, or R if that is fewer.

    Parameters
    ----------
    n_splits : int
        The number of folds.

    Examples
    --------
    >>> [(len(earlier), later.tolist()) for earlier, later in SeriesSplit().split(np.zeros(10))]
    [(4, [4, 5]), (6, [6, 7]), (8, [8, 9])]
    """

    def __init__(self, n_splits: int = 3) -> None:
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds that ``split`` gives for X."""
        check_number("n_splits", self.n_splits, 2, integer=True)
        return min(self.n_splits, len(X)) if is_several(X) else self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and validation indices along the first axis of X."""
        n_splits, indices = self.get_n_splits(X), np.arange(len(X))
        if n_splits == 1:
            raise ValueError("X is a stack of one recording. Pass X[0], to split it in time.")
        if is_several(X):
            return KFold(n_splits).split(indices)
        values = np.asarray(to_host(X)).reshape(len(X), -1)
        measured = indices[~np.isnan(values).any(axis=1)] if values.dtype.kind == "f" else indices
        if not len(measured):  # the estimator will name the cause
            measured = indices
        splitter = TimeSeriesSplit(n_splits, test_size=max(1, len(measured) // (n_splits + 2)))
        blocks = (measured[later] for _, later in splitter.split(measured))
        return ((indices[: block[0]], indices[block[0] : block[-1] + 1]) for block in blocks)


def is_several(X: Any) -> bool:
    """Whether the first axis of X runs over recordings, and not over time."""
    return getattr(X, "ndim", 0) == 3 or holds_recordings(X)


def check_time_order(splits: list[Split]) -> None:
    """Refuse splits of one recording that shuffle it, join distant steps, or look ahead."""
    for training, validation in splits:
        unbroken = all((np.diff(part) == 1).all() for part in (training, validation))
        if not unbroken or training[-1] >= validation[0]:
            raise ValueError(
                "cv must validate a recording on an unbroken stretch after its training steps, "
                "and this one shuffles steps or looks ahead. Use SeriesSplit or TimeSeriesSplit; "
                "to validate by recording, pass X as a list of recordings."
            )
