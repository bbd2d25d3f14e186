"""Protein structures. They are served as paths, which ``rctorch.proteins`` reads."""

import re
from pathlib import Path

from sklearn.utils import Bunch

from rctorch.datasets._download import Source, fetch_file, retrieve

PROTEIN_DATA_BANK = "https://files.rcsb.org/download"
_BENCHMARK = "fenghon1/MDG_bfactor/c987feb2c45c785799685c03d270ea8053e5706d"
_REGISTRY = Path(__file__).with_name("bfactor364.txt")


def fetch_bfactor364() -> Bunch:
    """The B-factor benchmark: the C-alpha atoms of 364 crystal structures, 7 MB in all.

    Returns
    -------
    Bunch
        ``paths`` lists the files, and ``names`` their codes in the Protein Data Bank. ``subsets``
        maps "small", "medium" and "large" to lists of names. ``credit`` says whom to cite.

    References
    ----------
    Opron, Xia and Wei, Journal of Chemical Physics 140, 234105 (2014). The subsets are those of
    Park, Jernigan and Wu (2013), as Feng, Zhao and Wei (2025) list them.

    Examples
    --------
    >>> len(fetch_bfactor364().paths)  # doctest: +SKIP
    364
    """
    rows = [line.split() for line in _REGISTRY.read_text().splitlines() if line[0] != "#"]
    files = {f"{name}_CA_A2.pdb": sha256 for name, sha256, *_ in rows}
    return Bunch(
        paths=[
            fetch_file(
                f"proteins/bfactor364/{file}", Source(_BENCHMARK, f"datasets/365/{file}", sha256)
            )
            for file, sha256 in files.items()
        ],
        names=[row[0] for row in rows],
        subsets={
            size: [name for name, _, *sizes in rows if size in sizes]
            for size in ("small", "medium", "large")
        },
        credit="Opron, Xia and Wei, J. Chem. Phys. 140, 234105 (2014), from the Protein Data "
        "Bank; this copy by Feng, Zhao and Wei, J. Comput. Chem. (2025)",
    )


def fetch_structure(name: str) -> Path:
    """One entry of the Protein Data Bank. Entries are revised, so no checksum is pinned.

    Parameters
    ----------
    name : str
        The entry's code and format, such as "1CLL.pdb" or "1CLL.cif". A bare code gives mmCIF,
        which every entry has.

    Returns
    -------
    Path
        The local copy.

    Examples
    --------
    >>> fetch_structure("1CLL.pdb").name  # doctest: +SKIP
    '1CLL.pdb'
    """
    if not (found := re.fullmatch(r"([0-9][0-9a-z]{3})(\.pdb|\.cif)?", str(name).lower())):
        raise ValueError(f"name must be a code such as '1CLL' or '1CLL.pdb'; got {name!r}.")
    file = found[1].upper() + (found[2] or ".cif")
    return retrieve(f"{PROTEIN_DATA_BANK}/{file}", None, f"proteins/structures/{file}")
