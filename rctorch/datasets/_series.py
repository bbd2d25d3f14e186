"""Recordings that hop between states. Each ``data`` is ``(T,)``, forward in time."""

import numpy as np
from sklearn.utils import Bunch

from rctorch.datasets._download import fetch_file

_LIN = "Lin, Lu, Di and Tang, Nature Communications (2024), doi:10.1038/s41467-024-50905-w"


def fetch_talin() -> Bunch:
    """130,000 end-to-end lengths of one talin molecule that folds and unfolds.

    The states lie near 11.3 and 29.4.

    Returns
    -------
    Bunch
        ``data``, ``dt`` (1, since time is in samples) and ``credit``.

    Examples
    --------
    >>> fetch_talin().data.shape  # doctest: +SKIP
    (130000,)
    """
    data = np.load(fetch_file("series/talin.npy"))
    return Bunch(data=data, dt=1.0, credit=f"{_LIN}, and their reference 6")


def fetch_lorenz63_forced() -> Bunch:
    """The 100,000-step path of Lin et al.'s Example 2, a bistable system forced by Lorenz-63.

    Returns
    -------
    Bunch
        ``data``, ``dt`` (0.01) and ``credit``.

    Examples
    --------
    >>> fetch_lorenz63_forced().data.shape  # doctest: +SKIP
    (100000,)
    """
    return Bunch(data=np.load(fetch_file("series/lorenz63_forced.npy")), dt=0.01, credit=_LIN)


def fetch_ion_channel() -> Bunch:
    """10,001 patch-clamp samples, with levels near -0.8 and 1.2, and rarely 3.

    Returns
    -------
    Bunch
        ``data``, ``dt`` (1, since time is in samples) and ``credit``.

    Examples
    --------
    >>> fetch_ion_channel().data.shape  # doctest: +SKIP
    (10001,)
    """
    return Bunch(
        data=np.loadtxt(fetch_file("series/ion_channel.csv"), encoding="utf-8-sig"),
        dt=1.0,
        credit="Celik et al., Communications Biology (2020), doi:10.1038/s42003-019-0729-3",
    )


def fetch_ngrip() -> Bunch:
    """-ln(calcium in ng/g) in the NGRIP Greenland ice core, as 4,985 ten-year means.

    High values are the mild periods, the interstadials.

    Returns
    -------
    Bunch
        ``data`` (oldest first, and NaN where calcium was not measured), ``age`` (years before
        present), ``dt`` (10 years) and ``credit``.

    Examples
    --------
    >>> fetch_ngrip().data.shape  # doctest: +SKIP
    (4985,)
    """
    lines = fetch_file("series/ngrip.csv").read_text(encoding="utf-8").splitlines()
    rows = [line for line in lines if not line.startswith("#")]
    table = np.genfromtxt(rows, delimiter=",", names=True)[::-1]
    return Bunch(
        data=-np.log(table["Ca"]),
        age=table["Age_BP"].copy(),
        dt=10.0,
        credit="Erhardt et al., Climate of the Past 15, 811 (2019); NGRIP members",
    )
