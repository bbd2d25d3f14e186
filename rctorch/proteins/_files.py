"""C-alpha atoms from a structure file, and values into its B-factor column."""

import gzip
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rctorch._backend import to_host
from rctorch._files import replacing
from rctorch.proteins._boxes import whole_positions
from rctorch.proteins._formats import format_pdb
from rctorch.proteins._residues import gemmi
from rctorch.proteins._structures import Site, find_sites, read_structure

# The rounding error of written values, as a share of their range.
_UNNOTICED, _TOLERABLE = 1e-3, 1e-2


@dataclass(frozen=True, eq=False)
class CAlphas:
    """The C-alpha atoms of a protein: one entry per amino-acid residue, in the file's order.

    Attributes
    ----------
    xyz : ndarray of shape (n, 3)
        The coordinates, in Å.
    b : ndarray of shape (n,)
        The file's B-factor column, in Å². It is NaN where the file has no value.
    residues : ndarray of shape (n,)
        The names as the file spells them, such as "ALA", "MSE" or "HSD".
    chains, numbers, insertion_codes : ndarray of shape (n,)
        Where each residue stands. The insertion code is "" where there is none.
    is_predicted : bool
        Whether the file says that it is a computed model. Then ``b`` is no B-factor, but most
        often the predictor's confidence, pLDDT.

    Examples
    --------
    >>> xyz, names = np.array([[0, 0, 0], [3.8, 0, 0]]), np.array(["GLY", "ALA"])
    >>> CAlphas(xyz, np.full(2, np.nan), names, np.full(2, "A"), np.arange(2), np.full(2, ""))
    CAlphas(2 residues, chains ['A'])
    """

    xyz: np.ndarray
    b: np.ndarray
    residues: np.ndarray
    chains: np.ndarray
    numbers: np.ndarray
    insertion_codes: np.ndarray
    is_predicted: bool = False

    @property
    def has_b_factors(self) -> bool:
        """Whether ``b`` holds a measured profile: none is missing, and not all are the same."""
        return not self.is_predicted and bool(np.ptp(self.b) > 0)

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        return f"CAlphas({len(self)} residues, chains {list(dict.fromkeys(self.chains.tolist()))})"


def read_calpha(path: str | os.PathLike[str], chains: str | Iterable[str] | None = None) -> CAlphas:
    """Read the C-alpha atoms of a PDB or mmCIF file.

    Of several models the first is read, unless they are the subunits of a biological assembly.
    Of alternate locations the most occupied is taken. Modified residues count if they are bonded
    into a chain; calcium ions and free amino acids do not. A chain that a simulation has wrapped
    into its periodic box is made whole.

    Parameters
    ----------
    path : path-like
        The file, which may end in ``.gz``.
    chains : str or list of str, optional
        The name of one chain, or several names. The default is all.

    Returns
    -------
    CAlphas
        One entry per residue.

    Examples
    --------
    >>> import tempfile
    >>> text = '''
    ... ATOM      1  CA  GLY A   1       0.000   0.000   0.000  1.00 12.50
    ... ATOM      2  CA  ALA A   2       3.800   0.000   0.000  1.00 20.25
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "two.pdb").write_text(text)
    ...     read_calpha(f"{folder}/two.pdb").b.tolist()
    [12.5, 20.25]
    """
    structure, is_predicted = read_structure(path)
    sites = _chosen_sites(structure, path, chains)
    single = np.array([site.atom.b_iso for site in sites], np.float32)  # as gemmi holds them
    return CAlphas(
        xyz=whole_positions(sites, structure.cell),
        b=single.astype(str).astype(float),  # the decimals of the file
        residues=np.array([site.residue.name for site in sites]),
        chains=np.array([site.chain for site in sites]),
        numbers=np.array([site.residue.seqid.num for site in sites]),
        insertion_codes=np.array([site.residue.seqid.icode.strip() for site in sites]),
        is_predicted=is_predicted,
    )


