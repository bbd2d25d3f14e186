"""What a structure file holds: which models, which residues, and whether it was measured."""

import gzip
import os
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rctorch.proteins._formats import is_mmcif, parse_mmcif, parse_pdb
from rctorch.proteins._residues import look_up

LONGEST_LINK = 4.3  # Å between the C-alpha atoms of bonded residues
_CLOSEST_APPROACH = 3.0  # Å between the C-alpha atoms of different molecules

# Copied text brings a terminal's colour codes, NULs, and marks that have no width.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\0\u200b-\u200f\u2060\ufeff]")
_CRYSTAL = re.compile(r"DIFFRACTION|CRYSTALLOGRAPHY|MICROSCOPY", re.I)
_PREDICTOR = re.compile(
    r"(ALPHA|COLAB|ESM|OMEGA|OPEN|ROSETTA) ?FOLD|\bBOLTZ\b|\bCHAI-\d|PLDDT|^TITLE.*PREDICT"
    r"|^_struct\.title.*PREDICT|THEORETICAL MODEL|^_ma_(qa_metric|model_list)",
    re.I | re.MULTILINE,
)


class Site(NamedTuple):
    """A residue of a protein, with the C-alpha atom that stands for it."""

    chain: str
    residue: Any
    atom: Any

    @property
    def place(self) -> tuple[str, str, str]:
        return self.chain, self.residue.segment, str(self.residue.seqid)


def read_structure(path: str | os.PathLike[str]) -> tuple[Any, bool]:
    """gemmi's structure, cut to one model with every subunit, and whether it is a prediction."""
    content, name = Path(path).read_bytes(), Path(path).name.lower()
    try:
        content = gzip.decompress(content) if name.endswith(".gz") else content
        text = _INVISIBLE.sub("", content.decode(errors="replace")).replace("\xa0", " ")
        text = "\n".join(text.splitlines()) + "\n"
        structure = parse_mmcif(text) if is_mmcif(text) else parse_pdb(text)
    except (RuntimeError, ValueError, IndexError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as a PDB or mmCIF file: {error}") from error
    method = dict(structure.info.items()).get("_exptl.method", "")
    if len(structure) > 1:
        is_assembly = bool(re.search(r"\.pdb\d+(\.gz)?$", name) or _CRYSTAL.search(method))
        has_models = is_mmcif(text) or bool(re.search(r"^\s*MODEL", text, re.MULTILINE))
        if (is_assembly or not has_models) and _are_subunits(structure[0], structure[1]):
            for chain in [chain.clone() for model in list(structure)[1:] for chain in model]:
                structure[0].add_chain(chain)
        del structure[1:]
    # A measured structure may well name the prediction that its solution started from.
    is_measured = bool(_CRYSTAL.search(method)) or "NMR" in method.upper()
    remarks = re.sub(r"^(ATOM|HETATM|ANISOU).*\n", "", text, flags=re.MULTILINE)
    return structure, not is_measured and bool(_PREDICTOR.search(remarks))


def find_sites(model: Any) -> list[Site]:
    """The residues of the model's proteins, in the file's order."""
    chains = [_candidates(chain) for chain in model]
    sites = [site for candidates in chains for site in candidates]
    xyz, names = positions_of(sites), np.array([site.chain for site in sites])
    links = (np.linalg.norm(np.diff(xyz, axis=0), axis=1) < LONGEST_LINK) & (
        names[1:] == names[:-1]
    )
    bonded = np.r_[links, False] | np.r_[False, links]
    # mmCIF gives each molecule a subchain, and a PDB file ends each with TER.
    molecules = [(i, site.residue.subchain) for i, chain in enumerate(chains) for site in chain]
    polymers = {molecule for molecule, linked in zip(molecules, bonded, strict=False) if linked}

    def lies_between_gaps(site: Site, molecule: tuple[int, str]) -> bool:
        residue = site.residue
        is_listed = residue.het_flag != "H" and look_up(residue.name).is_amino_acid()
        has_free_end = residue.label_seq is None and residue.find_atom("OXT", "*") is not None
        return is_listed and not has_free_end and (molecule in polymers or not polymers)

    return [
        site
        for site, molecule, linked in zip(sites, molecules, bonded, strict=False)
        if linked or lies_between_gaps(site, molecule)
    ]


def _candidates(chain: Any) -> list[Site]:
    """The residues that may be amino acids, each at its most occupied location."""
    sites: list[Site] = []
    for residue in chain:
        known = look_up(residue.name)
        if known.found() and not known.is_amino_acid():
            continue
        # The name decides, not the element: with no element column, gemmi may guess calcium.
        for atom in residue["CA"] if residue.find_atom("CA", "*") else []:
            if atom.element.is_metal and len(residue) == 1 and not known.found():
                continue
            site = Site(chain.name, residue, atom)
            if not (sites and atom.has_altloc() and sites[-1].place == site.place):
                sites.append(site)
            elif atom.occ > sites[-1].atom.occ:
                sites[-1] = site
    return sites


def _are_subunits(first: Any, second: Any) -> bool:
    """Whether two models are parts of one assembly, and not two states of one molecule.

    States lie on top of each other or, like the frames of a simulation, differ in shape.
    """
    models = find_sites(first), find_sites(second)
    if not all(models):
        return True
    xyz = [positions_of(sites) for sites in models]
    if np.mean(KDTree(xyz[0]).query(xyz[1])[0] < _CLOSEST_APPROACH) > 0.25:
        return False
    residues = [[(site.place, site.residue.name) for site in sites] for sites in models]
    radii = [np.linalg.norm(points - points.mean(0), axis=1) for points in xyz]
    return residues[0] != residues[1] or np.allclose(radii[0], radii[1], atol=0.02)


def positions_of(sites: list[Site]) -> np.ndarray:
    return np.reshape([site.atom.pos.tolist() for site in sites], (-1, 3))
