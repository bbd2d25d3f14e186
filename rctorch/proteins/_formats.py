"""PDB and mmCIF text, to and from gemmi's structures.

gemmi is lenient: it reads a number from the wrong columns, invents missing B-factors, stops at the
first END and merges residues that share a number. So the text is checked and prepared first.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np

from rctorch.proteins._residues import gemmi, look_up

_RECORDS = ("ATOM", "HETATM")
_NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)")
_BURIED_RECORD = re.compile(r"(ATOM|HETATM)\W*\d+\W+\w.*\d[.,]\d.*\d[.,]\d")
_COORDINATES = ("Cartn_x", "Cartn_y", "Cartn_z")
# A column that is absent takes the values of the first of these that is there.
_STAND_INS = {
    "label_atom_id": ["auth_atom_id"],
    "label_comp_id": ["auth_comp_id"],
    "label_asym_id": ["auth_asym_id"],
    "auth_asym_id": ["label_asym_id"],
    "auth_seq_id": ["label_seq_id"],
    **{name: [] for name in _COORDINATES},
}
_DEFAULTS = {"label_alt_id": ".", "pdbx_PDB_ins_code": "?", "occupancy": "1", "B_iso_or_equiv": "?"}


def is_mmcif(text: str) -> bool:
    return bool(re.search(r"^\s*_atom_site\.|\A(\s|#.*\n)*data_", text, re.MULTILINE | re.I))


def parse_pdb(text: str) -> Any:
    """The structure, with a model for each MODEL or END, and a chain for each TER or copy."""
    header: list[str] = []
    models: list[list[str]] = [[]]
    for number, line in enumerate(text.split("\n"), 1):
        line = line.lstrip()
        record = line[:6].upper()
        if not record.startswith("REMARK") and _BURIED_RECORD.search(line, 1):
            raise ValueError(f"line {number} has text before an atom's record: {line!r}. Cut it.")
        if record.startswith(_RECORDS):
            models[-1].append(_checked_atom(line, number))
        elif record.startswith("TER"):
            models[-1] += ["TER"] if models[-1] else []
        elif record.rstrip() in ("MODEL", "ENDMDL", "END"):
            models += [[]] if models[-1] else []
        elif record != "ANISOU":
            header.append(line)
    long_names = _long_names({line[17:22] for lines in models for line in lines})
    aliases = {name: f"~{index:02x}" for index, name in enumerate(set(long_names.values()))}
    for count, lines in enumerate(filter(None, models), 1):
        copies = _copy_starts(
            (line[17:27] + line[72:76], line[12:16], line[16:17]) for line in lines
        )
        header.append(f"MODEL {count:8}")
        for index, line in enumerate(lines):
            if name := long_names.get(line[17:22]):
                line = f"{line[:17]}{aliases[name]} {line[21:]}"
            header += ["TER", line] if index in copies else [line]
        header.append("ENDMDL")
    structure = gemmi().read_pdb_string("\n".join(header), split_chain_on_ter=True)
    for name, alias in aliases.items():
        structure.rename_residues(alias, name)
    return structure


def parse_mmcif(text: str) -> Any:
    """The structure in the first block that has atoms, with a chain for each copy."""
    blocks = gemmi().cif.read_string(text)
    block = next((block for block in blocks if block.find_mmcif_category("_atom_site")), None)
    if block is None:
        return gemmi().Structure()
    given = {tag.lower(): v for tag, v in block.get_mmcif_category("_atom_site", raw=True).items()}
    n_atoms = len(next(iter(given.values())))
    columns = {tag: given.pop(tag.lower(), [value] * n_atoms) for tag, value in _DEFAULTS.items()}
    for tag, others in _STAND_INS.items():
        if not (found := [name for name in (tag.lower(), *others) if name in given]):
            raise ValueError(f"its atoms lack the column _atom_site.{tag}. Export it again.")
        columns[tag] = given[found[0]]
    columns |= {tag: given[tag] for tag in given.keys() - set(map(str.lower, columns))}
    names = [gemmi().cif.as_string(name) for name in columns["label_atom_id"]]
    columns.setdefault("id", [str(serial) for serial in range(1, n_atoms + 1)])
    columns.setdefault("type_symbol", [name.lstrip("0123456789")[:1] or "X" for name in names])
    _check_numbers(columns, text)
    columns["B_iso_or_equiv"] = ["nan" if b in "?." else b for b in columns["B_iso_or_equiv"]]

    chains = columns["auth_asym_id"]
    place = [columns[tag] for tag in ("auth_seq_id", "pdbx_PDB_ins_code", "label_comp_id")]
    places = zip(columns.get("pdbx_pdb_model_num", chains), chains, *place, strict=True)
    starts = _copy_starts(zip(places, names, columns["label_alt_id"], strict=True))
    copies = np.cumsum([index in starts for index in range(n_atoms)])
    columns["auth_asym_id"] = [
        f"'{copy} {gemmi().cif.as_string(chain)}'"
        for copy, chain in zip(copies, chains, strict=True)
    ]
    block.set_mmcif_category("_atom_site", columns, raw=True)
    structure = gemmi().make_structure_from_block(block)
    for chain in (chain for model in structure for chain in model):
        chain.name = chain.name.partition(" ")[2]
    return structure


def format_pdb(structure: Any, n_decimals: int) -> str:
    """PDB text with ``n_decimals`` in the B-factor column, and names of four letters kept whole."""
    if unfit := sorted({chain.name for chain in structure[0] if len(chain.name) > 2}):
        raise ValueError(f"The chain names {unfit} do not fit in a PDB file. Write .cif instead.")
    written = [(found.residue.name, found.atom.b_iso) for found in structure[0].all()]
    structure.shorten_ccd_codes()
    lines = structure.make_pdb_string().splitlines(keepends=True)
    atoms = [index for index, line in enumerate(lines) if line.startswith(_RECORDS)]
    for index, (name, value) in zip(atoms, written, strict=True):
        line = lines[index]
        name = name if len(name) == 4 and line[20] == " " else line[17:21]
        lines[index] = f"{line[:17]}{name}{line[21:60]}{value:6.{n_decimals}f}{line[66:]}"
        if not _has_coordinates(line):
            raise ValueError(f"This atom does not fit in a PDB file: {line!r}. Write .cif instead.")
    return "".join(lines)


def _checked_atom(line: str, number: int) -> str:
    """The line, with NaN for a missing B-factor. Each number must end in its last column."""
    line = line.ljust(80)
    occupancy, b = line[54:60], line[60:66]
    rest_is_read = not line[66].isdigit() and all(
        field.isspace() or _NUMBER.fullmatch(field) for field in (occupancy, b)
    )
    if not _has_coordinates(line) or (not rest_is_read and "CA" in line[12:16]):
        raise ValueError(
            f"line {number} does not hold x, y, z, the occupancy and the B-factor in columns 31 to "
            f"66, with decimal points: {line.rstrip()!r}. Mend the line, or export the file again."
        )
    return f"{line[:60]}   nan{line[66:]}" if b.isspace() else line


def _has_coordinates(line: str) -> bool:
    return all(_NUMBER.fullmatch(line, start, start + 8) for start in (30, 38, 46))


def _long_names(fields: set[str]) -> dict[str, str]:
    """Of columns 18 to 22, those in which column 21 ends the residue's name.

    It may instead begin a chain's name of two letters, as it must after a name that is whole.
    """
    fields = {field for field in fields if field[3:4].strip()}
    chains = {
        field[3:]
        for field in fields
        if look_up(field[:3].strip()).is_standard() and not look_up(field[:4]).found()
    }
    return {field: field[:4].strip() for field in fields if field[3:] not in chains}


def _copy_starts(atoms: Iterable[tuple[Any, str, str]]) -> set[int]:
    """The atoms at which residues begin to repeat, given each one's residue, name and location."""
    starts: set[int] = set()
    seen: set[tuple[Any, str]] = set()
    index = 0
    for residue, members in groupby(atoms, key=lambda atom: atom[0]):
        run = list(members)
        alphas = {(residue, location) for _, name, location in run if name.strip() == "CA"}
        if alphas & seen:
            starts.add(index)
            seen.clear()
        seen |= alphas
        index += len(run)
    return starts


def _check_numbers(columns: dict[str, list[str]], text: str) -> None:
    for tag in (*_COORDINATES, "occupancy", "B_iso_or_equiv"):
        for value in columns[tag]:
            if value not in "?." and not np.isfinite(gemmi().cif.as_number(value)):
                found = re.search(rf"(?<!\S){re.escape(value)}(?!\S)", text)
                number = text.count("\n", 0, found.start() if found else 0) + 1
                raise ValueError(
                    f"line {number} has {value} for _atom_site.{tag}. Write a number, with a "
                    "decimal point."
                )
