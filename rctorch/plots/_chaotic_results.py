"""Plots of what was learned: R-S scores and B-factor profiles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rctorch import embedding, proteins
from rctorch.plots._common import get_axes, plain_legend, read_array, to_numpy


def rs_scores(features: Any, labels: Any, predicted: Any = None, *, ax: Axes | None = None) -> Axes:
    """Residue against similarity, in one strip per true class, coloured by the ``predicted`` one.

    A class that is compact and far from the others lies at the top right of its strip, and a
    point of another colour is a mistake. See ``rctorch.embedding.rs_scores``.

    Parameters
    ----------
    features : array of shape (n, d)
    labels, predicted : arrays of shape (n,)
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = rs_scores([[0], [1], [4], [5]], ["a", "a", "b", "b"])
    """
    residue, similarity, classes, true, guessed = _scores(features, labels, predicted)
    ax = get_axes(ax)
    handles = _scatter(ax, true + 0.05 + 0.9 * residue, similarity, guessed, len(classes))
    _strips(ax, "x", classes, "residue score, 0 to 1 within each true class")
    ax.set(ylabel="similarity score", ylim=(0, 1.02))
    title = "class" if predicted is None else "predicted"
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + (len(classes) - 1) // 12}
    plain_legend(ax, handles, list(classes), title=title, **beside)
    return ax


def rs_confusion(features: Any, labels: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """A confusion matrix in which each cell holds its count and its samples' R-S plot.

    Parameters
    ----------
    features : array of shape (n, d)
    labels, predicted : arrays of shape (n,)
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = rs_confusion([[0], [1], [4], [5]], ["a", "a", "b", "b"], ["a", "b", "b", "b"])
    """
    residue, similarity, classes, true, guessed = _scores(features, labels, predicted)
    ax = get_axes(ax)
    across, up = true + 0.05 + 0.9 * residue, guessed + 0.05 + 0.9 * similarity
    _scatter(ax, across, up, guessed, len(classes))
    cells, counts = np.unique(np.c_[true, guessed], axis=0, return_counts=True)
    for (column, row), count in zip(cells, counts, strict=True):
        ax.text(column + 0.06, row + 0.06, str(count), fontsize="small")
    _strips(ax, "x", classes, "true class (residue score within)")
    _strips(ax, "y", classes, "predicted class (similarity within)")
    return ax


def bfactor_profile(
    observed: Any, predicted: Any = None, *, rescale: bool = True, ax: Axes | None = None
) -> Axes:
    """B-factors along the chain, with each prediction's correlation in the legend.

    ``observed`` is ``CAlphas`` or one value per residue. ``predicted`` is one profile, or a
    mapping from names to profiles. With ``rescale``, each gets the observed mean and deviation,
    since no method knows a crystal's overall scale. For a structure without measured B-factors,
    such as a predicted model, the predictions are drawn alone.

    Parameters
    ----------
    observed : CAlphas or array of shape (n_residues,)
        In Å².
    predicted : array of shape (n_residues,), or a mapping of them
    rescale : bool
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bfactor_profile([30, 12, 15, 40], [0.9, 0.2, 0.4, 1.0])
    """
    values = read_array("observed", getattr(observed, "b", observed), (1,), "(n_residues,)")
    if not isinstance(predicted, Mapping):
        predicted = {} if predicted is None else {"predicted": predicted}
    profiles = {
        name: read_array(str(name), v, (1,), "(n_residues,)") for name, v in predicted.items()
    }
    if any(len(profile) != len(values) for profile in profiles.values()):
        raise ValueError(f"Each prediction needs {len(values)} values, one per residue.")
    numbers = getattr(observed, "numbers", None)
    numbered = numbers is not None and (np.diff(numbers) > 0).all()
    positions = np.asarray(numbers) if numbered else np.arange(1, len(values) + 1)

    ax = get_axes(ax)
    measured = getattr(observed, "has_b_factors", True)
    handles = ax.plot(positions, values, color="black", linewidth=1.6) if measured else []
    labels = ["observed"] if measured else []
    for name, profile in profiles.items():
        matched, r = proteins.match_profile(profile, values) if measured else (profile, None)
        labels.append(name if r is None else f"{name}, r = {r:.2f}")
        handles += ax.plot(positions, matched if rescale else profile, linewidth=1.1)
    ax.set(
        xlabel="residue" if numbered else "position in the file",
        ylabel="B-factor (Å²)" if measured else "predicted flexibility",
    )
    plain_legend(ax, handles, labels)
    return ax


def _scores(features: Any, labels: Any, predicted: Any) -> tuple[np.ndarray, ...]:
    labels = to_numpy(labels)
    predicted = labels if predicted is None else to_numpy(predicted)
    if predicted.shape != labels.shape:
        raise ValueError(f"predicted has shape {predicted.shape}, but labels has {labels.shape}.")
    classes, indices = np.unique(np.concatenate([labels, predicted]), return_inverse=True)
    return *embedding.rs_scores(features, labels), classes, *np.split(indices, 2)


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, classes: np.ndarray, count: int) -> list[Any]:
    return [
        ax.scatter(
            x[classes == k],
            y[classes == k],
            s=9,
            color=f"C{k % 10}",
            marker="o^sDv"[k // 10 % 5],
            lw=0,
        )
        for k in range(count)
    ]


def _strips(ax: Axes, which: str, classes: np.ndarray, label: str) -> None:
    axis, names = getattr(ax, f"{which}axis"), [str(name) for name in classes]
    slanted = which == "x" and max(map(len, names)) * len(names) > 50
    style = {"rotation": 40, "ha": "right"} if slanted else {}
    axis.set_ticks(np.arange(len(names)) + 0.5, names, parse_math=False, **style)
    axis.set_ticks(np.arange(len(names) + 1), minor=True)
    axis.set_tick_params(which="both", length=0)
    axis.grid(which="minor", color="0.8")
    ax.set(**{f"{which}lim": (0, len(names)), f"{which}label": label})
