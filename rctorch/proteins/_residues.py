"""The names of residues, as the Protein Data Bank and the force fields spell them."""

from functools import cache
from typing import Any

import numpy as np

from rctorch._checks import import_extra

# AMBER, CHARMM, GROMOS and OPLS give each state of protonation or bonding a name of its own.
_VARIANTS = {
    "ARG": "ARN ARGN",
    "ASN": "ASN1",
    "ASP": "ASH ASPH ASPP",
    "CYS": "CYX CYM CYN CYS1 CYS2 CYSH",
    "GLN": "QLN",
    "GLU": "GLH GLUH GLUP",
    "HIS": "HID HIE HIP HSD HSE HSP HIS1 HIS2 HISA HISB HISD HISE HISH HISP",
    "LYS": "LYN LYP LSN LYSH LYSN",
    "TYR": "TYM",
}
_PARENTS = {name: parent for parent, names in _VARIANTS.items() for name in names.split()}
_CAPS = ("NMA", "NME", "NAC")  # their methyl carbon may be named CA


def gemmi() -> Any:
    return import_extra("gemmi", "Working with protein structures")


@cache
def look_up(name: str) -> Any:
    """gemmi's entry for the residue, or for the amino acid that a force field means by it."""
    if len(name) == 4 and name[0] in "NC" and look_up(name[1:]).is_standard():
        name = name[1:]  # AMBER's termini, such as NALA
    return gemmi().find_tabulated_residue("ACE" if name in _CAPS else _PARENTS.get(name, name))


def standard_letters(residues: np.ndarray) -> np.ndarray:
    """One-letter codes. A modified residue takes its parent's, as "M" for "MSE"."""
    names, places = np.unique(residues, return_inverse=True)
    return np.array([look_up(str(name)).one_letter_code.upper() for name in names])[places]
