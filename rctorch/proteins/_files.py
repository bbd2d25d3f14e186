"""PDB and mmCIF files, read and written through gemmi."""

import gzip
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import to_host
from rctorch._checks import import_extra

LONGEST_LINK = 4.3  # Å between the C-alpha atoms of bonded residues


@dataclass(frozen=True, eq=False)
class CAlphas:
    """One entry per amino-acid residue, in the file's order."""

    xyz: np.ndarray  # (n, 3), in Å
    b: np.ndarray  # the B-factor column, in Å²
    residues: np.ndarray  # names, such as "ALA" or "MSE"
    chains: np.ndarray
    numbers: np.ndarray
    insertion_codes: np.ndarray  # "" where there is none

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        return f"CAlphas({len(self)} residues, chains {list(dict.fromkeys(self.chains.tolist()))})"


class _Site(NamedTuple):
    chain: str
    residue: Any
    atom: Any


def read_calpha(path: str | os.PathLike[str], chains: str | Iterable[str] | None = None) -> CAlphas:
    """Read the C-alpha atoms of the first model in a PDB or mmCIF file, which may end in ``.gz``.

    ``chains`` is one chain's name or a list of names; the default is all. Of alternate locations
    the most occupied is taken. Modified residues count if they are bonded into a chain; calcium
    ions and free amino acids do not.
    """
    sites = _find_sites(_read_structure(path), path, chains)
    return CAlphas(
        xyz=np.array([site.atom.pos.tolist() for site in sites]),
        b=np.array([site.atom.b_iso for site in sites]).round(4),  # gemmi holds float32
        residues=np.array([site.residue.name for site in sites]),
        chains=np.array([site.chain for site in sites]),
        numbers=np.array([site.residue.seqid.num for site in sites]),
        insertion_codes=np.array([site.residue.seqid.icode.strip() for site in sites]),
    )


def write_bfactors(
    source: str | os.PathLike[str],
    values: Any,
    target: str | os.PathLike[str],
    chains: str | Iterable[str] | None = None,
) -> None:
    """Copy the first model of ``source`` to ``target``, with ``values`` in the B-factor column.

    There is one value per residue of ``read_calpha(source, chains)``, and all its atoms get it.
    Other atoms get the lowest value, so that they do not stretch a viewer's colour scale.
    ``target`` ends in ``.pdb`` or ``.cif``, and then perhaps in ``.gz``.
    """
    name = Path(target).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (".pdb", ".ent", ".cif", ".mmcif"):
        raise ValueError(f"target must end in .pdb or .cif, or either plus .gz; got {target}.")
    if Path(target).exists() and Path(target).samefile(source):
        raise ValueError(f"Writing to {target} would replace its B-factors. Choose a new name.")
    structure = _read_structure(source)
    sites, values = _find_sites(structure, source, chains), np.asarray(to_host(values), float)
    if values.shape != (len(sites),) or not np.isfinite(values).all():
        raise ValueError(
            f"values must be {len(sites)} finite numbers, one per residue of {source}; got shape "
            f"{values.shape} with {np.sum(~np.isfinite(values))} that are not finite."
        )
    as_pdb = suffix in (".pdb", ".ent")
    if as_pdb and not -99.99 <= values.min() <= values.max() <= 999.99:
        raise ValueError("A PDB file holds values from -99.99 to 999.99. Rescale, or write .cif.")

    by_place = {_place(site): value for site, value in zip(sites, values, strict=True)}
    no_anisotropy = import_extra("gemmi", "Writing a structure").SMat33f(0, 0, 0, 0, 0, 0)
    lowest = values.min()
    for found in structure[0].all():
        found.atom.b_iso = by_place.get(
            _place(_Site(found.chain.name, found.residue, None)), lowest
        )
        found.atom.aniso = no_anisotropy
    for site, value in zip(sites, values, strict=True):  # where residue numbers repeat
        for atom in site.residue if len(site.residue["CA"]) == 1 else [site.atom]:
            atom.b_iso = value
    del structure[1:]
    structure.setup_entities()
    text = structure.make_pdb_string() if as_pdb else structure.make_mmcif_document().as_string()
    Path(target).write_bytes(
        gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    )


def standard_letters(residues: np.ndarray) -> np.ndarray:
    """One-letter codes. A modified residue takes its parent's, as "M" for "MSE"."""
    lookup = import_extra("gemmi", "Naming residues").find_tabulated_residue
    names, places = np.unique(residues, return_inverse=True)
    return np.array([lookup(str(name)).one_letter_code.upper() for name in names])[places]


def _read_structure(path: str | os.PathLike[str]) -> Any:
    gemmi = import_extra("gemmi", "Reading a structure")
    content = Path(path).read_bytes()
    try:
        content = gzip.decompress(content) if str(path).lower().endswith(".gz") else content
        # Text copied from a web page has no-break spaces, and gemmi ends a line at a NUL.
        text = content.decode("utf-8-sig", errors="replace").replace("\xa0", " ").replace("\0", "")
        text = "\n".join(text.splitlines()) + "\n"
        return gemmi.read_structure_string(text, False, gemmi.CoorFormat.Detect)
    except (RuntimeError, ValueError, IndexError, OSError, EOFError) as error:
        raise ValueError(f"{path} cannot be read as a PDB or mmCIF file: {error}") from error


def _place(site: _Site) -> tuple[str, str, str]:
    return site.chain, site.residue.segment, str(site.residue.seqid)


def _find_sites(structure: Any, path: Any, chains: str | Iterable[str] | None) -> list[_Site]:
    sites = [
        site for chain in (structure[0] if len(structure) else []) for site in _sites_in(chain)
    ]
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


def _sites_in(chain: Any) -> list[_Site]:
    lookup = import_extra("gemmi", "Reading a structure").find_tabulated_residue
    sites: list[_Site] = []
    for residue in chain:
        known = lookup(residue.name)
        if known.found() and not known.is_amino_acid():
            continue
        # The name decides, not the element: with no element column, gemmi may guess calcium.
        for atom in residue["CA"] if residue.find_atom("CA", "*") else []:
            site = _Site(chain.name, residue, atom)
            alternate = sites and atom.has_altloc() and _place(sites[-1]) == _place(site)
            if not alternate:
                sites.append(site)
            elif atom.occ > sites[-1].atom.occ:
                sites[-1] = site
    if len({_place(site) for site in sites}) < len(sites):
        sites.sort(key=lambda site: site.atom.serial)  # gemmi merges residues with equal numbers

    def belongs(index: int) -> bool:
        _, residue, atom = sites[index]
        if residue.het_flag != "H" and lookup(residue.name).is_amino_acid():
            return True
        ion = atom.element.is_metal and len(residue) == 1 and not lookup(residue.name).found()
        beside = sites[max(index - 1, 0) : index] + sites[index + 1 : index + 2]
        return not ion and any(atom.pos.dist(other.atom.pos) < LONGEST_LINK for other in beside)

    return [site for index, site in enumerate(sites) if belongs(index)]
