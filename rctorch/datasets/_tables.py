"""Labelled tables. Rows come sorted by class, so shuffle them when you split."""

import zipfile

import numpy as np
from scipy.io import loadmat
from sklearn.utils import Bunch

from rctorch.datasets._download import fetch_file


def fetch_bonn_eeg(sets: str = "ABCDE") -> Bunch:
    """Single-channel EEG signals from the University of Bonn, 100 in each of the ``sets``.

    Parameters
    ----------
    sets : str
        A and B are healthy, C and D lie between seizures, and E is seizures. "BDE" is the usual
        task with three classes.

    Returns
    -------
    Bunch
        ``data`` of shape ``(n, 4097)``, ``target`` (each signal's letter), ``dt`` (seconds) and
        ``credit``.

    Examples
    --------
    >>> fetch_bonn_eeg("BDE").data.shape  # doctest: +SKIP
    (300, 4097)
    """
    if not sets or not set(sets) <= set("ABCDE"):
        raise ValueError(f"sets must be letters out of 'ABCDE', such as 'BDE'; got {sets!r}.")
    with zipfile.ZipFile(fetch_file("features/bonn_eeg.zip")) as archive:
        names = sorted(name for name in archive.namelist() if name[0] in sets)
        data = np.array([archive.read(name).split() for name in names], dtype=float)
    return Bunch(
        data=data,
        target=np.array([name[0] for name in names]),
        dt=1 / 173.61,
        credit="Andrzejak et al., Physical Review E 64, 061907 (2001)",
    )


def fetch_coil20() -> Bunch:
    """20 objects seen from 72 angles each, as 32 x 32 grey images.

    Returns
    -------
    Bunch
        ``data`` of shape ``(1440, 1024)``, from 0 to 1; ``images``, which are the same upright, as
        ``(1440, 32, 32)``; ``target`` (1 to 20); and ``credit``.

    Examples
    --------
    >>> fetch_coil20().images.shape  # doctest: +SKIP
    (1440, 32, 32)
    """
    arrays = loadmat(fetch_file("features/coil20.mat"))
    data = np.ascontiguousarray(arrays["X"])
    return Bunch(
        data=data,
        images=data.reshape(-1, 32, 32).swapaxes(1, 2),
        target=arrays["Y"].ravel().astype(int),
        credit="Columbia Object Image Library (1996)",
    )


def fetch_chu() -> Bunch:
    """Single-cell expression of 100 genes in 758 differentiating stem cells (GSE75748).

    Returns
    -------
    Bunch
        ``data`` of shape ``(758, 100)``, ``target`` (hours since the start: 0, 12, 24, 36, 72 or
        96) and ``credit``.

    Examples
    --------
    >>> fetch_chu().data.shape  # doctest: +SKIP
    (758, 100)
    """
    return Bunch(
        data=np.loadtxt(fetch_file("features/chu_expression.txt")).T.copy(),
        target=np.loadtxt(fetch_file("features/chu_time.txt"), usecols=0).astype(int),
        credit="Chu et al., Genome Biology 17:173 (2016); genes chosen by Matsumoto (SCODE)",
    )