def write_bfactors(
    source: str | os.PathLike[str],
    values: Any,
    target: str | os.PathLike[str],
    chains: str | Iterable[str] | None = None,
) -> None:
    """Copy a structure with new values in its B-factor column, by which a viewer can colour it.

    Every atom of a residue gets that residue's value. Other atoms, such as water, get the lowest
    value, so that they do not stretch the colour scale.

    Parameters
    ----------
    source : path-like
        The structure, as for ``read_calpha``.
    values : array of shape (n,)
        One for each residue of ``read_calpha(source, chains)``. Small values get more decimals.
    target : path-like
        It ends in ``.pdb`` or ``.cif``, and then perhaps in ``.gz``. A file that exists is
        replaced only once the new one is whole.
    chains : str or list of str, optional
        The chains that ``values`` belong to. The default is all.

    Examples
    --------
    >>> import tempfile
    >>> text = '''
    ... ATOM      1  CA  GLY A   1       0.000   0.000   0.000  1.00 12.50
    ... ATOM      2  CA  ALA A   2       3.800   0.000   0.000  1.00 20.25
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "two.pdb").write_text(text)
    ...     write_bfactors(f"{folder}/two.pdb", [0.001, 0.025], f"{folder}/new.cif")
    ...     read_calpha(f"{folder}/new.cif").b.tolist()
    [0.001, 0.025]
    """
    name = Path(target).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (".pdb", ".ent", ".cif", ".mmcif"):
        raise ValueError(f"target must end in .pdb or .cif, or either plus .gz; got {target}.")
    if Path(target).exists() and Path(target).samefile(source):
        raise ValueError(f"Writing to {target} would replace its B-factors. Choose a new name.")
    structure = read_structure(source)[0]
    sites, values = _chosen_sites(structure, source, chains), np.asarray(to_host(values), float)
    if values.shape != (len(sites),) or not np.isfinite(values).all():
        raise ValueError(
            f"values must be {len(sites)} finite numbers, one per residue of {source}; got shape "
            f"{values.shape} with {np.sum(~np.isfinite(values))} that are not finite."
        )
    _assign(structure[0], sites, values)
    structure.setup_entities()
    if suffix in (".pdb", ".ent"):
        text = format_pdb(structure, _n_decimals(values))
    elif _rounding(values, [f"{site.atom.b_iso:.6g}" for site in sites]) <= _TOLERABLE:
        text = structure.make_mmcif_document().as_string()
    else:
        raise ValueError("The file's six digits cannot tell these values apart. Standardise them.")
    with replacing(target) as file:
        file.write(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def _chosen_sites(structure: Any, path: Any, chains: str | Iterable[str] | None) -> list[Site]:
    sites = find_sites(structure[0]) if len(structure) else []
    if not sites:
        raise ValueError(
            f"{path} holds no protein: no amino acid in it has a C-alpha atom. It must be a PDB "
            "or mmCIF file, in plain text or ending in .gz."
        )
    if not np.isfinite([site.atom.pos.tolist() for site in sites]).all():
        raise ValueError(f"{path} has C-alpha atoms whose coordinates are not numbers.")
    if chains is None:
        return sites
    wanted, present = {chains} if isinstance(chains, str) else set(chains), {s.chain for s in sites}
    if not wanted or wanted - present:
        raise ValueError(f"{path} has the protein chains {sorted(present)}; got {sorted(wanted)}.")
    return [site for site in sites if site.chain in wanted]


def _assign(model: Any, sites: list[Site], values: np.ndarray) -> None:
    by_place = {site.place: value for site, value in zip(sites, values, strict=True)}
    lowest, no_anisotropy = values.min(), gemmi().SMat33f(0, 0, 0, 0, 0, 0)
    for found in model.all():
        found.atom.b_iso = by_place.get(Site(found.chain.name, found.residue, None).place, lowest)
        found.atom.aniso = no_anisotropy
    for site, value in zip(sites, values, strict=True):  # copies share their places
        is_one_residue = len(site.residue["CA"]) == 1 or site.atom.has_altloc()
        for atom in site.residue if is_one_residue else [site.atom]:
            atom.b_iso = value


def _n_decimals(values: np.ndarray) -> int:
    """The usual two, or as many more as the values need and a PDB file's six columns hold."""
    texts = {n: [f"{value:.{n}f}" for value in values] for n in (2, 3, 4)}
    errors = {n: _rounding(values, texts[n]) for n in texts if max(map(len, texts[n])) <= 6}
    if not errors or min(errors.values()) > _TOLERABLE:
        raise ValueError(
            f"A PDB file has six columns for a value, too few for these from {values.min():.6g} to "
            f"{values.max():.6g}. Rescale them, or write .cif."
        )
    return next((n for n in errors if errors[n] <= _UNNOTICED), max(errors))


def _rounding(values: np.ndarray, texts: list[str]) -> float:
    extent = np.ptp(values) or abs(values[0]) or 1.0
    return float(np.abs(np.array(texts, float) - values).max() / extent)
